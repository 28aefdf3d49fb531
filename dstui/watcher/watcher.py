"""The watcher's main loop."""

import os
import time
import traceback
from contextlib import suppress

from dstui.cluster.links import Links
from dstui.common.clues import Saving
from dstui.common.errors import InputError
from dstui.control.everywhere import stacks_everywhere, stop_everywhere
from dstui.control.reviver import resume
from dstui.control.status_backup import StatusBackup
from dstui.diagnose.understanding import job_of
from dstui.probes import clock, procfs
from dstui.probes.work import Work, buffers_output
from dstui.records.events import Event
from dstui.records.recording import Recording
from dstui.records.watch import Hung, NotRetried, StoppingHang, Warned, WatchEnded
from dstui.report.notification import News, Notification
from dstui.rundir.event_file import EventWriter
from dstui.rundir.liveness import is_over
from dstui.rundir.moves import moved_attempt
from dstui.rundir.run_directory import Attempt
from dstui.rundir.status_file import write_status
from dstui.rundir.watch_options import read_watch_options
from dstui.session.session import Session
from dstui.views.rank_rows import live_ranks
from dstui.views.status import status_of
from dstui.watcher import retry
from dstui.watcher.checkpoint_watch import CheckpointWatch
from dstui.watcher.gauge_warnings import GaugeWarnings
from dstui.watcher.hangs import HangWatch, Signs
from dstui.watcher.notify import Notifier
from dstui.watcher.other_hosts import OtherHostsWatch
from dstui.watcher.quiet import is_suspended, trainer_has_ended
from dstui.watcher.training_warnings import TrainingWarnings
from dstui.watcher.warning_board import WarningBoard

_PAUSE, _NOW_AND_THEN = 2.0, 10.0
_HELD_UP = 1.0  # seconds by which a look may be late before the watcher counts as suspended, and the job with it
_CLEAN_UP = 20.0  # seconds after which a failure is reported although the job has not ended


