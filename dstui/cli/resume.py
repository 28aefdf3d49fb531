"""`dstui resume` lets a job that has ended go on from its last whole checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dstui.cli.leave import announce_rerun
from dstui.cli.options import Options
from dstui.cli.output import STDOUT, say, write_line
from dstui.cli.watch import screen_themes, start_and_watch
from dstui.common.errors import InputError
from dstui.control.resuming.on_request import offer_to_resume, resume_on_request
from dstui.files.discovery import check_readable
from dstui.rundir import run_names
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session


def resume_command(name: Path, dry_run: bool, options: Options) -> int:
    session = _session_of(name)
    with _as_a_refusal():
        offer = offer_to_resume(session, options.watch_options)
    for warning in offer.warnings:
        say(f"warning: {warning}")
    if dry_run:
        write_line(STDOUT, offer.command)
        return 0

    def start() -> Attempt:
        with _as_a_refusal():
            attempt = resume_on_request(session, offer, options.watch_options)
        announce_rerun(session, attempt)
        return attempt

    assert session.recording
    return start_and_watch(start, session.recording.job_id, screen_themes(options), options)


@contextmanager
def _as_a_refusal() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"not resumed: {error}") from error


def _session_of(name: Path) -> Session:
    if not run_names.job_in(name):
        check_readable(run_names.resolved(name))
    session = Session(attempt=Attempt(run_names.attempt_named(name).folder.absolute()), tracks_progress=True)
    session.poll()
    session.home.require_logs()
    return session
