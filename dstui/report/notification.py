"""A notification is what `--notify` sends, with the secrets removed."""

import html
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from dstui.common.frozen import frozen
from dstui.diagnose.describe.attempts import run_again
from dstui.records.dead_run import DEAD_RUN
from dstui.records.diagnosis import Diagnosis
from dstui.records.watch import NotRetried, Retried, Warned
from dstui.report.as_json import diagnosis_record
from dstui.report.log_text import log_texts
from dstui.report.redaction import Redactor
from dstui.report.secret import REMOVED
from dstui.report.session_secrets import redactor_for
from dstui.session.session import Session

if TYPE_CHECKING:
    from dstui.report.message import Message

# Programs compare these, and they hold nothing of the job's.
_OWN_WORDS = ("event", "outcome", "cause", "confidence", "moment", "effect")
_WHAT = {
    "finish": "the job has ended",
    "failure": "the job has failed",
    "hang": "the job hangs",
    "alert": "a warning",
    "test": "a test",
}


@frozen
class News:
    event: str
    host: str
    run: str
    warning: Warned | None
    retried: Retried | None
    declined: NotRetried | None = None


class Notification:
    """It reads the session when it is made, so that `message` can be called from another thread."""

    def __init__(self, session: Session, news: News, target: str, environment: Mapping[str, str]) -> None:
        self._diagnosis = diagnosis = session.diagnose()
        self._news = news
        self._redactor: Redactor | None = None
        try:
            outgoing = list(
                _strings_in([_headline(diagnosis, news), _record(diagnosis, news), _lines(diagnosis, news)])
            )
            urls = f"{target} {target.partition('#')[0]}"  # a job that prints the URL has it without a signing secret
            self._redactor = redactor_for(session, log_texts(session), outgoing, environment, urls)
        except Exception:
            traceback.print_exc()

    def message(self) -> "Message":
        """If the secrets cannot be told from the rest, all text goes, and the user still hears of the event."""
        diagnosis, news = self._diagnosis, self._news
        if self._redactor:
            try:
                return _redacted_message(diagnosis, news, self._redactor.redact)
            except Exception:
                traceback.print_exc()
        text = f"dstui: {news.event}. No details, as secrets could not be removed from them. See `dstui list`."
        return _message(diagnosis, news, lambda _: REMOVED, text, [text], None)


def trial_message(host: str) -> "Message":
    """It has the fields of a real one, and nothing of any job."""
    diagnosis = Diagnosis("running", "This is a test. A job's failure, hang, warning or finish will arrive like this.")
    return _redacted_message(diagnosis, News("test", host, "", None, None), str)


def _redacted_message(diagnosis: Diagnosis, news: News, redact: Callable[[str], str]) -> "Message":
    text = f"dstui on {redact(news.host)}: {redact(_headline(diagnosis, news))}"
    lines, command = _lines(diagnosis, news)
    return _message(diagnosis, news, redact, text, list(map(redact, lines)), command and redact(command))


def _message(
    diagnosis: Diagnosis, news: News, redact: Callable[[str], str], text: str, lines: list[str], command: str | None
) -> "Message":
    from dstui.report.message import Message

    record = {name: _redacted(name, value, redact) for name, value in _record(diagnosis, news).items()}
    # Slack reads <...> as markup, such as a mention of everyone.
    record["text"] = html.escape(text, quote=False)
    what = "the job has failed, and runs again" if news.retried else _WHAT[news.event]
    return Message(news.event, record, what, tuple(lines), command)


def _record(diagnosis: Diagnosis, news: News) -> dict[str, object]:
    return diagnosis_record(diagnosis) | {"event": news.event, "host": news.host, "run": news.run} | _next_attempt(news)


def _next_attempt(news: News) -> dict[str, object]:
    if retried := news.retried:
        started = {"attempt": retried.attempt, "fix": retried.fix, "checkpoint": retried.checkpoint}
        return {"run_again": started | {"step": retried.step, "lost": retried.lost}, "not_run_again": None}
    return {"run_again": None, "not_run_again": news.declined.why if news.declined else None}


def _headline(diagnosis: Diagnosis, news: News) -> str:
    if news.warning:
        return f"{news.warning.text} {news.warning.evidence}"
    return " ".join(_lines(diagnosis, news)[0])


def _lines(diagnosis: Diagnosis, news: News) -> tuple[list[str], str | None]:
    """It returns what happened and what to do, and the command for that."""
    if news.warning:
        return [news.warning.text, news.warning.evidence, news.warning.advice], news.warning.command
    if news.retried:
        return [diagnosis.summary, run_again(news.retried)], None
    lines = [diagnosis.summary]
    if news.event == "finish" and diagnosis.outcome == "running":
        lines = ["The command has ended without a failure."]
    lines += [warning.text for warning in diagnosis.warnings if warning.kind == DEAD_RUN]
    if news.declined and news.declined.gave_up:
        lines.append(f"dstui gives up and does not resume it: {news.declined.why}.")
    if not diagnosis.failed or not diagnosis.fixes:
        return lines, None
    return [*lines, f"First fix: {diagnosis.fixes[0].title}."], diagnosis.fixes[0].command


def _strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings_in(item)


def _redacted(name: str, value: object, redact: Callable[[str], str]) -> object:
    if isinstance(value, dict):
        return {inner: _redacted(inner, item, redact) for inner, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redacted(name, item, redact) for item in value]
    if isinstance(value, str) and name not in _OWN_WORDS:
        return redact(value)
    return value
