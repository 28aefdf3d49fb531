"""Choose the error that explains a failure. Kind counts before time: victims often print first, and exit first."""

import math
import signal
from functools import cached_property

from dstui.common.clues import Error, WorkerFailed
from dstui.common.frozen import frozen
from dstui.diagnose.endings import FATAL, signal_named
from dstui.diagnose.errors import cause_of, ended_its_process, is_hint, is_vague, precedes, role_of
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.launch import Launch
from dstui.records.recording import Process

# These also befall the ranks whose peer has died of something else.
FOLLOW_ONS = ("network_error", "rendezvous_failed")
_ENDINGS = ("terminated", "scheduler_kill")
_FROM_OUTSIDE = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_FITS: dict[int, tuple[str, ...]] = {
    signal.SIGBUS: ("shm_exhausted", "disk_full"),
    signal.SIGKILL: ("host_oom",),
    signal.SIGSEGV: ("gpu_hardware", "resource_limit", "cuda_kernel_error"),
}
_LONG_BEFORE = 120  # seconds


@frozen
class Ranking:
    errors: list[Error]
    launch: Launch
    state: HostEvidence
    death: Process | None
    report: WorkerFailed | None

    def choose(self, number: int | None) -> Error | None:
        """None when the signal or the exit status itself is the best evidence."""
        is_silent = number in FATAL and number != signal.SIGABRT
        own = self._behind_signal(number or 0) if is_silent else self._best_own(number)
        if self.scheduler and not self._came_before(own, self.scheduler):
            timeouts = (error for error in self._waited if precedes(error.at, self.scheduler.at))
            return next(timeouts, self.scheduler)
        if own:
            return own
        ending = self._ending
        if is_silent or (self.death and self.launch.ranks and number != signal.SIGABRT):
            return ending if ending and self._ended_it(ending) else None
        victim = self._victim(number)
        if ending and not (victim and precedes(victim.at, ending.at) is not False) and self._ended_it(ending):
            return ending
        hints = [error for error in self.own if is_hint(error) and self._fits_as_hint(error, victim, number)]
        return next(iter(hints), victim)

    @cached_property
    def own(self) -> list[Error]:
        """The ranks' own errors, best first."""
        errors = [error for error in self.errors if role_of(error) == "cause" and not signal_named(error)]
        return sorted((e for e in errors if cause_of(e) not in _ENDINGS and self._is_in_time(e)), key=self._doubt)

    @cached_property
    def scheduler(self) -> Error | None:
        """A kill for which the scheduler gives its reason."""
        return next((e for e in self.errors if cause_of(e) == "scheduler_kill" and not is_vague(e)), None)

    @cached_property
    def _ending(self) -> Error | None:
        """A signal from outside, or a bare cancellation. Either also follows real crashes."""
        found = [error for error in self.errors if cause_of(error) in _ENDINGS]
        return min(found, key=lambda error: (cause_of(error) != "scheduler_kill", is_vague(error)), default=None)

    @cached_property
    def _waited(self) -> list[Error]:
        found = [error for error in self.errors if role_of(error) == "symptom" and cause_of(error) != "peer_lost"]
        return sorted(found, key=is_vague)

    def _best_own(self, number: int | None) -> Error | None:
        firm = [error for error in self.own if not is_hint(error)]
        if number in _FROM_OUTSIDE:
            firm = [error for error in firm if error.signature or ended_its_process(error)]
        signalled = [error for error in self.errors if cause_of(error) in _ENDINGS]
        if signalled:  # what a rank raises while it is being ended is no cause, unlike a memory limit's report
            firm = [e for e in firm if cause_of(e) == "host_oom" or precedes(e.at, signalled[0].at) is not False]
        if not firm:
            return None
        best = firm[0]
        if not best.exception and not best.signature and self._victim(number):
            return None  # a cut traceback is as likely another victim's
        if cause_of(best) in FOLLOW_ONS and (victim := self._victim(number)) and self._follows(best, victim):
            return None
        return self._sharpened(best)

    def _follows(self, error: Error, victim: Error) -> bool:
        return is_vague(error) and not is_vague(victim)

    def _sharpened(self, best: Error) -> Error:
        """Another line may say what a vague error leaves open."""
        hardware = next((error for error in self.own if cause_of(error) == "gpu_hardware"), None)
        if hardware and cause_of(best) in ("cuda_kernel_error", "gpu_unavailable", "network_error"):
            return hardware
        if not is_vague(best) and (best.exception or best.signature):
            return best
        specific = [error for error in self.own if error.signature and not is_vague(error) and error is not best]
        open_ended = not best.signature or best.signature.confidence == "possible"
        fitting = (e for e in specific if cause_of(e) == cause_of(best) or (open_ended and not self._doubt(e)[0]))
        found = next(fitting, best)
        return found if found.exception or open_ended else best

    def _behind_signal(self, number: int) -> Error | None:
        """These signals print nothing, so an earlier error is the cause only if it is shown to be fatal, or fits."""
        fatal = [error for error in self.own if error.uncaught and (error.exception or error.signature)]
        fatal = [e for e in fatal if cause_of(e) not in FOLLOW_ONS and self._before_the_end(e)]
        fitting = [error for error in self.own if cause_of(error) in _FITS.get(number, ())]
        return next(iter(fatal + fitting), None)

    def _victim(self, number: int | None) -> Error | None:
        lost = [error for error in self.errors if cause_of(error) == "peer_lost"]
        if number == signal.SIGABRT:
            rank = self.death.seen.rank if self.death else self.report.rank if self.report else None
            lost = [error for error in lost if not self.death and (rank is None or error.rank in (None, rank))]
        elif number in FATAL:
            return None
        return next(iter(self._waited + lost), None)

    def _fits_as_hint(self, hint: Error, victim: Error | None, number: int | None) -> bool:
        if victim:
            return cause_of(hint) in ("gpu_hardware", "host_oom")
        return not is_vague(hint) and number != signal.SIGABRT

    def _ended_it(self, ending: Error) -> bool:
        """Not if a rank had failed before."""
        first = min((e.at for e in self.errors if cause_of(e) in _ENDINGS), key=lambda at: at.offset)
        crashes = [error.at for error in self.errors if signal_named(error) and not is_hint(error)]
        reported = [line.at for line in self.launch.reports[:1] if line.status != -signal.SIGTERM]
        if self.death and self.death.exit and self.launch.ranks and self.death.status not in (-1, -2, -15):
            return (self.state.time_of(ending.at) or math.inf) <= self.death.exit.time + 0.5
        return all(precedes(first, at) for at in crashes + reported)

    def _came_before(self, error: Error | None, kill: Error) -> bool:
        if error is None:
            ends = [line.at for line in self.launch.reports[:1] if line.status not in (-signal.SIGTERM, 1)]
            return any(precedes(at, kill.at) for at in ends)
        order = precedes(error.at, kill.at)
        is_fatal = ended_its_process(error) or cause_of(error) == "host_oom" or bool(self.launch.reports)
        return cause_of(error) not in FOLLOW_ONS and is_fatal and order is not False

    def _before_the_end(self, error: Error) -> bool:
        if self.death and self.death.exit:
            return (self.state.time_of(error.at) or math.inf) <= self.death.exit.time
        return not self.report or precedes(error.at, self.launch.reports[0].at) is not False

    def _is_in_time(self, error: Error) -> bool:
        """After the launcher's report come the wrapper's errors."""
        first = self.launch.reports[0].at if self.launch.reports else None
        if not first or precedes(error.at, first) is not False:
            return True
        return error.rank is not None or error.local_rank is not None or error.at.host != first.host or not error.began

    @cached_property
    def _some_rank_raised(self) -> bool:
        return any(error.uncaught and error.exception and role_of(error) == "cause" for error in self.errors)

    def _doubt(self, error: Error) -> tuple[bool, ...]:
        """The first entry says that the job has probably outlived it."""
        first = self.launch.reports[0].at if self.launch.reports else None
        elsewhere = error.rank is None and first is not None and error.at.file != first.file
        time, death = self.state.time_of(error.at), self.death.exit if self.death else None
        old = bool(death and time and death.time - time > _LONG_BEFORE and not error.uncaught)
        printed = bool(error.frames) and not ended_its_process(error)
        return (
            old or (printed and self._some_rank_raised),
            is_hint(error),
            not (error.exception or error.signature),
            cause_of(error) in FOLLOW_ONS and (bool(error.exception) or is_vague(error)),
            printed and not error.signature,
            elsewhere and not error.signature,
        )
