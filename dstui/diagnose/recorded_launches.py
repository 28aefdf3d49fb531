"""Tell launches apart by their recorded processes, and give each its lines of the logs."""

import math
import signal

from dstui.common.clues import Clue, Error, Killing, Launched, Layout, ParsedLog, Spawned, WorkerFailed, WorkerSucceeded
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.launch import Launch
from dstui.diagnose.logged_launches import has_launcher_lines, segments
from dstui.diagnose.proof import hidden_training
from dstui.job.command_lines import launcher_in
from dstui.records.events import ProcessId
from dstui.records.recording import Process, Recording

_LAST_WORDS = 1.0  # seconds after a launch's end in which its lines may still be noticed


def recorded_launches(state: HostEvidence, recording: Recording) -> list[Launch]:
    """The recorded groups in order. Between and after them stand the lines that belong to none."""
    groups = _groups(recording)
    between = [Launch() for _ in range(len(groups) + 1)]
    for log in state.logs:
        for clues in _current_segments(state, log):
            _assign(state, log, clues, groups, between)
    last = between[-1]
    writer = next((process for process in reversed(recording.processes) if process.seen.role == "writer"), None)
    last.solo = recording.job or (None if groups else writer)
    if not groups:
        last.logs = list(state.logs)
    last.solo = hidden_training(last, state) or last.solo
    for group in groups:
        group.may_lack_ranks = _may_lack_ranks(group, recording)
        group.lacks_order = group.may_lack_ranks or _died_unwatched(group, recording) > 1
        written = {number for process in [*group.launchers, *group.ranks] for number in process.logs}
        group.logs += [log for log in state.logs if log.log in written and log not in group.logs]
    ordered = [launch for pair in zip(between, groups, strict=False) for launch in pair] + [last]
    return [launch for launch in ordered if launch in groups or launch.reports or launch is last]


def span(launch: Launch) -> tuple[float, float]:
    """From its first rank to the exit of its last process."""
    processes = [*launch.ranks, *launch.launchers]
    start = min(process.seen.time for process in launch.ranks or processes)
    return start, max(process.exit.time if process.exit else math.inf for process in processes)


def _may_lack_ranks(group: Launch, recording: Recording) -> bool:
    if not group.ranks or len(group.ranks) == group.world_size:
        return False
    has_holes = {rank.seen.local_rank for rank in group.ranks} != set(range(len(group.ranks)))
    if has_holes and any(rank.status == -signal.SIGTERM for rank in group.ranks):
        return True  # one has died between two looks, and the launcher has cleaned up
    # Other hosts' ranks are missing too, so the count says something only if these began unwatched.
    first = min((rank.seen for rank in group.ranks), key=lambda seen: seen.time)
    began = first.began or first.time
    return any(start < first.time and began < end for start, end in (*recording.gaps, *recording.pauses))


def _died_unwatched(group: Launch, recording: Recording) -> int:
    """How many of its ranks were only found dead afterwards."""
    deaths = [rank.exit for rank in group.ranks if rank.exit and rank.status != 0]
    return sum(
        recording.follows_a_gap(death) or any(start < death.time <= end for start, end in recording.pauses)
        for death in deaths
    )


def _groups(recording: Recording) -> list[Launch]:
    groups: list[Launch] = []
    current: dict[int, Launch] = {}  # by the launcher's pid
    latest: dict[int, Process] = {}
    impostors = _impostors(recording)
    for process in recording.processes:
        seen = process.seen
        latest[process.pid] = process
        if seen.role != "rank" or seen.process in impostors:
            continue
        if seen.shell is not None:
            _replace_shell(groups, process)
            continue
        group = current.get(seen.parent)
        if not group or any(other.seen.local_rank == seen.local_rank for other in group.ranks):  # a restart
            group = current[seen.parent] = Launch(launchers=_ancestors(seen.parent, latest))
            groups.append(group)
        group.ranks.append(process)
    used = [launcher for group in groups for launcher in group.launchers]
    for process in recording.processes:
        parent = latest.get(process.seen.parent)
        is_outermost = process.seen.role == "launcher" and not (parent and launcher_in(parent.seen.argv))
        if is_outermost and process.exit and not any(process is launcher for launcher in used):
            groups.append(Launch(launchers=[process], solo=process))  # it ended before any rank was seen
    return sorted(groups, key=lambda group: span(group)[0])


