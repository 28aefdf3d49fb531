"""This module has the lines that are shown beside a diagnosis: on the reading itself, and on what happens next."""

from dstui.common import words
from dstui.records.recording import CONSOLE_NAME, Recording
from dstui.records.status import Pause
from dstui.records.watch import Pausing, Watch
from dstui.rundir.liveness import is_watched
from dstui.session.session import Session
from dstui.views.next_attempt import may_follow, time_left

MOST_NOTICES = 3
_LONG_READ, _SHORT_READ = 4 * words.MIB, words.MIB // 16


def notices(session: Session) -> list[str]:
    """This is what the user should know about the reading itself."""
    found = [*session.home.problems, *_about_the_logs(session), *_about_the_recording(session)]
    if session.watch.undelivered:
        found.append(f"A notification was not delivered: {session.watch.undelivered}.")
    if session.recording and session.alive and _has_no_log(session.recording):
        found.append("No log has been found: this job's output goes to a terminal or a pipe, which dstui cannot read.")
    if session.home.disk_is_full:
        found.append("The run directory's disk is full, so the job's output and the recording may be cut short.")
    return found[:MOST_NOTICES]


def news(session: Session, is_starting: bool) -> list[str]:
    watch, found = session.watch, []
    if watch.pausing and is_watched(watch) and session.recording:
        return [about_the_pause(watch.pausing, session.recording)]
    if session.diagnose().outcome == "failed":
        return _about_what_may_follow(watch)
    if session.alive:
        found += _about_an_unrecorded_host(session)
    if is_starting:  # what was wrong before the start matters until the job shows that it trains
        found += [*watch.earlier[-1:], *(f"Check {check.check}: {check.detail}" for check in watch.checks)]
    return found


def about_the_pause(pausing: Pausing, recording: Recording) -> str:
    until = f"{recording.moment(pausing.until):%H:%M:%S}"
    if pausing.obstacle:
        return f"Next: {pausing.fix}. It waits until {until} at most, because {pausing.obstacle}."
    return f"Next, at {until}: {pausing.fix}. A stop cancels that."


def countdown(pause: Pause) -> list[str]:
    """It is for the screen, where a key cancels. The first line is enough where there is room for only one."""
    obstacle = [f"It waits because {pause.obstacle}."] if pause.obstacle else []
    return [f"Resuming {time_left(pause)}. Press s to cancel that.", *obstacle, f"Next: {pause.fix}."]


def _about_what_may_follow(watch: Watch) -> list[str]:
    if watch.declined and watch.declined.gave_up:
        return [f"Not resumed: {watch.declined.why}."]
    if not watch.watching or not may_follow(watch):
        return []
    if watch.watching.resumes:
        return ["It will be resumed if a restart can get past this, once its ranks are gone."]
    return ["It will be run again if a fix is safe, once its ranks are gone."] if watch.watching.retries else []


def _about_an_unrecorded_host(session: Session) -> list[str]:
    for link in session.other_hosts.unrecorded():
        if link.problem:
            return [f"{link.host}: logs only, as {link.problem}. {link.remedy}"]
    return []


def _about_the_logs(session: Session) -> list[str]:
    found = [f"Cannot read {reader.source.name}: {reader.problem}." for reader in session.readers if reader.problem]
    if cut := _cut_logs(session):
        found.append(f"{cut[-1]} was truncated or replaced, so its earlier lines are gone.")
    # Until an ended job's log has been read, its step and its curves are not the last ones.
    if session.unread > (_LONG_READ if session.alive else _SHORT_READ):
        is_preview = any(log.is_preview for log in session.merged_evidence().logs)
        early = " The verdict so far is from its start and its end." if is_preview else ""
        found.append(f"Reading: {words.size(session.unread)} to go.{early}")
    return found


def _cut_logs(session: Session) -> list[str]:
    names = [reader.source.name for reader in session.readers if reader.was_cut and reader.source.log is None]
    recorded = session.recording.logs.values() if session.recording else ()
    return names + [log.found.path for log in recorded if log.replaced and not log.saved and log.sizes]


def _about_the_recording(session: Session) -> list[str]:
    found, attempt = [], session.attempt
    if session.home.liveness.job and not session.home.liveness.recorder:
        found.append("The recorder has died. The job runs on.")
    if session.recording and attempt and (old := session.recording.started.moved_from):
        found.append(f"The run directory {old} is gone, so the recording went on in {attempt.run}.")
    if attempt and not attempt.events.exists():
        found.append("The run directory is gone, and with it the job's further output.")
    return found


def _has_no_log(recording: Recording) -> bool:
    return not recording.started.command and all(log.found.path == CONSOLE_NAME for log in recording.logs.values())
