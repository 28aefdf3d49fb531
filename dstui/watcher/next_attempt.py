"""This module sees to what follows an attempt that did not succeed: a resume, a retry, or the reason for neither."""

from collections.abc import Callable
from functools import partial

from dstui.common.errors import InputError, reason
from dstui.control.stop import stop_job
from dstui.probes import clock
from dstui.records.events import Event
from dstui.records.watch import NotRetried, WatchOptions
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session

_Way = Callable[[dict[str, str], int | None], Attempt]


def start_next_attempt(
    session: Session,
    options: WatchOptions,
    environment: dict[str, str] | None,
    held_stdin: int | None,
    write: Callable[[Event], None],
    meanwhile: Callable[[], None],
) -> None:
    """Of two refusals the resume's is given, since a resume would have included the retry's fix."""
    outcome = session.diagnose().outcome
    ways: list[_Way] = []
    if options.resumes.limit and outcome in ("failed", "hung", "incomplete"):
        from dstui.watcher.resume import Resumer

        ways.append(Resumer(session, options, write, meanwhile).resume)
    if outcome == "failed" and (options.retries or options.tried):
        from dstui.watcher.retry import retry

        ways.append(partial(retry, session, options))
    refusals = []
    for way in ways:
        try:
            attempt = way(environment or {}, held_stdin)
            session.poll()
            if any(host.watch.cancelled for host in session.host_sessions):  # in the very moment of the start
                stop_job(attempt)
            return
        except (OSError, InputError) as error:
            refusals.append(reason(error))
    if refusals:
        write(NotRetried(clock.now(), refusals[0], gave_up=bool(options.resumes.limit)))
