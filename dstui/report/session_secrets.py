"""This module makes the one Redactor for whatever leaves the machine about a run: a report or a notification."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping

from dstui.common.clues import Error, Launched, Spawned, WorkerFailed
from dstui.job.command import shell_line
from dstui.job.documents import Document
from dstui.report.redaction import Redactor
from dstui.report.secret import is_placeholder
from dstui.report.secret_names import names_a_secret
from dstui.session.session import Session

_MOST_CLUES = 300  # at each end
_URL = re.compile(r"https?://[^\s'\"]+", re.IGNORECASE)
_URL_KEY = re.compile(r"[/=]([\w-]{12,})(?=[/?&]|$)")  # a part that is long enough to be the key


def redactor_for(
    session: Session,
    logs: Iterable[str],
    outgoing: Iterable[str],
    environment: Mapping[str, str] | None = None,
    notify: str = "",
) -> Redactor:
    """`logs` are from `log_texts`, `outgoing` is all that will be sent, and `environment` is the job's, if known."""
    # The shell that asks for a report often has the tokens that the job had.
    variables = [*os.environ.items(), *(environment or {}).items()]
    for host in session.host_sessions:
        if host.recording:
            variables += host.recording.context.variables.items()
    values = [value for name, value in variables if names_a_secret(name) and not is_placeholder(value)]
    for url in _URL.findall(notify):
        values += [url, *_URL_KEY.findall(url.partition("://")[2])]
    urls = {value for _, value in variables if "://" in value}  # as of a proxy or a package index, with a password
    return Redactor([*logs, *outgoing, *_uncut(session), *_commands(session), *urls, notify], values)


def as_text(document: Document) -> str:
    try:
        return json.dumps(document.data, indent=2, default=str, ensure_ascii=False)
    except TypeError:  # YAML allows dates as keys
        return document.text()


def _uncut(session: Session) -> Iterator[str]:
    """It yields what the diagnosis quoted from, and the settings that may name a secret which stands bare in it."""
    verdict = session.verdict()
    job = session.job()
    clues = [clue for clue in verdict.launch.clues if isinstance(clue, Error | Launched | Spawned | WorkerFailed)]
    yield from {clue.at.text for clue in (*clues[:_MOST_CLUES], *clues[-_MOST_CLUES:])}
    yield from (evidence.text or "" for evidence in session.diagnose().evidence)
    yield from (as_text(document) for document in (job.arguments, job.accelerate, job.config, job.printed) if document)


def _commands(session: Session) -> set[str]:
    """It returns the recorded commands and configs of every host."""
    texts: set[str] = set()
    for host in session.host_sessions:
        recording = host.recording
        if not recording:
            continue
        commands = {process.seen.argv for process in recording.processes}
        commands.add(recording.started.command or ())
        for argv in commands:
            texts.update(argv)
            texts.add(shell_line(argv))
        texts.update(recording.copies.values())
    return texts
