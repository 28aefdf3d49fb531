"""An Ending is how one launch failed: the signs that were chosen, their time, and the readings at that time."""

import re
import signal as signals
from datetime import datetime
from functools import cached_property

from dstui.common.clues import YEARLESS, Error, Frame, Killing, Location, WorkerFailed
from dstui.common.frozen import frozen
from dstui.diagnose import thresholds
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.incidents.incident import Incident
from dstui.diagnose.launches.clients import client_of
from dstui.diagnose.launches.errors import precedes
from dstui.diagnose.launches.launch import Launch
from dstui.job.clients import Client
from dstui.logs.phases import TRAINING
from dstui.logs.progress import may_be_preparation, phase_before, step_before
from dstui.records.events import Disk, KernelLine, OomKill, Placed, Sample, StopAsked, Usage
from dstui.records.recording import Process

_LOGS_ASKED_FOR_THE_PHASE = 8
_QUESTION = re.compile(r"[\[(]y(?:es)?/no?[^\])]{0,20}[\])][?: ]*$|a terminal is required|not a tty", re.IGNORECASE)
_PRINTED_SIGNALS = {"KeyboardInterrupt": "SIGINT", "Terminated": "SIGTERM", "Hangup": "SIGHUP"}


@frozen
class OomSigns:
    """This is what the kernel says about a SIGKILL."""

    lines: tuple[KernelLine, ...] = ()  # that name the process
    kills: tuple[OomKill, ...] = ()  # at that time
    counters: tuple[str, ...] = ()  # the scopes whose counters could have shown a kill

    @property
    def prove_it(self) -> bool:
        return bool(self.lines) or any(kill.scope == "cgroup" for kill in self.kills)

    @property
    def rule_it_out(self) -> bool:
        return bool(self.counters) and not self.prove_it and ("cgroup" in self.counters or not self.kills)


