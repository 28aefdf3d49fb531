"""This module explains a full disk, and the other limits of a user or a container."""

import posixpath
import re
from dataclasses import replace

from dstui.common import words
from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation
from dstui.fixes.change import with_limit, with_variables
from dstui.fixes.loader import fewer_workers
from dstui.fixes.open_files import more_open_files
from dstui.job.command import quoted
from dstui.records.diagnosis import SPEED, Alternative, EvidenceLine, Fix

_CACHES = r"-packages/(?:datasets|huggingface_hub|triton)/"
# These bring their own fixes, and leave no pod in which to run df.
_EVICTIONS = ("kubernetes-empty-dir", "kubernetes-storage-limit", "kubernetes-disk-pressure")
_MAPPINGS = "vm.max_map_count=1048576"


def disk_full(context: Context) -> Explanation:
    if not context.error:
        return _output_disk_full(context)
    fixes = [] if context.signature_id in _EVICTIONS else _for_the_disk(context)
    failed_write = Alternative("checkpoint_error", "A network file system that fails a write looks the same.")
    evidence = [
        context.measured(f"{disk.path} had {words.size(disk.free)} free.") for disk in context.ending.full_disks
    ]
    return replace(context.stated("A disk or quota is full", fixes, failed_write), evidence=evidence[:1])


def _for_the_disk(context: Context) -> list[Fix]:
    around, path = context.around, context.field("path") or ""
    if around.passes_through(_CACHES) or re.search(r"/\.cache/|/\.triton/|^/tmp/|Needed: ", path or context.message):
        detail = "A cache was being written. Point HF_HOME, TRITON_CACHE_DIR and TMPDIR at folders with room."
        return [Fix("Move the caches to a larger disk, or free space", detail, 'df -h "${HF_HOME:-$HOME}" /tmp')]
    folder = quoted(posixpath.dirname(path) or context.job.output_folder or ".")
    free = Fix(
        "Free space, or write elsewhere",
        "If checkpoints fill it, keep fewer (--save_total_limit with the HF Trainer). The file that was being written "
        "is incomplete: do not resume from it.",
        f"df -h {folder} /tmp ~",
    )
    detail = "Caches and /tmp count too, and inodes run out as well."
    return [free, Fix("See what takes the space", detail, f"du -xh --max-depth=1 {folder} | sort -h | tail")]


def _output_disk_full(context: Context) -> Explanation:
    """The job could not even print why it failed."""
    summary = f"The job failed{context.when}, and the disk that its output goes to is full."
    evidence = EvidenceLine("dstui writes the job's output into the run directory, and that disk has no space.")
    again = context.job.whole.line("dstui --run-dir DIR --") if context.job.whole else None
    fix = Fix("Record on a disk with more room", "Put a folder on such a disk for DIR.", again)
    return Explanation(summary, [fix], [evidence])


def resource_limit(context: Context) -> Explanation:
    name, fixes = _limit_and_fixes(context)
    memory = Alternative("host_oom", "A lack of host memory can make the same calls fail.")
    return context.stated(f"The limit on {name} was reached", fixes, memory)


def _limit_and_fixes(context: Context) -> tuple[str, list[Fix]]:
    limit, job = (context.field("limit") or "").lower(), context.job
    if "ibv_" in limit or "lock" in limit:
        detail = "In a container, start it with `--ulimit memlock=-1`. Under Slurm, add `--propagate=NONE` to srun."
        return "locked memory", [
            with_limit(Fix("Lift the limit on locked memory", detail), job, "-l", None, "unlimited")
        ]
    if "map" in limit:
        detail = "Or keep fewer tensors from DataLoader workers alive: clone the ones that you store."
        more = Fix("Allow more mappings", detail, f"sudo sysctl -w {_MAPPINGS}", diff=(f"+ {_MAPPINGS}",))
        return "memory mappings", [more]
    if limit == "inotify":
        return limit, [
            Fix("Allow more inotify watches", "Raise the limit that the message names.", "sysctl fs.inotify")
        ]
    if limit in ("file", "cpu"):
        return limit, [Fix("See the limits of the job's shell", "Raise the one that the message names.", "ulimit -a")]
    if not context.has("limit") or "open" in limit:
        return _open_files(context)
    detail = "Each rank and worker starts a thread per core. Also see `ulimit -u`, and a container's --pids-limit."
    fewer = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    return "threads", [with_variables(Fix("Start fewer threads", detail, effect=SPEED), job, **fewer)]


def _open_files(context: Context) -> tuple[str, list[Fix]]:
    recording = context.ending.host.recording
    limits = recording.context.open_files if recording else ()
    fixes = [more_open_files(context.job, *limits[:2])]
    detail = "Each tensor that a worker hands over takes a descriptor."
    is_the_loaders = not context.has("limit")  # only the loader's own messages name no limit
    if without_workers := fewer_workers(context.job, "Load data without workers", detail, 0, unattended=is_the_loaders):
        fixes.append(without_workers)
    if is_the_loaders:
        detail = "Call torch.multiprocessing.set_sharing_strategy('file_system') at the top of the script."
        fixes.append(Fix("Or share tensors without descriptors", detail))
    return f"open files ({limits[0]})" if limits else "open files", fixes
