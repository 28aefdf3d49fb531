"""Tell launches apart in logs that have no recording."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from dstui.common.clues import (
    Clue,
    Error,
    Killing,
    Launched,
    Layout,
    Notice,
    ParsedLog,
    Spawned,
    WorkerFailed,
    WorkerSucceeded,
)
from dstui.diagnose.errors import role_of
from dstui.diagnose.launch import Launch
from dstui.logs.progress import readings_after

_LAUNCHER_LINES = (Launched, Layout, Spawned, Killing, WorkerFailed, WorkerSucceeded)
_STEPS_OF_A_RUN = 8  # fewer may be buffered output that came late
SAME_RUN = timedelta(minutes=10)  # a longer pause between two launches means that a person started the second


def segments(log: ParsedLog) -> list[list[Clue]]:
    """The log's clues, cut where another launch begins."""
    found: list[list[Clue]] = [[]]
    seen: set[tuple[str, str | None]] = set()
    for clue in _in_order_of_time(log):
        host = clue.at.host
        if isinstance(clue, Launched):
            cut = bool(found[-1])
        elif isinstance(clue, Layout) and clue.slots:
            cut = ("world", host) in seen or ("over", host) in seen
        elif isinstance(clue, Error):
            cut = ("table", host) in seen and clue.rank is not None
        else:
            is_new_report = isinstance(clue, WorkerFailed) and not clue.summary and ("table", host) in seen
            cut = is_new_report or (isinstance(clue, Spawned | Killing | WorkerSucceeded) and ("over", host) in seen)
        if cut:
            began = _next_failure(found[-1]) if isinstance(clue, Killing) else len(found[-1])
            found[-1:] = found[-1][:began], found[-1][began:]
            seen.clear()
        found[-1].append(clue)
        if isinstance(clue, Layout) and clue.slots:
            seen.add(("world", host))
        elif isinstance(clue, WorkerFailed) and clue.launcher == "deepspeed":
            seen.add(("over", host))
        elif isinstance(clue, WorkerFailed) and clue.summary and not _other_nodes_share(found[-1]):
            seen.add(("table", host))
    return found


def _next_failure(clues: list[Clue]) -> int:
    """Where a launch printed no start, its tracebacks stand between the last launcher's report and its own kills."""
    after = max((index + 1 for index, clue in enumerate(clues) if isinstance(clue, WorkerFailed)), default=len(clues))
    own = (
        index
        for index, clue in enumerate(clues[after:], after)
        if isinstance(clue, Error) and clue.exception and role_of(clue) != "relay"
    )
    return next(own, len(clues))


def _in_order_of_time(log: ParsedLog) -> list[Clue]:
    """LSF may put its report of how the job ended above the job's output."""
    heads = [index for index, clue in enumerate(log.clues) if isinstance(clue, Notice) and clue.kind == "report"]
    if not heads:
        return list(log.clues)
    report = [clue for clue in log.clues[(heads[-2:-1] or [0])[0] : heads[-1]] if clue.at.text.startswith("TERM_")]
    moved = [replace(clue, at=replace(clue.at, offset=log.size, step=log.progress.step)) for clue in report]
    return [clue for clue in log.clues if clue not in report] + moved


def has_launcher_lines(clues: list[Clue]) -> bool:
    return any(isinstance(clue, _LAUNCHER_LINES) for clue in clues)


def logged_launches(logs: tuple[ParsedLog, ...]) -> list[Launch]:
    """In the order of their times, where they show any."""
    launches: list[Launch] = []
    others: list[ParsedLog] = []
    for log in logs:
        own = [Launch(clues, [log]) for clues in segments(log) if has_launcher_lines(clues)]
        if own and _went_on(log, own[-1]):
            own.append(Launch([clue for clue in own[-1].clues if isinstance(clue, Notice)], [log]))
            own[-1].follows = own[-2]
        launches += own
        others += [] if own else [log]
    if not launches:
        return [Launch([clue for log in logs for clue in _in_order_of_time(log)], list(logs))]
    launches.sort(key=_first_stamp)
    for log in others:
        nearest = max(reversed(launches), key=lambda launch: _closeness(launch.logs[0].name, log.name))
        nearest.clues += log.clues
        nearest.logs.append(log)
    return launches


def latest_run(launches: list[Launch]) -> list[Launch]:
    """The last launch, and those that led up to it without a long pause."""
    first = len(launches) - 1
    while first > 0:
        earlier, later = launches[first - 1].stamps, launches[first].stamps
        if earlier and later and later[0] - earlier[-1] > SAME_RUN:
            break
        first -= 1
    return launches[first:]


def _went_on(log: ParsedLog, launch: Launch) -> bool:
    """Training after the launcher's last word is a restart, or a later run that printed no start."""
    last = launch.reports[-1].at if launch.reports else None
    if last is None or (last.step is not None and log.progress.step == last.step):
        return False
    restarts = all(report.launcher == "torchrun" and not report.summary for report in launch.reports)
    finished = any(isinstance(clue, Notice) and clue.at.offset > last.offset for clue in launch.finishes)
    return (restarts and finished) or readings_after(log, last.offset) >= _STEPS_OF_A_RUN


def _other_nodes_share(clues: list[Clue]) -> bool:
    """Under srun the nodes' torchruns print into one file, and a table ends only its own node's part."""
    reports = [clue for clue in clues if isinstance(clue, WorkerFailed)]
    return any(r.rank != r.local_rank for r in reports if r.summary) or len({r.host for r in reports if r.host}) > 1


def _first_stamp(launch: Launch) -> datetime:
    if launch.stamps:
        return launch.stamps[0]
    return _first_stamp(launch.follows) if launch.follows else datetime.max


def _closeness(one: str, other: str) -> tuple[int, int]:
    return _shared_start(one.split("/")[:-1], other.split("/")[:-1]), _shared_start(one, other)


def _shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (left, right) in pairs if left != right), min(len(one), len(other)))
