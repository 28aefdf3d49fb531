"""The watcher's main loop looks at the job every few seconds, diagnoses it now and then, and sees to its end."""

import os
import time
import traceback
from contextlib import suppress
from importlib import import_module

from dstui.cluster.links import Links
from dstui.common.clues import Saving
from dstui.common.errors import InputError
from dstui.control.everywhere import stacks_everywhere, stop_everywhere
from dstui.control.flight_recorder import remove_pipes
from dstui.control.reviver import revive_recorder
from dstui.control.status_backup import StatusBackup
from dstui.diagnose.causes.known_hangs import KnownHang
from dstui.diagnose.describe.stuck import known_hang_on
from dstui.diagnose.verdict import Verdict
from dstui.logs.progress_tracker import ProgressTracker
from dstui.probes import clock, procfs
from dstui.probes.work import Work
from dstui.records.events import Event
from dstui.records.recording import Recording
from dstui.records.watch import Cleared, Hung, Moved, Stack, StoppingHang, Warned, WatchEnded, WatchOptions
from dstui.rundir.event_file import EventWriter
from dstui.rundir.liveness import is_over
from dstui.rundir.moves import moved_attempt
from dstui.rundir.run_directory import Attempt
from dstui.rundir.status_file import write_status
from dstui.rundir.watch_options import read_watch_options
from dstui.session.session import Session
from dstui.views.rank_rows import live_ranks
from dstui.views.status import status_of
from dstui.watcher import thresholds
from dstui.watcher.announcer import Announcer
from dstui.watcher.checkpoint_watch import CheckpointWatch
from dstui.watcher.collective_watch import CollectiveWatch
from dstui.watcher.container_watch import ContainerWatch
from dstui.watcher.course_watch import CourseWatch
from dstui.watcher.gauge_warnings import GaugeWarnings
from dstui.watcher.hangs import START_WARNING, HangWatch, Signs
from dstui.watcher.loss_news import LossNews
from dstui.watcher.next_attempt import start_next_attempt
from dstui.watcher.other_hosts import OtherHostsWatch
from dstui.watcher.quiet import is_suspended
from dstui.watcher.signs import SignReader
from dstui.watcher.slowdown import SlowdownWatch
from dstui.watcher.training_warnings import TrainingWarnings
from dstui.watcher.warning_board import WarningBoard


