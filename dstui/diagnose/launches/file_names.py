"""This module reads what a log's name says about its job and its rank.

A number in a name is as often a node, a seed, a date or a LoRA rank. So a name counts only in a scheduler's or a
launcher's own pattern, or where something else bears it out.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto
from posixpath import basename

from dstui.common.clues import Error, Killing, Launched, Layout, ParsedLog, Spawned, WorkerFailed, WorkerSucceeded
from dstui.common.frozen import frozen
from dstui.common.patterns import lazy_pattern

_SLURM_FILE = lazy_pattern(r"slurm[-_.]([1-9]\d{2,11})(?:[-_.].*)?\.(?:out|err)(?:\.gz)?")
_SLURM_TASK_FILE = lazy_pattern(r"slurm-(?P<job>[1-9]\d{0,11})(?P<task>_\d{1,7})\.(?:out|err)(?:\.gz)?")
_PBS_FILE = lazy_pattern(r"^.+\.[oe]([1-9]\d{2,11})(?:[.-]\d{1,6})?(?:\.gz)?")
_NUMBERED_OUTPUT = lazy_pattern(r"^(?P<start>.*?[-_.])(?P<job>[1-9]\d{0,11})(?P<task>_\d{1,4})?\.(?:out|err)(?:\.gz)?")
_PRINTED_JOB = lazy_pattern(r"(?:\b(?:JOB|STEP) |(?i:job[ _]?id|StepId)\W{1,4}|slurmd?/job0*)(\d{1,12})")

_LAUNCHERS_FILE = lazy_pattern(r"(?:^|/)(?:\d{14}_rank(\d{1,6})\.log|rank\.(\d{1,6})/std(?:out|err))(?:\.gz)?$")
_RANK = lazy_pattern(r"rank[-_.]?(\d{1,6})(?![a-z\d])")
_BARE_RANK = lazy_pattern(r"(?:global[-_]?)?rank[-_.]?\d+(?:\.[a-z]+)*")
_ANOTHER_KIND = lazy_pattern(r"(?:lora|dora|low|adapter|galore|svd)[-_.]?$")  # before "rank"
_OF_A_NODE = lazy_pattern(r"(?:node|machine|group)[-_.]?$")  # before "rank"
_OF_AN_ADAPTER = lazy_pattern(r"lora|dora|adapter|alpha|peft")
_NODE = lazy_pattern(r"(?:node|host|machine|worker)[-_.]?(\d+)")


def job_ids(logs: Sequence[ParsedLog]) -> dict[str, int]:
    """It returns the scheduler's job id of each log whose name is known to hold one."""
    numbered = [(log, found) for log in logs if (found := _NUMBERED_OUTPUT.fullmatch(basename(log.name)))]
    # One log that prints the number in its name shows what `--output` was, for all that are named like it.
    proven = {found["start"] for log, found in numbered if found["job"] in _printed_jobs(log)}
    ids = {log.name: int(found["job"]) for log, found in numbered if found["start"] in proven}
    for log in logs:
        if own := _SLURM_FILE.fullmatch(basename(log.name)) or _PBS_FILE.fullmatch(basename(log.name)):
            ids[log.name] = int(own[1])
    return ids


def possible_slurm_job(name: str) -> tuple[int, int | None] | None:
    """It returns the job to ask Slurm about, and the task if that is an array."""
    found = _SLURM_TASK_FILE.fullmatch(basename(name)) or _NUMBERED_OUTPUT.fullmatch(basename(name))
    if not found:
        return None
    return int(found["job"]), int(found["task"][1:]) if found["task"] else None


def _printed_jobs(log: ParsedLog) -> set[str]:
    texts = [log.tail.decode(errors="replace"), *(clue.at.text for clue in log.clues)]
    return {job for text in texts for job in _PRINTED_JOB.findall(text)}


class _Form(Enum):
    LAUNCHERS = auto()  # 20250301120000_rank1.log, or mpirun's rank.1/stdout
    BARE = auto()  # rank1.log, or lora_rank16_rank1.log
    PART = auto()  # train_rank1.log
    ADAPTER = auto()  # lora_rank1.log


@frozen
class _Named:
    log: ParsedLog
    rank: int
    form: _Form


def ranks_of_files(logs: Sequence[ParsedLog], world_size: int | None = None) -> dict[str, int]:
    """It returns the rank of each log whose name shows it to be one rank's own."""
    siblings = defaultdict(list)
    for log in logs:
        if (named := _named(log)) and _may_be_one_ranks(named):
            siblings[named.form, re.sub(r"\d+", "0", log.name)].append(named)
    return {
        named.log.name: named.rank
        for (form, _), files in siblings.items()
        if _are_ranks({named.rank for named in files}, form, world_size) and not _restart_on_each_node(files)
        for named in files
    }


def _named(log: ParsedLog) -> _Named | None:
    if own := _LAUNCHERS_FILE.search(log.name):
        return _Named(log, int(own[1] or own[2]), _Form.LAUNCHERS)
    name = basename(log.name).lower()
    numbers = [found for found in _RANK.finditer(name) if not _OF_A_NODE.search(name, 0, found.start())]
    if not numbers:
        return None
    unmarked = [found for found in numbers if not _ANOTHER_KIND.search(name, 0, found.start())]
    if not unmarked:
        return _Named(log, int(numbers[-1][1]), _Form.ADAPTER)
    rank = int(unmarked[-1][1])
    if _BARE_RANK.fullmatch(name) or len(unmarked) < len(numbers):
        return _Named(log, rank, _Form.BARE)
    return _Named(log, rank, _Form.ADAPTER if _OF_AN_ADAPTER.search(name) else _Form.PART)


def _may_be_one_ranks(named: _Named) -> bool:
    """A file with a launcher's lines, or with another rank's error, has the output of several."""
    for clue in named.log.clues:
        if isinstance(clue, Launched | Layout | Spawned | Killing | WorkerFailed | WorkerSucceeded):
            return False
        if isinstance(clue, Error) and clue.rank not in (None, named.rank):
            return False
    return True


def _are_ranks(numbers: set[int], form: _Form, world_size: int | None) -> bool:
    """`numbers` are those of all the files that are named alike."""
    if form is _Form.LAUNCHERS:
        return True
    is_unbroken = len(numbers) == max(numbers) - min(numbers) + 1
    if is_unbroken and 0 in numbers and len(numbers) > 1:
        return True
    if form is _Form.ADAPTER:
        return False
    if world_size:
        return max(numbers) < world_size
    if _may_be_a_sweep(numbers):
        return False
    return form is _Form.BARE or 0 in numbers or (is_unbroken and len(numbers) > 2)


def _may_be_a_sweep(numbers: set[int]) -> bool:
    """These are the values that people try for a LoRA rank."""
    return max(numbers) >= 4 and all(number <= 2 or number % 4 == 0 for number in numbers)


def _restart_on_each_node(files: list[_Named]) -> bool:
    """With node0/rank1.log beside node1/rank1.log, the numbers are local ranks."""
    places = {(tuple(_NODE.findall(named.log.name)), named.rank) for named in files}
    return len(places) > len({named.rank for named in files})
