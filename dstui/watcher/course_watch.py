"""This module checks that a resumed attempt goes on from its checkpoint. It ends one that provably starts over."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from dstui.common.errors import InputError, reason
from dstui.control.everywhere import stop_everywhere
from dstui.control.resuming import spares
from dstui.control.resuming.bearings import course_of, logged_progress
from dstui.control.resuming.nodes import steps_in
from dstui.control.stop import GRACE
from dstui.probes import clock
from dstui.probes.disks import disks_of
from dstui.records.events import Event
from dstui.records.watch import Course, CourseFound, Follows, Spare, SpareLeft
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session

_OTHER_HOSTS_PAUSE = 3.0  # seconds


class CourseWatch:
    def __init__(
        self,
        session: Session,
        attempt: Attempt,
        write: Callable[[Event], None],
        found_elsewhere: Callable[[], CourseFound | None],
    ) -> None:
        self._session = session
        self._attempt = attempt
        self._write = write
        self._follows = session.watch.follows or Follows(0, ())
        self._found = session.watch.course
        self._advances = 0
        self._found_elsewhere = found_elsewhere
        self._others_due = 0.0

    @property
    def is_undecided(self) -> bool:
        return self._follows.bearings is not None and not self._found

    def look(self) -> None:
        self._look_at_the_log()
        if self.is_undecided and time.monotonic() >= self._others_due:
            self._others_due = time.monotonic() + _OTHER_HOSTS_PAUSE
            if found := self._found_elsewhere():
                self._note(found.course, found.why)

    def _look_at_the_log(self) -> None:
        advances = sum(reader.tracker.advances for reader in self._session.readers)
        if self._found or not self._follows.bearings or advances == self._advances:
            return
        self._advances = advances
        finding = course_of(logged_progress(self._session), self._follows.step, self._follows.bearings)
        if not finding:
            return
        self._note(finding.course, finding.why)
        if finding.course != "started over":
            return
        # There is no grace, because a SIGTERM makes some frameworks save. srun needs one, and kills its tasks at once.
        recording = self._session.recording
        with suppress(InputError):
            stop_everywhere(self._attempt, GRACE if recording and steps_in(recording) else None, cancels=False)

    def _note(self, course: Course, why: str) -> None:
        self._found = CourseFound(clock.now(), course, why)
        self._write(self._found)
        if course == "started over":
            return
        # Links would keep the room that the job's rotation means to free.
        for spare in self._spares():
            if spare.original != self._follows.checkpoint:
                spares.release(spare)

    def look_at_the_last_spare(self) -> None:
        """It goes with a newer checkpoint. If the attempt may have started over, it stays while there is room."""
        if not self._found or self._found.course == "started over" or not (kept := self._spares()):
            return
        newest = self._session.checkpoints().last_usable
        if not newest or newest.written < self._follows.time:
            return
        is_short = any(disk.free < 2 * newest.size for disk in disks_of([kept[0].path]))
        if self._found.course == "went on" or is_short:
            spares.release(kept[0])

    def finish(self, has_succeeded: bool) -> None:
        """It is called when the attempt's processes have ended."""
        self._others_due = 0
        self.look()
        self.look_at_the_last_spare()
        course = self._found.course if self._found else None
        for spare in self._spares():
            if not spares.is_changed(spare) or (has_succeeded and course != "started over"):
                spares.release(spare)
            elif course == "started over" or not os.path.lexists(spare.original):
                self._put_back(spare)
            elif spare.original == self._follows.checkpoint and spares.is_usable(spare):
                self._write(SpareLeft(clock.now(), spare.original, spare.path, "the job has written over it"))
            else:
                spares.release(spare)

    def _spares(self) -> list[Spare]:
        return [spare for spare in self._follows.spares if os.path.lexists(spare.path)]

    def _put_back(self, spare: Spare) -> None:
        if not spares.is_usable(spare):
            self._write(SpareLeft(clock.now(), spare.original, None, "the job has written over it"))
            spares.release(spare)
            return
        try:
            spares.put_back(spare)
        except OSError as error:
            self._write(SpareLeft(clock.now(), spare.original, spare.path, f"it cannot be put back ({reason(error)})"))
