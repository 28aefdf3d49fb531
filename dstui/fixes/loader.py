"""This fix lowers the number of DataLoader workers, which take host memory, /dev/shm and file descriptors."""

from dstui.fixes.change import changed
from dstui.job.config import JobConfig
from dstui.job.edits import with_option, without_option, without_override
from dstui.records.diagnosis import SPEED, Fix

# Each has the number of its values, where all scripts agree on that.
_NEED_WORKERS = {
    "--prefetch_factor": 1,
    "--persistent_workers": None,
    "--dataloader_prefetch_factor": 1,
    "--dataloader_persistent_workers": None,
}


def fewer_workers(job: JobConfig, title: str, detail: str, workers: int, unattended: bool) -> Fix | None:
    if not job.framework.workers_flag or not job.workers:
        return None
    fix = Fix(title, f"{detail} Loading gets slower.", effect=SPEED, unattended=unattended)
    edited = with_option(job, job.framework.workers_flag, workers)
    if not workers:
        edited = _without_worker_options(edited, job.framework.workers_flag)
    return changed(fix, job, edited)


def _without_worker_options(job: JobConfig, workers_flag: str) -> JobConfig:
    """A DataLoader without workers refuses these."""
    assert job.command
    takes_overrides = job.arguments or not job.command.has(workers_flag)
    for flag, values in _NEED_WORKERS.items():
        if _is_on_by_default(job, flag):
            continue
        job = without_option(job, flag, values)
        if takes_overrides:
            job = without_override(job, flag)
    return job


def _is_on_by_default(job: JobConfig, flag: str) -> bool:
    """Dropping such a flag from the command would turn it on."""
    assert job.command
    name = job.command.flags.declared_name(flag) or flag
    only_turns_off = any(name in option.negations for option in job.script.grammar.options)
    return only_turns_off or job.script.flags.get(name) is True