@frozen
class Ending:
    """With an `error`, that explains it. Otherwise there is only a signal or an exit status."""

    host: HostEvidence
    launch: Launch
    errors: tuple[Error, ...]  # all that stand, with those of the job's other hosts
    error: Error | None = None
    status: int | None = None
    signal: int | None = None
    death: Process | None = None
    report: WorkerFailed | None = None
    stop: StopAsked | None = None
    step_elsewhere: int | None = None  # often only one host prints it

    @property
    def incident(self) -> Incident | None:
        return self.stop or self.error or self.death or self.report

    @property
    def victims(self) -> list[Error]:
        return [error for error in self.errors if error.role == "symptom"]

    @property
    def only_victims(self) -> bool:
        return self.error is not None and self.error.role != "cause"

    @property
    def stopped_on_request(self) -> bool:
        return self.stop is not None and not self.stop.forwarded

    @cached_property
    def own_frame(self) -> Frame | None:
        """It is the error's innermost frame that is not a library's."""
        frames = self.error.frames if self.error else ()
        return next((frame for frame in reversed(frames) if not frame.in_library), None)

    @cached_property
    def time(self) -> float | None:
        """It is the recorded moment. An exception's traceback comes seconds before its process exits."""
        if self.stop:
            return self.stop.time
        printed = self.host.time_of(self.error.began or self.error.at) if self.error else None
        died = self.death.exit.time if self.death and self.death.exit else None
        reported = self.host.time_of(self.report.at) if self.report else None
        return min((time for time in (printed, died, reported) if time is not None), default=None)

    @cached_property
    def moment(self) -> datetime | None:
        if self.host.recording and self.time is not None:
            return self.host.recording.moment(self.time)
        stamps = [(self.error.began or self.error.at).stamp, self.error.at.stamp] if self.error else []
        stamps += [line.at.stamp for line in self._launchers_first_lines]
        if self.report:
            stamps.append(self.report.time)
        for stamp in stamps:
            if dated := self.dated(stamp):
                return dated
        return None

    @cached_property
    def step(self) -> int | None:
        step = self._step_in_the_logs()
        shown = [log.progress for log in self.launch.logs]
        if not self.launch.trained and any(one.step == step and may_be_preparation(one, shown) for one in shown):
            return None
        return step

    def _step_in_the_logs(self) -> int | None:
        if (step := self._step_at_a_silent_death()) is not None:
            return step
        noticed = self._launchers_first_lines
        steps = [self.error.at.step] if self.error else []
        steps += [line.at.step for line in noticed]
        if not noticed or len(self.launch.logs) > 1:
            steps += [log.progress.step for log in self.launch.logs]
        return next((step for step in steps if step is not None), self.step_elsewhere)

    @cached_property
    def phase(self) -> str | None:
        """It is what the log last announced before the failure."""
        ends = {line.at.file: line.at.offset for line in reversed(self._launchers_first_lines)}
        if self.error:
            start = self.error.began or self.error.at
            ends[start.file] = start.offset
        for log in sorted(self.launch.logs, key=lambda log: log.name not in ends)[:_LOGS_ASKED_FOR_THE_PHASE]:
            if phase := phase_before(log, ends.get(log.name, log.size)):
                return phase
        return TRAINING if self.step else None

    @cached_property
    def client(self) -> Client | None:
        """Behind one, the recorder's gauges and counters say nothing about the job."""
        recording = self.host.recording
        if not recording or (self.death and (self.death.status or 0) < 0):  # a client relays a signal as a status
            return None
        return client_of(self.launch, recording, self.time or recording.last_time)

    @cached_property
    def lead_up(self) -> tuple[Sample, ...]:
        """These are the samples up to the moment."""
        if not self.host.recording or self.time is None or self.client:
            return ()
        return tuple(self.host.recording.samples_before(self.time))

    @property
    def last_sample(self) -> Sample:
        return self.lead_up[-1] if self.lead_up else Sample(0)

    @property
    def placed(self) -> Placed | None:
        return self.host.recording.placed if self.host.recording and not self.client else None

    @property
    def full_disks(self) -> list[Disk]:
        return [disk for disk in self.last_sample.disks if disk.free < thresholds.DISK_FULL]

    @property
    def was_found_later(self) -> bool:
        """Nothing was recorded at the time of the death."""
        recording, death = self.host.recording, self.death
        return bool(recording and death and death.exit and recording.follows_a_gap(death.exit))

    @cached_property
    def oom_signs(self) -> OomSigns:
        recording, death = self.host.recording, self.death
        if self.signal != signals.SIGKILL or not recording or not death or not death.exit:
            return OomSigns()
        earliest = death.exit.time - thresholds.SLOW_DEATH
        latest = death.exit.time + thresholds.OOM_COUNTED_LATE
        kills = tuple(kill for kill in recording.oom_kills if earliest <= kill.time <= latest)
        if self.client:
            is_here = self.client.runs_it_here
            return OomSigns(kills=tuple(kill for kill in kills if is_here and kill.scope == "machine"))
        names_it = re.compile(rf"Kill(?:ed)? process {death.pid}\b").search
        return OomSigns(
            tuple(line for line in recording.kernel_lines if earliest <= line.time <= latest and names_it(line.text)),
            kills,
            # A counter that was first read after the death cannot have moved.
            () if self.was_found_later else death.exit.oom_counters,
        )

    @property
    def may_be_a_stopped_container(self) -> bool:
        """Only the client's status 137 is known. A launcher that reports its rank's kill was not stopped with it."""
        if not self.client or not self.client.stops_with_sigkill or self.signal != signals.SIGKILL:
            return False
        return not (self.error or self.launch.reports or self.oom_signs.kills)

    @cached_property
    def last_lines(self) -> list[Location]:
        """A launcher's report would be the last line, and says nothing new."""
        if self.launch.reports:
            return []
        return [log.last_line for log in self.launch.logs if log.last_line]

    @cached_property
    def question(self) -> Location | None:
        """It is a log's last line, if that reads like a prompt."""
        for log in self.launch.logs:
            if (line := log.last_line) not in self.last_lines or not line:
                continue
            if _QUESTION.search(line.text) or (log.unterminated and line.text.endswith(("?", ":", ">"))):
                return line
        return None

    @property
    def outside_signal(self) -> int | None:
        """It is the signal that ended the job from outside, or None where the log leaves SIGINT and SIGTERM open."""
        if self.stop:
            return self.stop.signal
        received = self.error.fields.get("received", "") if self.error else ""
        if self.error and not received:
            return None
        if received.isdigit():
            return int(received)
        named = signals.Signals.__members__.get(_PRINTED_SIGNALS.get(received, received))
        return named or self.signal or signals.SIGTERM

    def reading(self, gauge: str) -> Usage | None:
        """It has the gauge's peak of the last seconds before the moment."""
        # The ranks of `dstui -- docker run ...` or ssh are no descendants of the command, and were not measured.
        if self.time is None or self.client or (self.launch.reports and not self.launch.ranks):
            return None
        known = self._readings(gauge, self.time)
        same_limit = (usage for usage in known if usage.total == known[-1].total)
        return max(same_limit, key=lambda usage: usage.peak, default=None)

    def dated(self, stamp: datetime | None) -> datetime | None:
        """torch prints no year, so it comes from another line of the same launch."""
        if not stamp or stamp.year != YEARLESS:
            return stamp
        if not self.launch.stamps:
            return None
        known = self.launch.stamps[-1]
        year = known.year - 1 if stamp.month - known.month > 6 else known.year
        return None if (stamp.month, stamp.day) == (2, 29) and year % 4 else stamp.replace(year=year)

    def _readings(self, gauge: str, time: float) -> list[Usage]:
        readings = [sample.usage(gauge) for sample in self.lead_up if sample.time > time - thresholds.READING_BEFORE]
        if self.death and self.death.exit and self.death.exit.time < time + thresholds.READING_AFTER:
            readings.append(self.death.exit.usage(gauge))
        return [usage for usage in readings if usage]

    def _step_at_a_silent_death(self) -> int | None:
        """The other ranks can go on for some steps after it."""
        if not self.time or self.error:
            return None
        for log in self.launch.logs:
            if recorded := self.host.recorded_log(log.name):
                step = step_before(log, recorded.size_at(self.time + thresholds.STEP_SEEN_LATE))
                if step is not None:
                    return step
        return None

    @cached_property
    def _launchers_first_lines(self) -> list[Killing | WorkerFailed]:
        lines = [clue for clue in self.launch.clues if isinstance(clue, Killing | WorkerFailed)]
        after_it = [line for line in lines if not self.error or precedes(self.error.at, line.at) is not False]
        return (after_it or lines)[:2]