class Watcher:
    def __init__(
        self,
        session: Session,
        attempt: Attempt,
        recording: Recording,
        environment: dict[str, str] | None,
        stdin: int | None,
    ) -> None:
        self._session = session
        self._attempt = attempt
        self._recording = recording
        self._stdin = stdin
        self._status_backup = StatusBackup(recording)
        self._environment = environment or _environment_of_job(recording)
        self._events = EventWriter(attempt.watch)
        self._options = read_watch_options(attempt)
        _import_what_is_asked_for(self._options)
        self._news: list[Hung | Warned] = []  # not yet announced

        self._slowdown = SlowdownWatch(self._write, lambda: self._other_hosts.whole())
        board = WarningBoard(self._slowdown.write, session.watch.warnings)
        self._gauges = GaugeWarnings(board)
        self._container = ContainerWatch(board, attempt, recording)
        self._training = TrainingWarnings(board)
        self._loss_news = LossNews(board)
        self._checkpoints = CheckpointWatch(self._write, board, session.watch.checkpoint)
        self._other_hosts = OtherHostsWatch(session, attempt, recording, self._write)
        self._course = CourseWatch(session, attempt, self._write, self._other_hosts.course)
        self._links = Links(attempt, recording, self._events.write)
        self._announcer = Announcer(
            session, attempt, recording, self._other_hosts, self._environment, self._events.write
        )
        self._signs = SignReader(session, recording)
        self._work = Work()
        self._collectives = CollectiveWatch(session, self._other_hosts.whole, self._events.write)
        self._hangs = HangWatch(
            self._write, self._take_stacks, self._is_working, session.watch.hung is not None, self._known_hang
        )

        self._last_sample_time = 0.0
        self._diagnosis_due = 0.0
        self._job_directory: str | None = None  # known from the first step on
        self._output_folders: list[str] = []
        self._failed_looks = 0

    def run(self) -> Attempt | None:
        """It watches until the job's end, or until its recording moves. Then it returns the new place."""
        watched = 0.0  # seconds in which this process really ran
        while not is_over(self._recording):
            if moved := moved_attempt(self._attempt, self._recording.job_id):
                return moved
            began = time.monotonic()
            try:
                self._look(began, watched)
            except Exception:  # one bad look must not end the watch
                self._failed_looks += 1
                if self._failed_looks <= thresholds.MOST_TRACEBACKS:
                    traceback.print_exc()
            pause = self._pause()
            time.sleep(pause)
            self._session.poll(seconds=1)
            took = time.monotonic() - began
            watched += took if took < pause + thresholds.HELD_UP else pause
        if moved := moved_attempt(self._attempt, self._recording.job_id):
            return moved
        self._finish()
        return None

    def _pause(self) -> float:
        if self._course.is_undecided:
            return thresholds.PAUSE_UNTIL_THE_COURSE_IS_KNOWN
        if self._collectives.is_asking:
            return thresholds.SHORTEST_PAUSE
        # A job without ranks is starting or ending.
        if not live_ranks(self._recording) or clock.now() - self._recording.started.time <= thresholds.STARTING:
            return thresholds.SHORTEST_PAUSE
        if not self._options.hang_after:
            return thresholds.LONGEST_PAUSE
        pause = self._options.hang_after / thresholds.LOOKS_PER_HANG_LIMIT
        return min(thresholds.LONGEST_PAUSE, max(thresholds.SHORTEST_PAUSE, pause))

    def _write(self, event: Event) -> None:
        if isinstance(event, Warned) and event.kind == START_WARNING:
            self._collectives.begin(event)
            return
        self._events.write(event)
        if isinstance(event, Hung):
            self._collectives.begin(event)  # it is news once that has answered
        elif isinstance(event, Moved) or (isinstance(event, Cleared) and event.kind == START_WARNING):
            self._collectives.cancel()
        elif isinstance(event, Warned) and not self._loss_news.holds_back(event):
            self._news.append(event)

    def _take_stacks(self) -> tuple[Stack, ...]:
        return stacks_everywhere(self._other_hosts.whole(), self._other_hosts.answer)

    def _known_hang(self, stacks: tuple[Stack, ...], has_stepped: bool) -> KnownHang | None:
        verdict = self._session.verdict().source
        return known_hang_on(verdict.evidence, verdict.launch, self._session.job(), stacks, has_stepped)

    def _is_working(self, signs: Signs) -> bool:
        return self._work.goes_on([pid for _, pid in live_ranks(self._recording)], signs.output)

    def _look(self, now: float, watched: float) -> None:
        self._course.look()
        self._options = read_watch_options(self._attempt)
        if not any(process.seen.role == "rank" for process in self._recording.unfinished):
            self._links.look(self._options.remote)
        self._other_hosts.look(now)
        self._slowdown.look()
        if self._session.unread > thresholds.BACKLOG_BYTES:
            return
        tracker = self._session.tracker
        signs = self._signs.read(tracker, self._links.withheld, self._other_hosts.trains_elsewhere)
        self._hangs.look(watched, signs, self._options.hang_after)
        self._news += self._collectives.answered()
        self._training.look(now, tracker)
        self._training.look_for_a_dead_run(tracker, self._session.dead_run_warning)
        self._news += self._loss_news.due(now, tracker)
        self._look_at_gauges(tracker)
        self._container.look()
        if now >= self._diagnosis_due or self._news:
            self._diagnose(now)
            self._diagnosis_due = now + self._diagnosis_pause(tracker, took=time.monotonic() - now)

    def _look_at_gauges(self, tracker: ProgressTracker) -> None:
        trains = tracker.advances > 0 or self._other_hosts.trains_elsewhere
        new_samples = [sample for sample in self._recording.samples[-30:] if sample.time > self._last_sample_time]
        for sample in new_samples:
            self._gauges.add(sample, tracker.progress.phase, trains, self._recording.gpus_in(sample))
            self._last_sample_time = sample.time

    def _diagnosis_pause(self, tracker: ProgressTracker, took: float) -> float:
        has_failed = self._announcer.failed_since is not None
        shortest = thresholds.DIAGNOSIS_PAUSE
        if has_failed or tracker.advances < thresholds.EARLY_STEPS:
            shortest = thresholds.SHORT_DIAGNOSIS_PAUSE
        longest = thresholds.LONGEST_DIAGNOSIS_PAUSE
        if has_failed and not self._announcer.has_told_failure:
            longest = thresholds.LONGEST_PAUSE_AFTER_FAILURE
        return min(longest, max(shortest, thresholds.PAUSE_PER_DIAGNOSIS_TIME * took))

    def _diagnose(self, now: float) -> None:
        session = self._session
        revive_recorder(self._attempt, self._recording)
        verdict = session.verdict()
        self._look_at_checkpoints(verdict)
        self._course.look_at_the_last_spare()
        self._act_on_news(verdict)
        self._announcer.follow_outcome(self._options.notify, session.diagnose().outcome, now)
        write_status(self._attempt, status_of(self._other_hosts.whole() if session.diagnose().failed else session))

    def _look_at_checkpoints(self, verdict: Verdict) -> None:
        session = self._session
        started = self._recording.started
        if self._job_directory is None:
            if not session.tracker.advances:
                return
            job = session.job()
            directory = (job.command and job.command.directory) or started.cwd
            self._output_folders = [os.path.join(directory, folder) for folder in job.output_folders]
            self._job_directory = directory
        named = [os.path.join(self._job_directory, line.path) for line in verdict.launch.all(Saving)[-3:] if line.path]
        self._checkpoints.look(self._output_folders, named, started.time, self._signs.trained_on)

    def _act_on_news(self, verdict: Verdict) -> None:
        news = self._news
        if not news:
            return
        self._news = []
        has_hung = any(isinstance(event, Hung) for event in news)
        will_stop = has_hung and not verdict.ending and self._may_stop_a_hang()
        if will_stop:
            self._write(StoppingHang(clock.now()))
        self._session.poll(seconds=1)  # so that the notifications know what was just written
        for event in news:
            self._announcer.tell_news(self._options.notify, event)
        if will_stop:
            with suppress(InputError):
                stop_everywhere(self._attempt, cancels=False)

    def _may_stop_a_hang(self) -> bool:
        if self._options.on_hang != "stop" or not self._options.hang_after or is_suspended(self._recording):
            return False
        self._session.poll(seconds=1)  # taking the stacks took a while
        return not self._signs.has_advanced()

    def _finish(self) -> None:
        self._slowdown.release()
        self._status_backup.record(self._attempt)
        unannounced = self._collectives.answered(at_once=True)
        remove_pipes(self._attempt)
        self._session.poll()
        session = self._other_hosts.whole()
        session.poll()
        session.settle()
        options = read_watch_options(self._attempt)
        outcome = session.diagnose().outcome
        self._collectives.store(session.dumps())
        if unannounced and outcome == "hung":
            self._announcer.tell_news(options.notify, unannounced[0])
        self._course.finish(has_succeeded=outcome == "succeeded")
        if options.resumes.limit:
            write_status(self._attempt, status_of(session))

        def tell_of_a_long_wait() -> None:
            self._announcer.follow_outcome(options.notify, outcome, time.monotonic())

        start_next_attempt(session, options, self._environment, self._stdin, self._write, tell_of_a_long_wait)
        session.poll()
        write_status(self._attempt, status_of(session, final=not session.other_hosts.are_unfinished))
        account = session.slurm.account
        if account and account.ended:
            self._write(account)
        if self._loss_news.held and not session.dead_run():
            self._announcer.tell_news(options.notify, self._loss_news.held)
        self._announcer.tell_end(options.notify, outcome)
        with suppress(OSError):
            self._attempt.watch_options.unlink()
        self._write(WatchEnded(clock.now()))
        self._other_hosts.sampler.close()
        self._links.close()


def _import_what_is_asked_for(options: WatchOptions) -> None:
    """Other jobs are spared these modules. By the time they are used, dstui may have been upgraded."""
    if options.notify:
        import_module("dstui.report.notification")
    if options.resumes.limit:
        import_module("dstui.watcher.resume")
    if options.retries or options.tried:
        import_module("dstui.watcher.retry")


def _environment_of_job(recording: Recording) -> dict[str, str] | None:
    """A watcher that takes over from another finds the environment in the job itself."""
    job = recording.job
    if job and not job.exit and recording.started.command:
        return procfs.environment(job.pid)
    return None
