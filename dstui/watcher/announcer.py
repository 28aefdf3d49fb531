"""This module decides what the user is notified of, and when."""

from collections.abc import Callable

from dstui.records.events import Event
from dstui.records.recording import Recording
from dstui.records.watch import Hung, Warned
from dstui.rundir.lineage import earlier_attempts
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session
from dstui.watcher import thresholds
from dstui.watcher.notify import Notifier, Occasion
from dstui.watcher.other_hosts import OtherHostsWatch


class Announcer:
    """Each call gets the `target` of --notify anew, since the user can change it while the job runs."""

    def __init__(
        self,
        session: Session,
        attempt: Attempt,
        recording: Recording,
        other_hosts: OtherHostsWatch,
        environment: dict[str, str] | None,
        write: Callable[[Event], None],
    ) -> None:
        self.failed_since: float | None = None
        self.has_told_failure = "failure" in session.watch.notified
        self._session = session
        self._attempt = attempt
        self._recording = recording
        self._other_hosts = other_hosts
        self._environment = environment
        self._notifier = Notifier(write, recording.started.cwd)

    def tell_news(self, target: str | None, event: Hung | Warned) -> None:
        if isinstance(event, Warned):
            self._send(target, "alert", event)
        else:
            self._send(target, "hang")

    def follow_outcome(self, target: str | None, outcome: str, now: float) -> None:
        """It tells of a failure whose job is slow to end."""
        if outcome == "running":  # a launcher may have restarted its ranks
            self.has_told_failure = False
        if outcome != "failed":
            self.failed_since = None
            return
        if self.failed_since is None:
            self.failed_since = now
        if now - self.failed_since > thresholds.CLEAN_UP and not self.has_told_failure:
            self.has_told_failure = True
            self._send(target, "failure")

    def tell_end(self, target: str | None, outcome: str) -> None:
        """It also waits for the notifications that are still on their way."""
        watch = self._session.watch
        if watch.watching and watch.watching.resumes and (watch.retried or watch.declined):
            # The count tells it from the last resume, which was announced after this attempt had begun.
            kind = f"{'resumed' if watch.retried else 'given up'} {len(earlier_attempts(self._attempt))}"
            self._send(target, "failure", kind=kind)
        elif outcome == "failed":
            if not self.has_told_failure:
                self._send(target, "failure")
        elif outcome != "hung":  # a hang was told when it began
            self._send(target, "finish")
        self._notifier.finish()

    def _send(self, target: str | None, about: Occasion, warning: Warned | None = None, kind: str = "") -> None:
        if not target or not self._other_hosts.may_send(about, warning.kind if warning else kind):
            return
        from dstui.report.notification import News, Notification

        watch = self._session.watch
        host = self._recording.started.host
        news = News(about, host, str(self._attempt.run), warning, watch.retried, watch.declined)
        notification = Notification(self._other_hosts.whole(), news, target, self._environment or {})
        self._notifier.send(target, about, notification.message, self._environment)