def _impostors(recording: Recording) -> set[ProcessId]:
    """Those with a rank's variables that are none: a shell above a launcher, and siblings with the same number."""
    shells = {process.seen.shell for process in recording.processes if process.seen.role == "launcher"}
    found = set()
    previous: dict[tuple[int, int | None], Process] = {}
    for process in (process for process in recording.processes if process.seen.role == "rank"):
        seen = process.seen
        twin = previous.get((seen.parent, seen.local_rank))
        if twin and seen.shell is None and (not twin.exit or twin.exit.time > seen.time + _LAST_WORDS / 10):
            found |= {twin.seen.process, seen.process}
        elif process.pid in shells:
            found.add(seen.process)
        previous[seen.parent, seen.local_rank] = process
    return found


def _ancestors(pid: int, processes: dict[int, Process]) -> list[Process]:
    found: list[Process] = []
    while (process := processes.get(pid)) and len(found) < 8:
        if found and process.seen.role != "launcher" and not launcher_in(process.seen.argv):
            break
        found.insert(0, process)
        pid = process.seen.parent
    return found


def _replace_shell(groups: list[Launch], inner: Process) -> None:
    """The Python process stands for a rank that is a shell script, unless it was a helper that succeeded."""
    for group in groups if inner.status != 0 else []:
        for index, process in enumerate(group.ranks):
            if process.has_pid(inner.seen.shell) and process.status != 0:
                group.ranks[index] = inner


def _current_segments(state: HostEvidence, log: ParsedLog) -> list[list[Clue]]:
    """Without what earlier runs left in a file that the job appends to."""
    kept = []
    parts = segments(log)
    for clues in parts:
        old = [clue for clue in clues if state.predates_recording(clue.at)]
        is_over = any(isinstance(clue, WorkerFailed | WorkerSucceeded) for clue in old)
        is_ours = has_launcher_lines(old) and not is_over and (len(old) < len(clues) or clues is parts[-1])
        kept.append(clues if is_ours else clues[len(old) :])
    return kept


def _assign(
    state: HostEvidence, log: ParsedLog, clues: list[Clue], groups: list[Launch], between: list[Launch]
) -> None:
    writers = [group for group in groups if any(log.log in process.logs for process in group.launchers + group.ranks)]
    by_pid = [_owner_by_pid(clue, groups) for clue in clues]
    named = next(filter(None, by_pid), None)
    previous: Launch | None = None
    for clue, owner in zip(clues, by_pid, strict=True):
        time = state.time_of(clue.at) or (0 if state.predates_recording(clue.at) else math.inf)
        begun = [group for group in groups if span(group)[0] <= time]
        if not owner and isinstance(clue, Launched | Layout):
            coming = (group for group in writers or groups if span(group)[1] >= time)
            owner = named or next(coming, None)
        elif not owner and isinstance(clue, WorkerFailed) and clue.pid is None and previous in groups:
            owner = previous
        elif not owner:
            # A rank can print before the recorder's next look at the process tree.
            soon = (
                [group for group in groups if span(group)[0] <= time + _LAST_WORDS] if isinstance(clue, Error) else []
            )
            running = [group for group in begun or soon[:1] if time <= span(group)[1] + _LAST_WORDS or time == math.inf]
            owner = next((group for group in reversed(running) if group in writers), running[-1] if running else None)
        previous = owner or between[len(begun)]
        previous.clues.append(clue)
        if not any(log is known for known in previous.logs):
            previous.logs.append(log)


def _owner_by_pid(clue: Clue, groups: list[Launch]) -> Launch | None:
    if not isinstance(clue, Spawned | Killing | WorkerFailed | WorkerSucceeded):
        return None
    return next((group for group in reversed(groups) if any(rank.has_pid(clue.pid) for rank in group.ranks)), None)
