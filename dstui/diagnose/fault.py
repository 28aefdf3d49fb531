"""Find a launch's first fault. Kind counts before time: victims often print first, and even exit first."""

import math
import signal
from dataclasses import dataclass

from dstui.diagnose.errors import cause_of, ended_its_process, precedes, role_of, standing_errors
from dstui.diagnose.launch import Launch
from dstui.model.clues import Error, WorkerFailed
from dstui.model.events import StopAsked
from dstui.model.recording import Process
from dstui.model.run_state import RunState

CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP, signal.SIGSYS)
_FATAL = (*CRASHES, signal.SIGBUS, signal.SIGKILL)
_FROM_OUTSIDE = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_EXPLAINS: dict[int, str] = {signal.SIGBUS: "shm_exhausted", signal.SIGKILL: "host_oom"}
_SIGNAL_WORDS = {"Segm": 11, "Bus ": 7, "Abor": 6, "Ille": 4, "Floa": 8, "Kill": 9}
_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
_SHUTDOWN = 60.0  # seconds that a job may take to end
_TIE = 0.01
_CLEAN_UP = 3.0  # seconds after the first death from which a SIGKILL or an abort is only its consequence


@dataclass(frozen=True)
class Fault:
    """With an `error`, that explains it. Otherwise there is only a signal or an exit status."""

    errors: tuple[Error, ...]  # all that stand
    error: Error | None = None
    status: int | None = None
    signal: int | None = None
    death: Process | None = None
    report: WorkerFailed | None = None
    stop: StopAsked | None = None

    @property
    def victims(self) -> list[Error]:
        return [error for error in self.errors if role_of(error) == "symptom"]

    @property
    def only_victims(self) -> bool:
        return self.error is not None and role_of(self.error) != "cause"


def signal_in(status: int | None) -> int | None:
    """A shell reports signal N as 128+N, and the deepspeed runner as 256-N."""
    if status is None or status < 0:
        return -status if status else None
    return next((number for number in (*_FATAL, 2, 15) if status in (128 + number, 256 - number)), None)


def signal_named(error: Error) -> int | None:
    word = error.fields.get("signal")
    return None if word is None else int(word) if word.isdigit() else _SIGNAL_WORDS.get(word[:4])


def first_fault(launch: Launch, state: RunState) -> Fault | None:
    errors = standing_errors(launch, state)
    deaths = sorted(
        (process for process in launch.ranks or filter(None, [launch.solo]) if process.status),
        # Deaths that one look found together have no order, and of those the launcher's clean-up came last.
        key=lambda process: (process.exit.time if process.exit else 0) + _TIE * (process.status == -signal.SIGTERM),
    )
    unread = any(p.exit and p.status is None for p in launch.ranks) and any(p.status for p in launch.launchers)
    if not deaths and not unread and not launch.reports and not _fails_by_errors_alone(launch, state, errors):
        return None
    report = _telling_report(launch.reports)
    death = _telling_death(_with_unread_status(deaths, launch), errors)
    if report and not launch.ranks:  # the ranks ran out of sight, as behind `docker run`, so the log knows more
        death = None
    own = _own_errors(errors, launch, state, death)
    if stop := _stop_behind(deaths[0], state) if deaths else None:
        times = (state.time_of(error.at) or math.inf for error in own if ended_its_process(error))
        if not any(time < stop.time for time in times):
            return Fault(tuple(errors), status=deaths[0].status, stop=stop)
    named = next((error for error in errors if signal_named(error)), None)
    status = death.status if death and death.status else report.status if report else _relayed_status(errors)
    number = signal_in(status)
    if named and number not in _FATAL and not death:
        number = signal_named(named)
    error = _choose(own, errors, number, report, death, state)
    if error and error.rank is not None:
        death = next((process for process in deaths if process.seen.rank == error.rank), None)
        report = next((line for line in launch.reports if line.rank == error.rank), report)
        status = death.status if death else report.status if report else status
        # A rank that raised and was then cleaned up by its launcher did not fail by that signal.
        status = None if status == -signal.SIGTERM and role_of(error) == "cause" else status
    elif not error and number and status is not None and status > 0:
        status = -number
    if error and role_of(error) != "cause":
        death = None
    return Fault(tuple(errors), error, status, number, death, report)