class Watcher:
    def __init__(
        self,
        session: Session,
        attempt: Attempt,
        recording: Recording,
        environment: dict[str, str] | None,
        stdin: int | None,
    ) -> None:
        self._stdin, self._status_backup = stdin, StatusBackup(recording)
        self._session, self._attempt, self._recording = session, attempt, recording
        job = recording.job
        # A watcher that takes over from another finds the environment in the job itself.
        self._environment = environment or (
            procfs.environment(job.pid) if job and not job.exit and recording.started.command else None
        )
        self._events = EventWriter(attempt.watch)
        self._orders = read_watch_options(attempt)
        self._news: list[Hung | Warned] = []
        self._notifier = Notifier(self._events.write, recording.started.cwd)
        self._board = WarningBoard(self._write, session.watch.warnings)
        self._gauges, self._training = GaugeWarnings(self._board), TrainingWarnings(self._board)
        self._checkpoints = CheckpointWatch(self._write, self._board, session.watch.checkpoint)
        self._crew = OtherHostsWatch(session, attempt, recording, self._write)
        self._links = Links(attempt, recording, self._events.write)
        work = Work()
        self._hangs = HangWatch(
            self._write,
            lambda _: stacks_everywhere(self._crew.whole(), self._crew.answer),
            lambda signs: work.goes_on([pid for _, pid in live_ranks(recording)], signs.output),
            was_hung=session.watch.hung is not None,
        )
        self._sampled = self._due = self._trained_on = self._advances = 0.0
        self._failed_since: float | None = None
        self._told_failure = "failure" in session.watch.notified
        self._folders: list[str] = []
        self._ranks: set[tuple[int | None, int]] = set()
        self._has_had_ranks = False
        self._complaints = 0

    def run(self) -> Attempt | None:
        """Until the job's end, or until its recording moves. Then the result is the new place."""
        watched = 0.0  # seconds in which this process really ran
        while not is_over(self._recording):
            if moved := moved_attempt(self._attempt, self._recording.job_id):
                return moved
            began = time.monotonic()
            try:
                self._look(began, watched)
            except Exception:  # one bad look must not end the watch
                self._complaints += 1
                if self._complaints <= 20:
                    traceback.print_exc()
            time.sleep(pause := self._pause())
            self._session.poll(seconds=1)
            took = time.monotonic() - began
            watched += took if took < pause + _HELD_UP else pause
        if moved := moved_attempt(self._attempt, self._recording.job_id):
            return moved
        self._finish()
        return None

    def _pause(self) -> float:
        # A job without ranks is starting or ending, and dstui may be waiting to leave.
        if not live_ranks(self._recording) or clock.now() - self._recording.started.time <= 20:
            return 0.25
        return min(_PAUSE, max(0.25, (self._orders.hang_after or 600) / 20))

    def _write(self, event: Event) -> None:
        self._events.write(event)
        if isinstance(event, Hung | Warned):
            self._news.append(event)

    def _look(self, now: float, watched: float) -> None:
        session, recording = self._session, self._recording
        self._orders = read_watch_options(self._attempt)
        if not any(process.seen.role == "rank" for process in recording.unfinished):
            self._links.look(self._orders.remote)
        self._crew.look(now)
        if session.unread > 4 << 20:  # the log's past is no progress of now
            return
        meter, meters, ranks = session.meter, [reader.meter for reader in session.readers], live_ranks(recording)
        own, linked = ranks, [one.recording for one in session.peers.sessions if one.recording]
        ranks = tuple(rank for one in linked for rank in live_ranks(one) if rank[0] is not None) or own
        advances, other_advances = sum(one.advances for one in meters), sum(one.other_advances for one in meters)
        other_advances += self._links.withheld
        if advances != self._advances:
            self._advances, self._trained_on = advances, time.time() - 1.5 * _PAUSE
        may_buffer = False
        if not set(ranks) & self._ranks:
            may_buffer = any(buffers_output(pid) for _, pid in own[:1] if not session.watch.spread)
            for one in meters if self._has_had_ranks and ranks else ():
                one.start_again()
            self._has_had_ranks |= any(rank is not None for rank, _ in ranks)
        self._ranks = set(ranks)
        output = sum(reader.offset for reader in session.readers)
        signs = Signs(
            ranks,
            advances,
            other_advances,
            output,
            meter.progress,
            may_buffer,
            self._crew.trains_elsewhere,
            is_suspended=is_suspended(recording),
            trainer_has_ended=trainer_has_ended(session),
        )
        self._hangs.look(watched, signs, self._orders.hang_after)
        self._training.look(now, meter)
        for sample in [sample for sample in recording.samples[-30:] if sample.time > self._sampled]:
            trains = meter.advances > 0 or self._crew.trains_elsewhere
            self._gauges.add(sample, meter.progress.phase, trains, recording.gpus_in(sample))
            self._sampled = sample.time
        if now >= self._due or self._news:
            self._look_closely(now)
            self._due = now + max(
                2 if self._failed_since or meter.advances < 50 else _NOW_AND_THEN, 200 * (time.monotonic() - now)
            )
            is_fresh = self._failed_since and not self._told_failure  # other hosts may be about to say more
            self._due = min(self._due, now + (3 if is_fresh else 60))

    def _look_closely(self, now: float) -> None:
        session, recording = self._session, self._recording
        resume(self._attempt, recording)
        verdict = session.verdict()
        if not self._folders and session.meter.advances:
            job = job_of(verdict.launch, session.state())
            cwd = (job.command and job.command.directory) or recording.started.cwd
            self._folders = [cwd, *(os.path.join(cwd, folder) for folder in job.output_folders)]
        if self._folders:
            named = [os.path.join(self._folders[0], line.path) for line in verdict.launch.all(Saving)[-3:] if line.path]
            self._checkpoints.look(self._folders[1:], named, recording.started.time, self._trained_on)
        news, self._news = self._news, []
        stops = any(isinstance(event, Hung) for event in news) and not verdict.case and self._may_stop_a_hang()
        if stops:
            self._write(StoppingHang(clock.now()))
        if news:
            session.poll(seconds=1)
        for event in news:
            self._notify("alert" if isinstance(event, Warned) else "hang", event if isinstance(event, Warned) else None)
        if stops:
            with suppress(InputError):
                stop_everywhere(self._attempt)
        self._failed_since = (self._failed_since or now) if verdict.diagnosis.outcome == "failed" else None
        self._told_failure &= verdict.diagnosis.outcome != "running"  # a launcher has restarted its ranks
        if self._failed_since and now - self._failed_since > _CLEAN_UP and not self._told_failure:
            self._told_failure = True
            self._notify("failure")
        write_status(self._attempt, status_of(self._crew.whole() if verdict.diagnosis.failed else session))

    def _may_stop_a_hang(self) -> bool:
        if self._orders.on_hang != "stop" or not self._orders.hang_after or is_suspended(self._recording):
            return False
        self._session.poll(seconds=1)  # taking the stacks took a while
        return sum(reader.meter.advances for reader in self._session.readers) == self._advances

    def _finish(self) -> None:
        self._status_backup.record(self._attempt)
        self._session.poll()
        session = self._crew.whole()
        session.poll()
        session.settle()
        self._orders, outcome = read_watch_options(self._attempt), session.verdict().diagnosis.outcome
        may_retry = outcome == "failed" and (self._orders.retries or self._orders.tried)
        if may_retry and (why := retry.try_again(session, self._orders, self._environment, self._stdin)):
            self._write(NotRetried(clock.now(), why))
        session.poll()
        write_status(self._attempt, status_of(session, final=not session.peers.are_unfinished))
        if (account := session.accountant.account) and account.ended:
            self._write(account)
        if outcome != "hung" and not (outcome == "failed" and self._told_failure):
            self._notify("failure" if outcome == "failed" else "finish")
        self._notifier.finish()
        with suppress(OSError):
            self._attempt.orders.unlink()
        self._write(WatchEnded(clock.now()))
        self._links.close()

    def _notify(self, about: str, warning: Warned | None = None) -> None:
        if not self._orders.notify or not self._crew.may_send(about, warning.kind if warning else ""):
            return
        target, host = self._orders.notify, self._recording.started.host
        news = News(about, host, str(self._attempt.run), warning, self._session.watch.retried)
        message = Notification(self._crew.whole(), news, target, self._environment or {})
        self._notifier.send(target, about, message.body, self._environment)
