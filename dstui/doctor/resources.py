"""Checks of /dev/shm, host memory, the disk and the limits."""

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
from dstui.job.memory import checkpoint_size
from dstui.logs import phases
from dstui.probes import host
from dstui.records.diagnosis import Fix

_FEWEST_CHANNELS = 2
_SHM_FLOOR, _SHM_PER_RANK = 500 * MIB, 120 * MIB


def shm(plan: Plan) -> Outcome:
    if not (reading := host.shm(os.getpid())):
        return Outcome(SKIPPED, "/dev/shm is missing or has no size limit.")
    (used, total), ranks = reading, plan.ranks or 1
    free, least = total - used, ranks * _FEWEST_CHANNELS * NCCL_CHANNEL * (ranks > 1)
    has = f"/dev/shm has {words.share(free, total)} free"
    if free >= max(_SHM_FLOOR, ranks * _SHM_PER_RANK):
        return Outcome(OK, f"{has}.")
    gib, why = wanted_size(total, plan.ranks, plan.job.workers, plan.memory[1] if plan.memory else None)
    fixes = shm_fixes(plan.environment, False, total, gib, why)
    if free < least:
        return Outcome(
            FAIL,
            f"{has}. Without direct links between the GPUs, NCCL needs at least {size(least)} for {ranks} ranks.",
            fixes,
        )
    return Outcome(WARN, f"{has}. NCCL and DataLoader workers can fill that, and a rank then dies of SIGBUS.", fixes)


def host_memory(plan: Plan) -> Outcome:
    if not plan.memory:
        return Outcome(SKIPPED, "The cgroup cannot be read.")
    (used, total), job = plan.memory, plan.job
    free = total - used
    has = f"{words.share(free, total)} are free{' under the limit of the cgroup' * bool(plan.cgroup)}"
    offloaded, loaded = offload_size(job), loading_size(job)
    more = more_memory(plan.environment, total, plan.cgroup, offloaded)
    if offloaded and offloaded > free:
        # The estimate has a margin of a half, and counts copies that a careful script avoids.
        hopeless = offloaded > 3 * total and not (job.model and job.model.guessed)
        fixes = [more, *use_less_memory(job, phases.SETTING_UP, certain=False)]
        return Outcome(FAIL if hopeless else WARN, f"{has}, and offload needs an estimated {size(offloaded)}.", fixes)
    if loaded and loaded > free and not job.quantised and not (job.zero and job.zero.stage == 3):
        detail = f"{has}. If each rank loads the model in fp32, that takes an estimated {size(loaded)}."
        return Outcome(WARN, detail, [*use_less_memory(job, phases.LOADING, certain=False), more])
    if free < min(GIB * (plan.ranks or 1), total // 2) or total < GIB * (plan.ranks or 0) // 2:
        return Outcome(WARN, f"Only {has}.", [more])
    return Outcome(OK, has + (f"; offload needs an estimated {size(offloaded)}." if offloaded else "."))


def disk(plan: Plan) -> Outcome:
    named = next(iter(plan.job.output_folders), ".")
    folder = os.path.abspath(named)
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    if not (found := host.disks([folder])):
        return Outcome(SKIPPED, f"{folder} does not report its size.")
    if named != "." and not os.access(folder, os.W_OK):
        fix = Fix("Write the checkpoints elsewhere", "This shows who may write there.", f"namei -l -- {quoted(folder)}")
        return Outcome(FAIL, f"{folder} cannot be written.", [fix])
    free, needed = found[0].free, checkpoint_size(plan.job)
    detail = f"{size(free)} are free in {folder}"
    detail += f"; a checkpoint with the optimizer's state takes an estimated {size(needed)}." if needed else "."
    if free >= max(2 * (needed or 0), GIB):
        return Outcome(OK, detail)
    fix = Fix(
        "Free space, or write elsewhere",
        "A new checkpoint is written before an old one goes.",
        f"du -xh --max-depth=1 {quoted(folder)} | sort -h | tail",
    )
    not_even_weights = bool(
        plan.job.model
        and not plan.job.model.guessed
        and not plan.job.lora_rank
        and free < plan.job.model.parameters * 2
    )
    return Outcome(FAIL if not_even_weights or free < MIB else WARN, detail, [fix])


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
    return Outcome(FAIL if soft < 128 else WARN if fixes else OK, detail, fixes)
