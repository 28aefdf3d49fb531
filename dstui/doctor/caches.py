"""These checks look at the caches in which a job can hang: torch's compiled ops, and Triton's kernels."""

import os

from dstui.common import words
from dstui.doctor.plan import OK, SKIPPED, WARN, Outcome, Plan
from dstui.doctor.start import installation, variables_of
from dstui.fixes.caches import delete_locks, local_triton_cache, lock_with_its_age, who_builds
from dstui.job.files import Files
from dstui.probes.build_locks import extensions_root, locks_below
from dstui.probes.triton_cache import triton_cache as find_cache


def op_locks(plan: Plan) -> Outcome:
    root = os.path.abspath(extensions_root(variables_of(plan.job)))
    locks = [lock for lock in locks_below(root) if lock.is_stale]
    if not locks:
        return Outcome(OK, "No compiled op has a stale lock.")
    if _ignores_old_locks(plan):
        return Outcome(OK, "The job's torch does not wait for the lock of a build that was killed.")
    found = words.listing([f"({lock_with_its_age(lock)})" for lock in locks])
    detail = f"A compiled op has a stale lock {found}. A job that loads it waits for ever. {who_builds(locks)}"
    return Outcome(WARN, detail, [delete_locks(locks)])


def _ignores_old_locks(plan: Plan) -> bool:
    installed = installation(plan.job)
    folder = installed.package_folder("torch") if installed else None
    source = Files(["/"]).optional_text(f"{folder}/utils/cpp_extension.py") if folder else None
    return source is not None and "FileBaton(" not in source


def triton_cache(plan: Plan) -> Outcome:
    cache = find_cache(variables_of(plan.job), os.getpid())
    if not cache.is_on_nfs:
        return Outcome(OK, "Triton's cache is not on NFS.")
    installed = installation(plan.job)
    if plan.on_cpu or (installed and not installed.package_folder("triton")):
        return Outcome(SKIPPED, "The job does not use Triton.")
    detail = f"Triton's cache, {cache.folder}, is on NFS. Ranks can hang on its locks, most often as they exit."
    return Outcome(WARN, detail, [local_triton_cache(plan.job)])
