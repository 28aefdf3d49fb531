"""This module warns of what a container's memory limit does in silence: throttling, and the last attempt's kill."""

import re
from contextlib import suppress
from dataclasses import replace

from dstui.common import words
from dstui.diagnose import thresholds
from dstui.diagnose.describe.diagnosis import describe
from dstui.diagnose.evidence import Evidence
from dstui.diagnose.incidents.incident import KilledWhole
from dstui.diagnose.pipeline import decide
from dstui.job.launchers.placement import without_placement
from dstui.records.recording import Recording
from dstui.rundir import run_directory
from dstui.rundir.event_file import read_start, read_unless_ended
from dstui.rundir.liveness import is_local, liveness, quiet_for
from dstui.rundir.run_directory import Attempt
from dstui.session.host_session import HostSession
from dstui.watcher.warning_board import WarningBoard

KILLED_BEFORE, THROTTLED = "killed_before", "memory_high"
_POD_NAME = re.compile(r"^(.+-)[b-df-hj-np-tv-z24-9]{5}")  # Kubernetes draws the suffix from these
_SAMPLES_ABOVE = 3  # in a row; the kernel lets a short peak pass


class ContainerWatch:
    def __init__(self, board: WarningBoard, attempt: Attempt, recording: Recording) -> None:
        self._board = board
        self._recording = recording
        self._earlier: HostSession | None = None
        with suppress(OSError):
            earlier = None if KILLED_BEFORE in board.standing else _attempt_before(attempt, recording)
            if earlier and _was_cut_off_in_a_cgroup(earlier):
                self._earlier = HostSession(attempt=earlier)

    def look(self) -> None:
        self._look_for_throttling()
        if self._earlier and self._has_settled(self._earlier):
            self._earlier = None

    def _look_for_throttling(self) -> None:
        placed = self._recording.placed
        usages = [sample.memory for sample in self._recording.samples[-_SAMPLES_ABOVE:] if sample.memory]
        if not placed or not placed.soft_limit or len(usages) < _SAMPLES_ABOVE:
            return
        if all(usage.used >= usage.total for usage in usages):
            self._board.warn(
                THROTTLED,
                "The kernel slows the job down, because its memory is above memory.high.",
                f"It is at {words.share(usages[-1].used, usages[-1].total)}, in the cgroup {placed.cgroup}.",
                "Raise that limit (MemoryHigh under systemd, the memory request of a pod), or use less memory.",
            )
        elif all(usage.used < thresholds.MEMORY_AT_THE_LIMIT * usage.total for usage in usages):
            self._board.clear(THROTTLED)

    def _has_settled(self, earlier: HostSession) -> bool:
        """It warns if that attempt was killed whole, and returns False while that cannot be told yet."""
        earlier.poll(seconds=1)
        recording = earlier.recording
        if not recording or recording.last_time > self._recording.started.time:  # then it runs beside this one
            return True
        if is_local(recording) and liveness(recording).job:
            return True
        if any(reader.unread for reader in earlier.readers):
            return False
        if not is_local(recording) and quiet_for(recording) < thresholds.SILENT_AFTER_A_FAILURE:
            return False
        evidence = Evidence((replace(earlier.evidence(), alive=False),))
        verdict = decide(evidence)
        if verdict.failure and isinstance(verdict.failure.incident, KilledWhole):
            diagnosis = describe(verdict, evidence)
            more, confirm = diagnosis.fixes[:2]
            text = f"The attempt before this one did not finish. {diagnosis.summary}"
            advice = f"{more.title}, or this one may end the same way. {confirm.title}:"
            self._board.warn(KILLED_BEFORE, text, diagnosis.evidence[0].note, advice, command=confirm.command)
        return True


def _was_cut_off_in_a_cgroup(attempt: Attempt) -> bool:
    """This spares the reading of other attempts' logs."""
    recording = read_unless_ended(attempt.events)
    return bool(recording and recording.placed and (recording.placed.cgroup or recording.placed.oom_group))


def _attempt_before(attempt: Attempt, recording: Recording) -> Attempt | None:
    """It is the same command's last one: in this container, or in a pod that this one replaces."""
    candidates = [attempt.sibling(attempt.number - 1)]
    if attempt.number == 1 and (name := _POD_NAME.fullmatch(attempt.host)):
        pods = [host for host in run_directory.host_folders(attempt.run) if host.name.startswith(name[1])]
        candidates = [one for pod in pods for one in run_directory.attempts_in(pod)[-1:]]
    command, began = without_placement(recording.started.command or ()), {}
    for candidate in candidates:
        earlier = read_start(candidate.events)
        if earlier and command and without_placement(earlier.started.command or ()) == command:
            began[candidate] = earlier.started.time
    before = [candidate for candidate in began if began[candidate] < recording.started.time]
    return max(before, key=began.__getitem__, default=None)
