"""Of all the recorded deaths and reported exit statuses, the ones that tell something."""

import signal

from dstui.common.clues import Error, WorkerFailed
from dstui.diagnose.errors import role_of
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.launch import Launch
from dstui.records.events import StopAsked
from dstui.records.recording import Process

CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP, signal.SIGSYS)
FATAL = (*CRASHES, signal.SIGBUS, signal.SIGKILL)
_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
_SIGNAL_WORDS = {"seg": 11, "egm": 11, "bus": 7, "ab": 6, "ill": 4, "trap i": 4, "f": 8, "trap d": 8, "kill": 9}
_SHUTDOWN = 60.0  # seconds that a job may take to end
_TIE = 0.01
_CLEAN_UP = 3.0  # seconds after the first death from which a SIGKILL or an abort is only its consequence


def signal_in(status: int | None) -> int | None:
    """A shell reports signal N as 128+N, and the deepspeed runner as 256-N."""
    if status is None or status < 0:
        return -status if status else None
    return next((number for number in (*FATAL, 2, 15) if status in (128 + number, 256 - number)), None)


def signal_named(error: Error) -> int | None:
    word = error.fields.get("signal")
    if word is None or word.isdecimal():
        return int(word) if word else None
    return next((number for start, number in _SIGNAL_WORDS.items() if word.lower().startswith(start)), signal.SIGABRT)


def failed_processes(launch: Launch) -> list[Process]:
    return sorted(
        (process for process in launch.ranks or filter(None, [launch.solo]) if process.status),
        # Deaths that one look found together have no order, and of those the launcher's clean-up came last.
        key=lambda process: (process.exit.time if process.exit else 0) + _TIE * (process.status == -signal.SIGTERM),
    )


def stop_behind(death: Process, state: HostEvidence) -> StopAsked | None:
    """A job may survive a signal, so only one that fits the death explains it."""
    assert death.exit
    number = signal_in(death.status)
    for stop in reversed(state.recording.stops if state.recording else []):
        delay = death.exit.time - stop.time
        if delay >= 0 and (number == stop.signal or delay < (_SHUTDOWN if number not in _FAULTS else 1)):
            return stop
    return None


def _with_unread_status(deaths: list[Process], launch: Launch) -> list[Process]:
    """On older kernels a rank that is reaped at once leaves no status, but its place in the order still counts."""
    ends = sorted(((p.exit.time, p) for p in launch.ranks if p.exit and p.status != 0), key=lambda pair: pair[0])
    if not ends or ends[0][1].status is not None:
        return deaths
    leads = [time - ends[0][0] for time, _ in ends[1:2]]
    if all(0 < lead < _SHUTDOWN for lead in leads):
        return [ends[0][1], *deaths]
    return [process for process in deaths if process.status != -signal.SIGTERM]


def telling_death(launch: Launch, errors: list[Error]) -> Process | None:
    """The first that is neither a victim's nor the launcher's clean-up."""
    if launch.reports and not launch.ranks:  # the ranks ran out of sight, as behind `docker run`
        return None
    victims = [error for error in errors if role_of(error) == "symptom"]
    if launch.lacks_order:
        return _telling_without_order(launch, victims)
    deaths = _with_unread_status(failed_processes(launch), launch)
    for process in deaths:
        assert process.exit and deaths[0].exit
        number, is_first = signal_in(process.status), process is deaths[0]
        late = process.exit.time - deaths[0].exit.time > _CLEAN_UP
        complained = any(error.rank == process.seen.rank for error in victims)
        may_have_complained = complained or (process.status == 1 and any(error.rank is None for error in victims))
        if number in (signal.SIGTERM, signal.SIGINT):
            tells = is_first and not complained
        elif number in (signal.SIGKILL, signal.SIGABRT):
            tells = not late and not complained
        else:
            tells = not may_have_complained
        if tells:
            return process
    return None


def _telling_without_order(launch: Launch, victims: list[Error]) -> Process | None:
    """No launcher ends a rank by a fault. Any other death tells only if it alone is left over."""
    ended = [process for process in launch.ranks if process.exit and process.status != 0]
    if faulted := [process for process in ended if signal_in(process.status) in _FAULTS]:
        return faulted[0]
    complained = {error.rank for error in victims}
    left_over = [
        process
        for process in ended
        if process.seen.rank not in complained
        and signal_in(process.status) not in (signal.SIGTERM, signal.SIGINT)
        and not (process.status == 1 and None in complained)
    ]
    # Beside a rank that was never seen, even a single one may be the launcher's doing.
    return left_over[0] if len(left_over) == 1 and not launch.may_lack_ranks else None


def telling_report(reports: list[WorkerFailed]) -> WorkerFailed | None:
    if not reports:
        return None
    # torchrun's "Root Cause" is only the first exit that it noticed, so its whole table counts, as do other nodes.
    first = reports[0]
    restarted = [line for line in reports[1:] if not line.summary and line.at.host == first.at.host]
    one_node = len({line.host for line in reports if line.host}) <= 1
    same_round = [first] if restarted and one_node else reports
    silent = (line for line in same_round if signal_in(line.status) in FATAL and line.status != -signal.SIGABRT)
    chosen = first if not first.summary and signal_in(first.status) in FATAL else next(silent, None)
    if not chosen:
        chosen = next((line for line in same_round if line.status != -signal.SIGTERM), first)
    return next((line for line in reports if line.summary and line.pid == chosen.pid), chosen)
