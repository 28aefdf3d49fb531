"""This module tells the latest run's files from those of earlier runs in the same folder."""

import re
from datetime import datetime
from posixpath import splitext

from dstui.common.clues import ParsedLog
from dstui.diagnose import thresholds
from dstui.diagnose.launches.file_names import job_ids, ranks_of_files
from dstui.job.frameworks import is_pipeline_step

_STARTED = re.compile(r"(\d{14})_rank\d+\.log")


def latest_files(logs: tuple[ParsedLog, ...]) -> tuple[tuple[ParsedLog, ...], list[str]]:
    """It returns the logs to diagnose, and the names of the others."""
    is_earlier = _by_age(logs) | _by_start(logs) | _by_job_id(logs)  # a later source overrules
    latest = tuple(log for log in logs if not is_earlier.get(log.name))
    return latest, [log.name for log in logs if is_earlier.get(log.name)]


def _by_job_id(logs: tuple[ParsedLog, ...]) -> dict[str, bool]:
    jobs = job_ids(logs)
    last = max(jobs.values(), default=0)
    return {name: job < last for name, job in jobs.items()}


def _by_start(logs: tuple[ParsedLog, ...]) -> dict[str, bool]:
    starts = {log.name: start for log in logs if (start := _start_in(log.name))}
    last = max(starts.values(), default=0)
    return {name: last - start > thresholds.NODES_START_WITHIN for name, start in starts.items()}


def _by_age(logs: tuple[ParsedLog, ...]) -> dict[str, bool]:
    limit = max((log.modified or 0 for log in logs if log.last_line), default=0) - thresholds.OLD_FILE
    old = [log for log in logs if log.modified is not None and log.modified < limit]
    if not old:
        return {}
    recent = [log for log in logs if (log.modified or 0) >= limit]
    file_ranks = ranks_of_files(logs)  # a quiet rank's file may be days older than the rest of its run
    return {log.name: log.name not in file_ranks and not _belongs_to(recent, log) for log in old}


def _belongs_to(recent: list[ParsedLog], log: ParsedLog) -> bool:
    """A pipeline's first step, or the quiet one of stdout and stderr, may be days older than the rest of its run."""
    if is_pipeline_step(log.name, [other.tail for other in recent]):
        return True
    return any(splitext(other.name)[0] == splitext(log.name)[0] for other in recent)


def _start_in(name: str) -> float | None:
    found = _STARTED.search(name)
    try:
        return datetime.strptime(found[1], "%Y%m%d%H%M%S").timestamp() if found else None
    except (ValueError, OverflowError):
        return None
