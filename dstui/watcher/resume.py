"""This module resumes a job that has failed, with nobody there to ask."""

import time
from collections.abc import Callable
from dataclasses import replace

from dstui.common.errors import InputError, reason
from dstui.control.launch import next_start
from dstui.control.resuming import nodes, readiness, thresholds
from dstui.control.resuming.plan import Plan, counted, unattended_plan
from dstui.control.resuming.start import discard, prepare, start_resumed
from dstui.control.safe_fixes import marks_of
from dstui.probes import clock
from dstui.records.events import Event
from dstui.records.watch import Pausing, WatchOptions
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session
from dstui.watcher.resume_together import Together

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
        self._together: Together | None = None
        self._members: set[str] = set()

    def resume(self, environment: dict[str, str], held_stdin: int | None) -> Attempt:
        """It raises InputError with the reason, or OSError, if no attempt has started."""
        if not self._session.watch.spread and self._session.other_hosts.sessions:
            assert self._session.attempt
            self._session = nodes.own_session(self._session.attempt)
            self._together = Together(self._session)
        self._members = set(nodes.members(self._session))
        try:
            return self._resume(environment, held_stdin)
        except (OSError, InputError) as error:
            if not self._together:
                raise
            raise InputError(self._together.decline(reason(error))) from error

    def _resume(self, environment: dict[str, str], held_stdin: int | None) -> Attempt:
        session = self._session
        plan = self._plan()
        with next_start(session, environment, held_stdin) as job:
            pause = self._pause()
            self._write(Pausing(clock.now(), clock.now() + pause, plan.fix.title))
            self._wait(pause)
            self._wait_until_ready(plan)
            if self._together:
                self._together.wait_until_all_are_ready(self._meanwhile)
            plan = self._plan()  # an old rank may have finished a save, or said more
            follows = prepare(session, plan)
            try:
                self._wait(0)
                if self._together:
                    self._together.agree_on(plan)
            except (OSError, InputError):
                discard(follows)
                raise
            options = counted(self._options, plan, session, marks_of(plan.safe_fix) if plan.safe_fix else ())
            options = replace(options, resumes=replace(options.resumes, pause=pause))
            return start_resumed(session, plan, follows, job, options)

    def _plan(self) -> Plan:
        session = self._session
        session.poll()
        if any(host.watch.course and host.watch.course.course == "started over" for host in session.host_sessions):
            raise InputError("it started over instead of going on from the checkpoint")
        plan = unattended_plan(session, self._options)
        if nodes.members(session).keys() != self._members:
            raise InputError("a host has joined or left the job since it failed")
        if why_not := readiness.why_ranks_may_remain(session):
            raise InputError(why_not)
        return plan

    def _pause(self) -> float:
        recording = self._session.recording
        assert recording
        if recording.last_time - recording.started.time >= thresholds.SETTLED_ATTEMPT:
            return thresholds.FIRST_PAUSE
        return min(thresholds.LONGEST_PAUSE, max(thresholds.FIRST_PAUSE, 2 * self._options.resumes.pause))

    def _wait_until_ready(self, plan: Plan) -> None:
        """Each kind of obstacle has its own time: a port is held for as long as an old rank lives."""
        first_met: dict[float, float] = {}
        told = None
        while obstacle := readiness.first_obstacle(self._session, plan):
            since = first_met.setdefault(obstacle.patience, clock.now())
            if clock.now() - since >= obstacle.patience:
                raise InputError(obstacle.text)
            if obstacle.patience != told:  # and not for each change in its numbers
                told = obstacle.patience
                self._write(Pausing(clock.now(), since + obstacle.patience, plan.fix.title, obstacle.text))
            self._meanwhile()
            self._wait(_ANOTHER_TRY)

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            self._session.poll(seconds=1)
            if any(host.watch.cancelled for host in self._session.host_sessions):
                raise InputError("it was stopped")
            if self._together:
                self._together.check()
            if time.monotonic() >= deadline:
                return
            time.sleep(_LOOK)
