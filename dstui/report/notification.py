"""A notification is the JSON that `--notify` sends, with the secrets removed."""

import html
import json
import traceback
from collections.abc import Callable, Iterator, Mapping

from dstui.common.frozen import frozen
from dstui.diagnose.describe.attempts import run_again
from dstui.records.diagnosis import Diagnosis
from dstui.records.watch import NotRetried, Retried, Warned
from dstui.report.as_json import diagnosis_record
from dstui.report.log_text import log_texts
from dstui.report.redaction import Redactor
from dstui.report.secret import REMOVED
from dstui.report.session_secrets import redactor_for
from dstui.session.session import Session

# Programs compare these, and they hold nothing of the job's.
_OWN_WORDS = ("event", "outcome", "cause", "confidence", "moment", "effect")


@frozen
class News:
    event: str
    host: str
    run: str
    warning: Warned | None
    retried: Retried | None
    declined: NotRetried | None = None


class Notification:
    """It reads the session when it is made, so that `body` can be called from another thread."""

    def __init__(self, session: Session, news: News, target: str, environment: Mapping[str, str]) -> None:
        diagnosis = session.diagnose()
        self._news = news
        self._headline = _headline(diagnosis, news)
        self._record = diagnosis_record(diagnosis) | {"event": news.event, "host": news.host, "run": news.run}
        self._record |= _next_attempt(news)
        self._redactor: Redactor | None = None
        try:
            outgoing = [self._headline, *_strings_in(self._record)]
            self._redactor = redactor_for(session, log_texts(session), outgoing, environment, target)
        except Exception:
            traceback.print_exc()

    def body(self) -> str:
        """If the secrets cannot be told from the rest, all text goes, and the user still hears of the event."""
        if self._redactor:
            try:
                redact = self._redactor.redact
                return self._as_json(f"dstui on {redact(self._news.host)}: {redact(self._headline)}", redact)
            except Exception:
                traceback.print_exc()
        text = f"dstui: {self._news.event}. No details, as secrets could not be removed from them. See `dstui list`."
        return self._as_json(text, lambda _: REMOVED)

    def _as_json(self, text: str, redact: Callable[[str], str]) -> str:
        record = {name: _redacted(name, value, redact) for name, value in self._record.items()}
        # Slack reads <...> as markup, such as a mention of everyone.
        return json.dumps(record | {"text": html.escape(text, quote=False)}, indent=2)


def _next_attempt(news: News) -> dict[str, object]:
    if retried := news.retried:
        started = {"attempt": retried.attempt, "fix": retried.fix, "checkpoint": retried.checkpoint}
        return {"run_again": started | {"step": retried.step, "lost": retried.lost}, "not_run_again": None}
    return {"run_again": None, "not_run_again": news.declined.why if news.declined else None}


def _headline(diagnosis: Diagnosis, news: News) -> str:
    if news.event == "finish" and diagnosis.outcome == "running":
        return "The command has ended without a failure."
    if news.warning:
        return f"{news.warning.text} {news.warning.evidence}"
    if news.retried:
        return f"{diagnosis.summary} {run_again(news.retried)}"
    sentences = [diagnosis.summary]
    if news.declined and news.declined.gave_up:
        sentences.append(f"dstui gives up and does not resume it: {news.declined.why}.")
    if diagnosis.failed and diagnosis.fixes:
        sentences.append(f"First fix: {diagnosis.fixes[0].title}.")
    return " ".join(sentences)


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
