"""Find a launch's first fault."""

import math
import signal

from dstui.common.clues import Error, WorkerFailed
from dstui.common.frozen import frozen
from dstui.diagnose import endings
from dstui.diagnose.endings import signal_in, signal_named
from dstui.diagnose.errors import ended_its_process, is_hint, role_of, standing_errors
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.launch import Launch
from dstui.diagnose.proof import proves_a_failure
from dstui.diagnose.ranking import Ranking
from dstui.records.events import StopAsked
from dstui.records.recording import Process

_OUTLIVED = 30  # seconds for which all ranks are seen to go on after an error that was handled


@frozen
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


def first_fault(launch: Launch, state: HostEvidence) -> Fault | None:
    errors, deaths = standing_errors(launch, state), endings.failed_processes(launch)
    unread = any(p.exit and p.status is None for p in launch.ranks) and any(p.status for p in launch.launchers)
    if not deaths and not unread and not launch.reports and not _fails_by_log_alone(launch, state, errors):
        return None
    death, report = endings.telling_death(launch, errors), endings.telling_report(launch.reports)
    ranking = Ranking(errors, launch, state, death, report)
    if stop := endings.stop_behind(deaths[0], state) if deaths else None:
        times = (state.time_of(error.at) or math.inf for error in ranking.own if ended_its_process(error))
        if not any(time < stop.time for time in times):
            return Fault(tuple(errors), ranking.scheduler, deaths[0].status, stop=None if ranking.scheduler else stop)
    status = death.status if death and death.status else report.status if report else _relayed_status(errors)
    number = signal_in(status)
    named = [error for error in errors if signal_named(error) and not is_hint(error)]
    if death and launch.ranks:  # its own status decides, or else what is said about its pid
        named = [error for error in named if death.status is None and str(death.pid) in error.at.text.split()]
    if named and number not in endings.FATAL:
        number = signal_named(next((error for error in named if error.fields["signal"]), named[0]))
    error = ranking.choose(number)
    if error and error.rank is not None and role_of(error) == "cause":
        death = next((process for process in deaths if process.seen.rank == error.rank), None)
        report = next((line for line in launch.reports if line.rank == error.rank), report)
        status = death.status if death else report.status if report else status
        # A rank that raised and was then cleaned up by its launcher did not fail by that signal.
        status = None if status == -signal.SIGTERM else status
    elif not error and number and (status is None or status > 0):
        status = -number
    if error and role_of(error) != "cause":
        death = None
    return Fault(tuple(errors), error, status, number, death, report)


def _fails_by_log_alone(launch: Launch, state: HostEvidence, errors: list[Error]) -> bool:
    """Without any exit status, as in a pasted fragment."""
    if state.alive or (launch.ranks and all(process.status == 0 for process in launch.ranks)):
        return False
    if (
        (recording := state.recording)
        and not recording.ended
        and launch.ranks
        and not any(p.exit for p in launch.ranks)
    ):
        errors = [error for error in errors if (state.time_of(error.at) or math.inf) > recording.last_time - _OUTLIVED]
    if launch.ranks and launch.launchers and all(launcher.status == 0 for launcher in launch.launchers):
        return False
    command = launch.solo or (recording.job if recording and launch.ranks else None)
    if command and command.status == 0:
        was_cleaned_up = bool(launch.ranks and launch.kills) and not launch.succeeded
        return was_cleaned_up or any(proves_a_failure(error, state) for error in errors)
    return not all(map(is_hint, errors)) or (bool(launch.kills) and not launch.succeeded)


def _relayed_status(errors: list[Error]) -> int | None:
    statuses = (error.fields.get("status", "") for error in errors)
    return next((int(status) for status in statuses if status.lstrip("-").isdecimal()), None)
