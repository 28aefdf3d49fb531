"""These are the words and fixes for a stale lock of a compiled op, and for Triton's cache on a server."""

from collections.abc import Sequence

from dstui.common import words
from dstui.fixes.change import with_variables
from dstui.job.command import quoted
from dstui.job.config import JobConfig
from dstui.records.diagnosis import Fix
from dstui.records.watch import BuildLock


def lock_with_its_age(lock: BuildLock) -> str:
    return f"{lock.path}, {words.roughly(lock.age)} old"


def who_builds(locks: Sequence[BuildLock]) -> str:
    """None of the locks has a builder that can be seen."""
    text = "No process on this host has it open, and no compiler runs in its folder."
    if not any(lock.is_shared for lock in locks):
        return text
    idle = words.roughly(min(lock.idle for lock in locks))
    return f"{text} That folder last changed {idle} ago. It is shared, so another host, container or user may hold it."


def delete_locks(locks: Sequence[BuildLock]) -> Fix:
    detail = "A build that was killed leaves its lock, and every later job that loads this op waits for it."
    if any(lock.is_shared for lock in locks):
        detail += " First make sure that no job elsewhere is building it."
    return Fix("Delete the stale lock", detail, f"rm {' '.join(quoted(lock.path) for lock in locks)}")


def local_triton_cache(job: JobConfig) -> Fix:
    detail = "Any folder on a local disk will do. Each host then compiles and tunes its kernels once more."
    folder = f"/tmp/triton-cache-{user}" if (user := job.variables.get("USER")) else "/tmp/triton-cache"
    return with_variables(Fix("Keep Triton's cache on a local disk", detail), job, TRITON_CACHE_DIR=folder)
