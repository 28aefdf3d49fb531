"""Tell the latest run's files from those of earlier runs in the same folder."""

import os
import re
from datetime import datetime

from dstui.common.clues import ParsedLog
from dstui.diagnose.file_names import job_ids, ranks_of_files
from dstui.job.frameworks import is_pipeline_step

_STARTED = re.compile(r"(\d{14})_rank\d+\.log")
_SAME_START = 120  # seconds between the nodes of one launch
_LONG_AGO = 12 * 3600  # longer than any timeout, so a rank that fell silent is not mistaken for an earlier run


def latest_files(logs: tuple[ParsedLog, ...]) -> tuple[tuple[ParsedLog, ...], list[str]]:
    """The logs to diagnose, and the names of the others."""
    newest = max((log.modified or 0 for log in logs if log.last_line), default=0)
    jobs, file_ranks = job_ids(logs), ranks_of_files(logs)
    starts = {log.name: start for log in logs if (start := _start_in(log.name))}
    last_job, last_start = max(jobs.values(), default=0), max(starts.values(), default=0)

    def is_earlier(log: ParsedLog) -> bool:
        if log.name in jobs:
            return jobs[log.name] < last_job
        if log.name in starts:
            return last_start - starts[log.name] > _SAME_START
        if log.modified is None or newest - log.modified <= _LONG_AGO:
            return False
        # A quiet rank's file may be days older than the rest of its run.
        return log.name not in file_ranks and not _belongs_to_newer(log, logs, newest)

    return tuple(log for log in logs if not is_earlier(log)), [log.name for log in logs if is_earlier(log)]


def _start_in(name: str) -> float | None:
    found = _STARTED.search(name)
    try:
        return datetime.strptime(found[1], "%Y%m%d%H%M%S").timestamp() if found else None
    except (ValueError, OverflowError):
        return None


def _belongs_to_newer(log: ParsedLog, logs: tuple[ParsedLog, ...], newest: float) -> bool:
    """A pipeline's first step, or the quiet one of stdout and stderr, may be days older than the rest of its run."""
    stem = os.path.splitext(log.name)[0]
    recent = [other for other in logs if newest - (other.modified or 0) <= _LONG_AGO]
    in_pipeline = is_pipeline_step(log.name, [other.tail for other in recent])
    return in_pipeline or any(os.path.splitext(other.name)[0] == stem for other in recent)