def _stop_behind(death: Process, state: RunState) -> StopAsked | None:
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


def _fails_by_errors_alone(launch: Launch, state: RunState, errors: list[Error]) -> bool:
    """Without any exit status, as in a pasted fragment."""
    if state.alive or (launch.ranks and all(process.status == 0 for process in launch.ranks)):
        return False
    if launch.solo and launch.solo.status == 0:  # a wrapper that hides the end of a training without a launcher
        return any(ended_its_process(error) and error.at.step is not None for error in errors)
    return bool(errors)


def _telling_death(deaths: list[Process], errors: list[Error]) -> Process | None:
    """The first that is neither a victim's nor the launcher's clean-up."""
    victims = [error for error in errors if role_of(error) == "symptom"]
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


def _telling_report(reports: list[WorkerFailed]) -> WorkerFailed | None:
    if not reports:
        return None
    # torchrun's "Root Cause" is only the first exit that it noticed, so its whole table counts, as do other nodes.
    first = reports[0]
    restarted = [line for line in reports[1:] if not line.summary and line.at.host == first.at.host]
    one_node = len({line.host for line in reports if line.host}) <= 1
    same_round = [first] if restarted and one_node else reports
    silent = (line for line in same_round if signal_in(line.status) in _FATAL and line.status != -signal.SIGABRT)
    chosen = first if not first.summary and signal_in(first.status) in _FATAL else next(silent, None)
    if not chosen:
        chosen = next((line for line in same_round if line.status != -signal.SIGTERM), first)
    return next((line for line in reports if line.summary and line.pid == chosen.pid), chosen)


def _own_errors(errors: list[Error], launch: Launch, state: RunState, death: Process | None) -> list[Error]:
    """The candidates for the cause, best first."""
    first_report = launch.reports[0].at if launch.reports else None

    def counts(error: Error) -> bool:
        if role_of(error) != "cause" or signal_named(error):
            return False
        if not first_report or precedes(error.at, first_report) is not False:
            return True
        # After the launcher's report come the wrapper's errors and the other nodes' clean-up.
        is_ranks = error.rank is not None or error.at.host != first_report.host
        return cause_of(error) != "terminated" and (is_ranks or not error.began)

    def doubt(error: Error) -> tuple[bool, bool, bool, bool]:
        elsewhere = error.rank is None and first_report is not None and error.at.file != first_report.file
        time = state.time_of(error.at)
        old = bool(death and death.exit and time and death.exit.time - time > 120 and not error.uncaught)
        caught = bool(error.frames) and not ended_its_process(error) and not error.signature
        return old, not (error.exception or error.signature), caught, elsewhere and not error.signature

    return sorted(filter(counts, errors), key=doubt)


def _choose(
    own: list[Error],
    errors: list[Error],
    number: int | None,
    report: WorkerFailed | None,
    death: Process | None,
    state: RunState,
) -> Error | None:
    victims = [error for error in errors if role_of(error) == "symptom"]
    waited = [error for error in victims if cause_of(error) != "peer_lost"]
    if number in _FATAL and number != signal.SIGABRT:
        # These signals print nothing, so an earlier error is the cause only if it is shown to be fatal or to fit.
        before = [error for error in own if not report or precedes(error.at, report.at) is not False]
        fitting = [error for error in own if cause_of(error) == _EXPLAINS.get(number or 0, "")]
        fatal = [error for error in before if error.uncaught or cause_of(error) == "terminated"]
        if death and death.exit:
            fatal = [error for error in fatal if (state.time_of(error.at) or math.inf) <= death.exit.time]
        return next(iter(fatal + fitting), None)
    if number in _FROM_OUTSIDE:
        own = [error for error in own if error.signature or ended_its_process(error)]
    if own:
        return own[0]
    if number == signal.SIGABRT:
        rank = death.seen.rank if death else report.rank if report else None
        aborted_itself = [error for error in victims if not death and (rank is None or error.rank in (None, rank))]
        return next(iter(waited + aborted_itself), None)
    if death or (number and not waited):
        return None
    return next(iter(waited + victims), None)


def _relayed_status(errors: list[Error]) -> int | None:
    return next((int(error.fields["status"]) for error in errors if "status" in error.fields), None)
