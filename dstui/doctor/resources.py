"""These checks look at /dev/shm, host memory, the disk and the limits."""

import os
import resource

from dstui.common import words
from dstui.common.words import GIB, MIB, size
from dstui.doctor.plan import FAIL, OK, SKIPPED, WARN, Outcome, Plan
from dstui.fixes.change import with_limit
from dstui.fixes.host_memory import loading_size, more_memory, offload_size, use_less_memory
from dstui.fixes.open_files import more_open_files
from dstui.fixes.shm import NCCL_CHANNEL, shm_fixes, wanted_size
from dstui.job.command import quoted
from dstui.job.config import JobConfig
from dstui.job.memory import checkpoint_size
from dstui.logs import phases
from dstui.probes import host
from dstui.probes.disks import disks_of
from dstui.records.diagnosis import Fix
from dstui.records.watch import CheckStatus

_FEWEST_CHANNELS = 2
_SHM_FLOOR = 500 * MIB
_SHM_PER_RANK = 120 * MIB


def shm(plan: Plan) -> Outcome:
    reading = host.shm(os.getpid())
    if not reading:
        return Outcome(SKIPPED, "/dev/shm is missing or has no size limit.")
    used, total = reading
    free = total - used
    ranks = plan.ranks or 1
    has = f"/dev/shm has {words.share(free, total)} free"
    if free >= max(_SHM_FLOOR, ranks * _SHM_PER_RANK):
        return Outcome(OK, f"{has}.")
    gib, why = wanted_size(total, plan.ranks, plan.job.workers, plan.memory[1] if plan.memory else None)
    fixes = shm_fixes(plan.environment, False, total, gib, why)
    least = ranks * _FEWEST_CHANNELS * NCCL_CHANNEL if ranks > 1 else 0
    if free < least and _must_go_through_shm(plan.job):
        return Outcome(FAIL, f"{has}. As it is set up, NCCL needs at least {size(least)} for {ranks} ranks.", fixes)
    if free < least:
        unless = "Unless the GPUs have direct links, or NCCL takes host memory from CUDA 12.6 or later"
        return Outcome(WARN, f"{has}. {unless}, it needs at least {size(least)} for {ranks} ranks.", fixes)
    return Outcome(WARN, f"{has}. NCCL and DataLoader workers can fill that, and a rank then dies of SIGBUS.", fixes)


def _must_go_through_shm(job: JobConfig) -> bool:
    has_no_other_way = job.variable("NCCL_P2P_DISABLE") == "1" and job.variable("NCCL_CUMEM_HOST_ENABLE") == "0"
    return has_no_other_way and job.variable("NCCL_SHM_DISABLE") != "1"


def host_memory(plan: Plan) -> Outcome:
    if not plan.memory:
        return Outcome(SKIPPED, "The cgroup cannot be read.")
    job = plan.job
    used, total = plan.memory
    free = total - used
    has = f"{words.share(free, total)} are free"
    if plan.cgroup:
        has += " under the limit of the cgroup"
    offloaded = offload_size(job)
    loaded = _loaded_whole(job)
    more = more_memory(plan.environment, total, plan.cgroup, offloaded)
    if offloaded and offloaded > free:
        status: CheckStatus = FAIL if _offload_cannot_fit(job, offloaded, total) else WARN
        fixes = [more, *use_less_memory(job, phases.SETTING_UP, certain=False)]
        return Outcome(status, f"{has}, and offload needs an estimated {size(offloaded)}.", fixes)
    if loaded and loaded > free:
        detail = f"{has}. If each rank loads the model in fp32, that takes an estimated {size(loaded)}."
        return Outcome(WARN, detail, [*use_less_memory(job, phases.LOADING, certain=False), more])
    if _is_little_for_any_job(free, total, plan.ranks):
        return Outcome(WARN, f"Only {has}.", [more])
    if offloaded:
        return Outcome(OK, f"{has}; offload needs an estimated {size(offloaded)}.")
    return Outcome(OK, f"{has}.")


def _loaded_whole(job: JobConfig) -> int | None:
    """It returns the memory for loading the model, or None where the ranks do not load it whole."""
    if job.quantised or (job.zero and job.zero.stage == 3):
        return None
    return loading_size(job)


def _offload_cannot_fit(job: JobConfig, offloaded: int, total: int) -> bool:
    if job.model and job.model.guessed:
        return False
    # The estimate has a margin of a half, and counts copies that a careful script avoids.
    return offloaded > 3 * total


def _is_little_for_any_job(free: int, total: int, ranks: int | None) -> bool:
    if ranks and total < ranks * GIB // 2:
        return True
    return free < min(GIB * (ranks or 1), total // 2)


def disk(plan: Plan) -> Outcome:
    named = next(iter(plan.job.output_folders), ".")
    folder = os.path.abspath(named)
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    found = disks_of([folder])
    if not found:
        return Outcome(SKIPPED, f"{folder} does not report its size.")
    if named != "." and not os.access(folder, os.W_OK):
        fix = Fix("Write the checkpoints elsewhere", "This shows who may write there.", f"namei -l -- {quoted(folder)}")
        return Outcome(FAIL, f"{folder} cannot be written.", [fix])
    free = found[0].free
    needed = checkpoint_size(plan.job)
    detail = f"{size(free)} are free in {folder}"
    detail += f"; a checkpoint with the optimizer's state takes an estimated {size(needed)}." if needed else "."
    if free >= max(2 * (needed or 0), GIB):
        return Outcome(OK, detail)
    fix = Fix(
        "Free space, or write elsewhere",
        "A new checkpoint is written before an old one goes.",
        f"du -xh --max-depth=1 {quoted(folder)} | sort -h | tail",
    )
    return Outcome(FAIL if _cannot_save(plan.job, free) else WARN, detail, [fix])


def _cannot_save(job: JobConfig, free: int) -> bool:
    """There is no room at all, or certainly none for the weights alone."""
    if free < MIB:
        return True
    if not job.model or job.model.guessed or job.lora_rank:
        return False
    return free < job.model.parameters * 2


def limits(plan: Plan) -> Outcome:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    locked = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    detail = f"Open files: {soft}. Locked memory: {'unlimited' if locked == resource.RLIM_INFINITY else size(locked)}."
    fixes = []
    if soft < (4096 if plan.job.workers else 1024):
        detail += " Sockets, and tensors from DataLoader workers, each take a descriptor."
        fixes.append(more_open_files(plan.job, soft, hard))
    if 0 <= locked < GIB and host.has_infiniband():
        detail += " InfiniBand registers its buffers as locked memory."
        fix = Fix("Lift the limit on locked memory", "In a container, start it with `--ulimit memlock=-1`.")
        fixes.append(with_limit(fix, plan.job, "-l", locked // 1024, "unlimited"))
    if soft < 128:
        return Outcome(FAIL, detail, fixes)
    return Outcome(WARN if fixes else OK, detail, fixes)
