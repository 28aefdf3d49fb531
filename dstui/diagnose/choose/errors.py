"""These rules pick the error that explains a launch's failure."""

import math
import signal
from functools import cached_property

from dstui.common.causes import FOLLOW_ONS, Cause
from dstui.common.clues import Error, Location, WorkerFailed
from dstui.common.frozen import frozen
from dstui.diagnose import thresholds
from dstui.diagnose.choose.passing import printed_in_passing
from dstui.diagnose.choose.rules import best, ranked
from dstui.diagnose.incidents.in_launch import LaunchIncidents
from dstui.diagnose.launches.errors import precedes
from dstui.diagnose.signals import is_silent, signal_named
from dstui.records.recording import Process

_ENDINGS = ("terminated", "scheduler_kill")
_FROM_OUTSIDE = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_HIDES_A_GPU_FAULT = ("cuda_kernel_error", "gpu_unavailable", "network_error")
_FITS: dict[int | None, tuple[Cause, ...]] = {
    signal.SIGBUS: ("shm_exhausted", "disk_full"),
    signal.SIGKILL: ("host_oom",),
    signal.SIGSEGV: ("gpu_hardware", "resource_limit", "cuda_kernel_error"),
}


@frozen
class ErrorChoice:
    incidents: LaunchIncidents
    death: Process | None
    report: WorkerFailed | None
    number: int | None  # of the signal that ended the launch

    def choose(self) -> Error | None:
        """It returns None when the signal or the exit status itself is the best evidence."""
        own = self._behind_a_silent_signal() if is_silent(self.number) else self._best_own()
        kill = self.scheduler_kill
        if kill and not self._failed_before(own, kill):
            return next((timeout for timeout in self._timeouts if precedes(timeout.at, kill.at)), kill)
        return own or self._without_an_own_error()

    @cached_property
    def own(self) -> list[Error]:
        """These are the ranks' own errors, best first."""
        errors = [error for error in self._errors if _is_own(error) and self._is_before_the_wrappers(error)]
        rules = (
            self._may_have_been_fatal,
            _shows_a_failure,
            _is_no_guess,
            self._was_not_printed_in_passing,
            _is_whole,
            _cannot_be_a_victims,
            _is_known_or_was_not_caught,
            _is_no_bare_warning_of_nccls,
            self._is_known_or_in_the_launchers_log,
            self._is_no_later_entry_of_the_report,
        )
        return ranked(errors, rules)

    @cached_property
    def scheduler_kill(self) -> Error | None:
        return next((error for error in self._errors if error.is_explained_kill), None)

    @property
    def _errors(self) -> list[Error]:
        return self.incidents.errors

    @property
    def _first_report(self) -> Location | None:
        return self.incidents.reports[0].at if self.incidents.reports else None

    @cached_property
    def _endings(self) -> list[Error]:
        """A signal from outside and a bare cancellation also follow real crashes."""
        return [error for error in self._errors if error.cause in _ENDINGS]

    @cached_property
    def _printed_in_passing(self) -> set[Location]:
        return printed_in_passing([error for error in self._errors if self._is_before_the_wrappers(error)])

    @cached_property
    def _timeouts(self) -> list[Error]:
        waited = [error for error in self._errors if error.role == "symptom" and error.cause != "peer_lost"]
        return ranked(waited, (_is_specific,))

    @cached_property
    def _victim(self) -> Error | None:
        if is_silent(self.number):
            return None
        lost = [error for error in self._errors if error.cause == "peer_lost"]
        if self.number == signal.SIGABRT:
            lost = [error for error in lost if self._may_have_aborted(error)]
        return next(iter(self._timeouts + lost), None)

    @cached_property
    def _some_rank_raised(self) -> bool:
        return any(error.uncaught and error.exception and error.role == "cause" for error in self._errors)

    @property
    def _knows_better_than_a_guess(self) -> bool:
        return bool(self._timeouts or self.number or self._endings or (self.death and self.incidents.launch.ranks))

    def _may_have_aborted(self, victim: Error) -> bool:
        """A recorded death tells more than a lost peer. In a log, the abort may be this victim's own."""
        rank = self.report.rank if self.report else None
        return not self.death and (rank is None or victim.rank in (None, rank))

    def _best_own(self) -> Error | None:
        firm = [error for error in self.own if _shows_a_failure(error) and self._is_no_result_of_a_signal(error)]
        if not firm:
            return None
        first, victim = firm[0], self._victim
        if not self._was_not_printed_in_passing(first):
            return None
        if first.is_a_guess and self._knows_better_than_a_guess:
            return None
        if victim and not _is_whole(first):
            return None  # a cut traceback is as likely another victim's
        if victim and first.cause in FOLLOW_ONS and first.is_vague and not victim.is_vague:
            return None
        return self._gpu_fault_behind(first) or self._sharpened(first)

    def _is_no_result_of_a_signal(self, error: Error) -> bool:
        """What a rank raises while it is being ended is no cause, unlike a memory limit's report."""
        if self.number in _FROM_OUTSIDE and not error.signature and not error.ended_its_process:
            return False
        return not self._endings or error.cause == "host_oom" or precedes(error.at, self._endings[0].at) is not False

    def _gpu_fault_behind(self, error: Error) -> Error | None:
        if error.cause not in _HIDES_A_GPU_FAULT:
            return None
        return next((other for other in self.own if other.cause == "gpu_hardware"), None)

    def _sharpened(self, error: Error) -> Error:
        """Another line may say what a vague error leaves open."""
        if not error.is_vague and _is_whole(error):
            return error
        is_open = not error.signature or error.signature.confidence == "possible"
        specific = (other for other in self.own if other.signature and not other.is_vague and other is not error)
        for other in specific:
            if other.cause == error.cause or (is_open and self._may_have_been_fatal(other)):
                return other if other.exception or is_open else error
        return error

    def _behind_a_silent_signal(self) -> Error | None:
        """These signals print nothing, so an earlier error is the cause only if it is shown to be fatal, or fits."""
        for error in self.own:
            was_fatal = error.uncaught or self._was_cleaned_up_after(error)
            if was_fatal and _is_whole(error) and error.cause not in FOLLOW_ONS and self._is_before_the_end(error):
                return error
        return next((error for error in self.own if error.cause in _FITS.get(self.number, ())), None)

    def _was_cleaned_up_after(self, error: Error) -> bool:
        """Slurm cancels a step when a task has failed, and kills the other tasks."""
        if self.death or self.report or not error.ended_its_process:
            return False
        return any(ending.cause == "scheduler_kill" and precedes(error.at, ending.at) for ending in self._endings)

    def _without_an_own_error(self) -> Error | None:
        ending = best(self._endings, (_is_a_schedulers, _is_specific))
        if ending and not self._ended_it(ending):
            ending = None
        if self._death_speaks_for_itself():
            return ending
        victim = self._victim
        if ending and (not victim or precedes(victim.at, ending.at) is False):
            return ending
        return next((error for error in self.own if error.is_hint and self._fits_as_a_hint(error)), victim)

    def _death_speaks_for_itself(self) -> bool:
        if is_silent(self.number):
            return True
        return bool(self.death and self.incidents.launch.ranks) and self.number != signal.SIGABRT

    def _fits_as_a_hint(self, hint: Error) -> bool:
        if hint.is_a_guess:
            return not self._knows_better_than_a_guess
        if self._victim:
            return hint.cause in ("gpu_hardware", "host_oom")
        return not hint.is_vague and self.number != signal.SIGABRT

    def _ended_it(self, ending: Error) -> bool:
        """It did not if a rank had failed before."""
        death = self.death
        if death and self.incidents.launch.ranks and -(death.status or 0) not in _FROM_OUTSIDE:
            return (self.incidents.host.time_of(ending.at) or math.inf) <= death.end + thresholds.LINE_SEEN_LATE
        if ending.relayed and self.report and ending.rank == self.report.rank:  # it stands in the launcher's report
            return True
        first = min(self._endings, key=lambda error: error.at.offset)
        return all(precedes(first.at, crash) for crash in self._crash_lines())

    def _crash_lines(self) -> list[Location]:
        lines = [error.at for error in self._errors if signal_named(error) and not error.is_hint]
        reports = self.incidents.reports
        if reports and reports[0].status != -signal.SIGTERM:
            lines.append(reports[0].at)
        return lines

    def _failed_before(self, own: Error | None, kill: Error) -> bool:
        reports = self.incidents.reports
        if own is None:
            has_crashed = bool(reports) and reports[0].status not in (-signal.SIGTERM, 1)
            return has_crashed and bool(precedes(reports[0].at, kill.at))
        is_a_ranks_known_error = own.rank is not None and own.signature is not None and not own.is_vague
        was_fatal = own.ended_its_process or own.cause == "host_oom" or bool(reports) or is_a_ranks_known_error
        return was_fatal and own.cause not in FOLLOW_ONS and precedes(own.at, kill.at) is not False

    def _is_before_the_end(self, error: Error) -> bool:
        if self.death:
            return (self.incidents.host.time_of(error.at) or math.inf) <= self.death.end
        return not self._first_report or precedes(error.at, self._first_report) is not False

    def _is_before_the_wrappers(self, error: Error) -> bool:
        """After the launcher's report come the wrapper's errors."""
        report = self._first_report
        if not report or precedes(error.at, report) is not False:
            return True
        has_a_rank = error.rank is not None or error.local_rank is not None
        return has_a_rank or error.at.host != report.host or not error.began

    def _may_have_been_fatal(self, error: Error) -> bool:
        time = self.incidents.host.time_of(error.at)
        if self.death and time and not error.uncaught and self.death.end - time > thresholds.OLD_ERROR:
            return False
        return not (_was_caught(error) and self._some_rank_raised)

    def _was_not_printed_in_passing(self, error: Error) -> bool:
        return error.at not in self._printed_in_passing

    def _is_known_or_in_the_launchers_log(self, error: Error) -> bool:
        report = self._first_report
        return bool(error.signature) or error.rank is not None or not report or error.at.file == report.file

    def _is_no_later_entry_of_the_report(self, error: Error) -> bool:
        """A launcher's table lists the first failure last."""
        return not (error.relayed and self.report and error.rank != self.report.rank)


def _is_own(error: Error) -> bool:
    return error.role == "cause" and not signal_named(error) and error.cause not in _ENDINGS


def _shows_a_failure(error: Error) -> bool:
    return not error.is_hint


def _is_no_guess(error: Error) -> bool:
    return not error.is_a_guess


def _is_whole(error: Error) -> bool:
    """A traceback can be cut off before its message."""
    return bool(error.exception or error.signature)


def _cannot_be_a_victims(error: Error) -> bool:
    return error.cause not in FOLLOW_ONS or not (error.exception or error.is_vague)


def _was_caught(error: Error) -> bool:
    return bool(error.frames) and not error.ended_its_process


def _is_known_or_was_not_caught(error: Error) -> bool:
    return bool(error.signature) or not _was_caught(error)


def _is_no_bare_warning_of_nccls(error: Error) -> bool:
    """NCCL goes on after some of its CUDA calls have failed, and raises after the others."""
    return not (error.is_vague and error.cause == "cuda_kernel_error" and "NCCL WARN" in error.at.text)


def _is_specific(error: Error) -> bool:
    return not error.is_vague


def _is_a_schedulers(error: Error) -> bool:
    return error.cause == "scheduler_kill"
