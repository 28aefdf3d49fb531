"""This module resumes a job that has failed, with nobody there to ask."""

import time
from collections.abc import Callable
from dataclasses import replace

from dstui.common.errors import InputError
from dstui.control.launch import next_start
from dstui.control.resuming import readiness, thresholds
from dstui.control.resuming.plan import Plan, counted, unattended_plan
from dstui.control.resuming.start import discard, prepare, start_resumed
from dstui.control.safe_fixes import marks_of
from dstui.job.launchers import spans_nodes
from dstui.probes import clock
from dstui.records.events import Event
from dstui.records.watch import Pausing, WatchOptions
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session

_LOOK = 0.2  # seconds between two looks for a stop
_ANOTHER_TRY = 2.0  # seconds between two looks at what stands in the way


class Resumer:
    def __init__(
        self, session: Session, options: WatchOptions, write: Callable[[Event], None], meanwhile: Callable[[], None]
    ) -> None:
        """`meanwhile` is called again and again while something stands in the way."""
        self._session = session
        self._options = options
        self._write = write
        self._meanwhile = meanwhile

    def resume(self, environment: dict[str, str], held_stdin: int | None) -> Attempt:
        """It raises InputError with the reason, or OSError, if no attempt has started."""
        session = self._session
        plan = self._plan()
        with next_start(session, environment, held_stdin) as job:
            pause = self._pause()
            self._write(Pausing(clock.now(), clock.now() + pause, plan.fix.title))
            self._wait(pause)
            self._wait_until_ready(plan, clock.now())
            plan = self._plan()  # an old rank may have finished a save, or said more
            follows = prepare(session, plan)
            session.poll()
            if session.watch.cancelled:
                discard(follows)
                raise InputError("it was stopped")
            options = counted(self._options, plan, session, marks_of(plan.safe_fix) if plan.safe_fix else ())
            options = replace(options, resumes=replace(options.resumes, pause=pause))
            return start_resumed(session, plan, follows, job, options)

    def _plan(self) -> Plan:
        session = self._session
        session.poll()
        if (course := session.watch.course) and course.course == "started over":
            raise InputError("it started over instead of going on from the checkpoint")
        plan = unattended_plan(session, self._options)
        job = session.job()
        if session.hosts or job.nodes > 1 or spans_nodes(job.typed or ()):
            raise InputError("it runs on several nodes or as several tasks, and one of them cannot decide that alone")
        if why_not := readiness.why_ranks_may_remain(session):
            raise InputError(why_not)
        return plan

    def _pause(self) -> float:
        recording = self._session.recording
        assert recording
        if recording.last_time - recording.started.time >= thresholds.SETTLED_ATTEMPT:
            return thresholds.FIRST_PAUSE
        return min(thresholds.LONGEST_PAUSE, max(thresholds.FIRST_PAUSE, 2 * self._options.resumes.pause))

    def _wait_until_ready(self, plan: Plan, since: float) -> None:
        told = None
        while obstacle := readiness.first_obstacle(self._session, plan.checkpoint, keeps_port=not plan.safe_fix):
            if clock.now() - since >= obstacle.patience:
                raise InputError(obstacle.text)
            if obstacle.patience != told:  # and not for each change in its numbers
                told = obstacle.patience
                self._write(Pausing(clock.now(), since + obstacle.patience, plan.fix.title, obstacle.text))
            self._meanwhile()
            self._wait(_ANOTHER_TRY)

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not any(host.watch.cancelled for host in self._session.host_sessions):
            if time.monotonic() >= deadline:
                return
            time.sleep(_LOOK)
            self._session.poll(seconds=1)
        raise InputError("it was stopped")
