"""A failed launch as the cause functions see it: who, when, and the readings at that moment."""

from bisect import bisect_right
from datetime import datetime
from functools import cached_property
from itertools import accumulate

from dstui.common import words
from dstui.common.clues import YEARLESS, Error, Frame, Killing, Location, WorkerFailed
from dstui.common.frozen import frozen
from dstui.diagnose.blame import Blame, assign_blame
from dstui.diagnose.errors import precedes
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.fault import Fault
from dstui.diagnose.launch import Launch
from dstui.diagnose.understanding import job_of
from dstui.job.command import JobCommand
from dstui.job.config import JobConfig
from dstui.logs.phases import TRAINING
from dstui.logs.progress import phase_before, step_before
from dstui.records.diagnosis import EvidenceLine
from dstui.records.events import Placed, Sample, Usage

_QUOTE = 400


@frozen
class Case:
    state: HostEvidence
    launch: Launch
    fault: Fault

    @cached_property
    def blame(self) -> Blame:
        return assign_blame(self.launch, self.fault)

    @cached_property
    def job(self) -> JobConfig:
        return job_of(self.launch, self.state)

    @property
    def command(self) -> JobCommand | None:
        return self.job.command

    @cached_property
    def phase(self) -> str | None:
        """What the log last announced before the failure."""
        error = self.fault.error
        ends = {
            at.file: at.offset
            for at in [*(clue.at for clue in reversed(self._noticed)), *([error.began or error.at] if error else [])]
        }
        logs = sorted(self.launch.logs, key=lambda log: log.name not in ends)[:8]
        found = (phase_before(log, ends.get(log.name, log.size)) for log in logs)
        return next(filter(None, found), TRAINING if self.step else None)

    @property
    def placed(self) -> Placed | None:
        return self.state.recording.placed if self.state.recording else None

    @cached_property
    def time(self) -> float | None:
        """The recorded moment. An exception's traceback comes seconds before its process exits."""
        fault = self.fault
        if fault.stop:
            return fault.stop.time
        printed = self.state.time_of(fault.error.began or fault.error.at) if fault.error else None
        died = fault.death.exit.time if fault.death and fault.death.exit else None
        reported = self.state.time_of(fault.report.at) if fault.report else None
        return min((time for time in (printed, died, reported) if time is not None), default=None)

    @cached_property
    def moment(self) -> datetime | None:
        if self.state.recording and self.time is not None:
            return self.state.recording.moment(self.time)
        error = self.fault.error
        own = [(error.began or error.at).stamp, error.at.stamp] if error else []
        noticed = [clue.at.stamp for clue in self._noticed]
        dated = self.fault.report.time if self.fault.report else None
        return next(filter(None, map(self.dated, [*own, *noticed, dated])), None)

    @cached_property
    def step(self) -> int | None:
        for log in self.launch.logs if self.time and not self.fault.error else ():
            # The other ranks can go on for some steps after a silent death.
            recorded = self.state.recorded_log(log.name)
            if recorded and (step := step_before(log, recorded.size_at((self.time or 0) + 0.1))) is not None:
                return step
        first = [self.fault.error.at] if self.fault.error else []
        steps = [at.step for at in [*first, *(clue.at for clue in self._noticed)]]
        latest = (
            [log.progress.step for log in self.launch.logs] if not self._noticed or len(self.launch.logs) > 1 else []
        )
        return next((step for step in [*steps, *latest] if step is not None), self.state.step_elsewhere)

    @property
    def who(self) -> str:
        if self.blame.ranks:
            return words.ranks(self.blame.ranks)
        return "a rank" if self.launch.ranks or self.launch.reports else "the job"

    @property
    def when(self) -> str:
        """Such as " at 08:14:07, step 140"."""
        parts = [f"{self.moment:%H:%M:%S}" if self.moment else "", "" if self.step is None else f"step {self.step}"]
        return f" at {', '.join(filter(None, parts))}" if any(parts) else ""

    @cached_property
    def lead_up(self) -> tuple[Sample, ...]:
        """The samples up to the moment."""
        if not self.state.recording or self.time is None:
            return ()
        return tuple(self.state.recording.samples_before(self.time))

    def reading(self, gauge: str) -> Usage | None:
        """ "shm" or "memory", with the peak of the last seconds before the moment."""
        if self.time is None or not self._measured_the_job:
            return None
        death = self.fault.death.exit if self.fault.death else None
        readings = [getattr(sample, gauge) for sample in self.lead_up if sample.time > self.time - 6]
        readings += [getattr(death, gauge)] if death and death.time < self.time + 10 else []
        known: list[Usage] = [usage for usage in readings if usage]
        return max((usage for usage in known if usage.total == known[-1].total), key=lambda u: u.peak, default=None)

    @cached_property
    def own_frame(self) -> Frame | None:
        """The innermost frame that is not a library's."""
        frames = self.fault.error.frames if self.fault.error else ()
        return next((frame for frame in reversed(frames) if not frame.in_library), None)

    def quote(self, note: str, at: Location, around: str = "", from_there: bool = False) -> EvidenceLine:
        """`around` is the part that must be in the quote."""
        line, text = at.line, at.text
        log = next((log for log in self.state.logs if log.name == at.file), None)
        if log and (parts := log.wrapped.get(line)):
            position = "".join(parts).find(around)
            index = bisect_right(list(accumulate(map(len, parts))), position + len(around) // 2) if position > 0 else 0
            line, text = line + index, parts[index].strip()
        start = max(0, text.find(around)) if from_there or len(text) > _QUOTE else 0
        time = self.state.time_of(at)
        moment = self.state.recording.moment(time) if self.state.recording and time else self.dated(at.stamp)
        offset = sum(len(part) + 1 for part in log.tail.split(b"\n")[: line - 1]) if log and log.wrapped else at.offset
        return EvidenceLine(
            note, at.file, None if log and log.is_preview else line, text[start : start + _QUOTE], moment, offset
        )

    def quote_error(self, error: Error, note: str = "") -> EvidenceLine:
        text, start = error.at.text, error.exception or ""
        literal = next((one for one in error.signature.literal if one in text), start) if error.signature else start
        near = start and 0 <= text.find(literal) - text.find(start) < _QUOTE // 2 and start in text
        means = error.signature.means if error.signature else "The exception."
        return self.quote(note or means or "A signature of your own.", error.at, start if near else literal)

    def measured(self, note: str, time: float | None = None) -> EvidenceLine:
        recording = self.state.recording
        return EvidenceLine(note, time=recording.moment(time) if recording and time else self.moment)

    def dated(self, stamp: datetime | None) -> datetime | None:
        """torch prints no year, so it comes from another line of the same launch."""
        if not stamp or stamp.year != YEARLESS:
            return stamp
        for known in self.launch.stamps[-1:]:
            year = known.year - (stamp.month - known.month > 6)
            return None if (stamp.month, stamp.day) == (2, 29) and year % 4 else stamp.replace(year=year)
        return None

    @property
    def _measured_the_job(self) -> bool:
        """Not so for `dstui -- docker run ...` or ssh, whose ranks are no descendants of the command."""
        return bool(self.launch.ranks) or not self.launch.reports

    @cached_property
    def _noticed(self) -> list[Killing | WorkerFailed]:
        """The launcher's first lines about the failure."""
        lines = [clue for clue in self.launch.clues if isinstance(clue, Killing | WorkerFailed)]
        error = self.fault.error
        return [line for line in lines if not error or precedes(error.at, line.at) is not False][:2] or lines[:2]
