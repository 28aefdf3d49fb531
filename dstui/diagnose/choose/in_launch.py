"""The first round picks among one launch's incidents, and makes a Failure of the winner."""

import math
import signal
from dataclasses import replace

from dstui.common.clues import Error, WorkerFailed
from dstui.diagnose.choose.cause import cause_of, rival_errors, with_doubts
from dstui.diagnose.choose.culprits import blame_for
from dstui.diagnose.choose.deaths import telling_death, telling_report
from dstui.diagnose.choose.errors import ErrorChoice
from dstui.diagnose.ending import Ending
from dstui.diagnose.failure import Failure
from dstui.diagnose.incidents.in_launch import LaunchIncidents
from dstui.diagnose.signals import FATAL, signal_in, signal_named
from dstui.records.recording import Process


def choose_ending(incidents: LaunchIncidents) -> Ending:
    death, report = telling_death(incidents), telling_report(incidents.reports)
    status = _status(death, report, incidents.errors)
    number = _signal(status, death, incidents)
    choice = ErrorChoice(incidents, death, report, number)
    ending = Ending(incidents.host, incidents.launch, tuple(incidents.errors))
    if incidents.stop and not _raised_before(incidents.stop.time, choice):
        kill = choice.scheduler_kill  # dstui has then only passed the scheduler's signal on
        return replace(ending, error=kill, status=incidents.deaths[0].status, stop=None if kill else incidents.stop)
    ending = replace(ending, error=choice.choose(), status=status, signal=number, death=death, report=report)
    return _fitted_to_the_error(ending, incidents)


def failure_of(ending: Ending) -> Failure:
    cause, confidence = cause_of(ending)
    blame, rivals = blame_for(ending), rival_errors(ending, cause)
    return Failure(
        ending.incident,
        ending.host,
        ending.launch,
        cause,
        with_doubts(confidence, ending, cause, rivals),
        blame.ranks,
        blame.suspicions,
        _hosts(ending),
        ending.time,
        ending.moment,
        ending.step,
        ending.status,
        ending=ending,
        blame=blame,
        is_proven=confidence == "certain",
        rival_errors=rivals,
    )


def _status(death: Process | None, report: WorkerFailed | None, errors: list[Error]) -> int | None:
    if death and death.status:
        return death.status
    if report:
        return report.status
    relayed = (error.fields.get("status", "") for error in errors)
    return next((int(status) for status in relayed if status.lstrip("-").isdecimal()), None)


def _signal(status: int | None, death: Process | None, incidents: LaunchIncidents) -> int | None:
    """A shell or the fault handler may name the signal where the status does not."""
    number = signal_in(status)
    named = [error for error in incidents.errors if signal_named(error) and not error.is_hint]
    if death and incidents.launch.ranks:
        named = [error for error in named if _stands_in_for_the_status(error, death)]
    if not named or number in FATAL:
        return number
    return signal_named(max(named, key=lambda error: bool(error.fields["signal"])))


def _stands_in_for_the_status(error: Error, death: Process) -> bool:
    return death.status is None and str(death.pid) in error.at.text.split()


def _raised_before(time: float, choice: ErrorChoice) -> bool:
    host = choice.incidents.host
    return any((host.time_of(error.at) or math.inf) < time for error in choice.own if error.ended_its_process)


def _fitted_to_the_error(ending: Ending, incidents: LaunchIncidents) -> Ending:
    """The death and the status must be those of the rank that the error names."""
    error = ending.error
    if not error:
        is_relayed = ending.status is None or ending.status > 0
        return replace(ending, status=-ending.signal) if ending.signal and is_relayed else ending
    if error.role != "cause":
        return replace(ending, death=None)
    return ending if error.rank is None else _of_the_rank(ending, error.rank, incidents)


def _of_the_rank(ending: Ending, rank: int, incidents: LaunchIncidents) -> Ending:
    death = next((process for process in incidents.deaths if process.seen.rank == rank), None)
    report = next((line for line in incidents.reports if line.rank == rank), ending.report)
    status = (death or report or ending).status
    if status == -signal.SIGTERM:  # a rank that raised and was then cleaned up did not fail by that signal
        status = None
    return replace(ending, death=death, report=report, status=status)


def _hosts(ending: Ending) -> tuple[str, ...]:
    if ending.only_victims:
        return ()
    recording = ending.host.recording
    if recording and ending.death:
        return (recording.started.host,)
    if printed := _printed_host(ending):
        return (printed,)
    return (recording.started.host,) if recording and ending.launch.ranks else ()


def _printed_host(ending: Ending) -> str | None:
    error, report = ending.error, ending.report
    if error and (node := error.fields.get("node")):
        return node
    if error and error.began and error.began.host:
        return error.began.host
    return report.host or report.at.host if report else None
