"""A full disk, and the other limits of a user or a container."""

import os

from dstui.common import words
from dstui.diagnose.case import Case
from dstui.diagnose.causes.stated import field, stated
from dstui.fixes.change import with_limit, with_variables
from dstui.fixes.loader import fewer_workers
from dstui.fixes.open_files import more_open_files
from dstui.job.command import quoted
from dstui.records.diagnosis import SPEED, Alternative, EvidenceLine, Finding, Fix

_MAPPINGS = "vm.max_map_count=1048576"


def disk_full(case: Case) -> Finding:
    command = case.command
    output = command and (command.value("--output_dir") or command.value("--save"))
    folder = quoted(os.path.dirname(field(case, "path") or "") or output or ".")
    fixes = [
        Fix(
            "See which disk is full", "Caches and /tmp count too, and inodes run out as well.", f"df -h {folder} /tmp ~"
        ),
        Fix(
            "Free space, or write elsewhere",
            "Keep fewer checkpoints (--save_total_limit with the HF Trainer), and move caches with HF_HOME and TMPDIR. "
            "The file that was being written is incomplete: do not resume from it.",
            f"du -xh --max-depth=1 {folder} | sort -h | tail",
        ),
    ]
    failed_write = Alternative("checkpoint_error", "A network file system that fails a write looks the same.")
    finding = stated(case, "disk_full", "A disk or quota is full", fixes, failed_write)
    full = [disk for sample in case.lead_up[-1:] for disk in sample.disks if disk.free < words.MIB]
    if not full:
        return finding
    evidence = (case.measured(f"{full[0].path} had {words.size(full[0].free)} free."),)
    return Finding(finding.cause, "certain", finding.summary, evidence, (), finding.fixes)


def output_disk_full(case: Case) -> Finding:
    """The job could not even print why it failed."""
    summary = f"The job failed{case.when}, and the disk that its output goes to is full."
    evidence = (EvidenceLine("dstui writes the job's output into the run directory, and that disk has no space."),)
    again = case.job.whole.line("dstui --run-dir DIR --") if case.job.whole else None
    fix = Fix("Record on a disk with more room", "Put a folder on such a disk for DIR.", again)
    return Finding("disk_full", "likely", summary, evidence, fixes=(fix,))


def resource_limit(case: Case) -> Finding:
    limit = (field(case, "limit") or "").lower()
    job, others = case.job, []
    if "ibv_" in limit or "lock" in limit:
        detail = "In a container, start it with `--ulimit memlock=-1`. Under Slurm, add `--propagate=NONE` to srun."
        name, fix = (
            "locked memory",
            with_limit(Fix("Lift the limit on locked memory", detail), job, "-l", None, "unlimited"),
        )
    elif "map" in limit:
        detail = "Or keep fewer tensors from DataLoader workers alive: clone the ones that you store."
        name, fix = (
            "memory mappings",
            Fix("Allow more mappings", detail, f"sudo sysctl -w {_MAPPINGS}", diff=(f"+ {_MAPPINGS}",)),
        )
    elif limit in ("file", "cpu", "inotify"):
        name, fix = (
            limit,
            Fix("See the limits of the job's shell", "Raise the one that the message names.", "ulimit -a"),
        )
    elif field(case, "limit") is None or "open" in limit:
        limits = case.state.recording.context.open_files if case.state.recording else ()
        name, fix = f"open files{f' ({limits[0]})' if limits else ''}", more_open_files(job, *limits[:2])
        detail = "Each tensor that a worker hands over takes a descriptor."
        others = [fewer_workers(job, "Load data without workers", detail, 0, unattended=field(case, "limit") is None)]
    else:
        detail = "Each rank and worker starts a thread per core. Also see `ulimit -u`, and a container's --pids-limit."
        fewer = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
        name, fix = "threads", with_variables(Fix("Start fewer threads", detail, effect=SPEED), job, **fewer)
    memory = Alternative("host_oom", "A lack of host memory can make the same calls fail.")
    return stated(case, "resource_limit", f"The limit on {name} was reached", filter(None, [fix, *others]), memory)
