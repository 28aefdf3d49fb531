"""Fewer DataLoader workers, which take host memory, /dev/shm and file descriptors."""

from dstui.fixes.change import changed
from dstui.job.edits import with_option, without_option
from dstui.job.job import Job
from dstui.model.findings import SPEED, Fix

_NEED_WORKERS = [
    f"--{start}{name}" for start in ("", "dataloader_") for name in ("prefetch_factor", "persistent_workers")
]


def fewer_workers(job: Job, title: str, detail: str, workers: int, unattended: bool) -> Fix | None:
    if not job.stack.workers or not job.workers:
        return None
    fix = Fix(title, f"{detail} Loading gets slower.", effect=SPEED, unattended=unattended)
    edited = with_option(job, job.stack.workers, workers)
    for flag in _NEED_WORKERS if not workers else ():
        edited = without_option(edited, flag)
    return changed(fix, job, edited)
