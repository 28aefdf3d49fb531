"""Stop a job, or take its stacks, on all its hosts."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from dstui.common import words
from dstui.common.errors import InputError
from dstui.control.reviver import resume_watcher
from dstui.control.stop import GRACE, stop_job, what_would_stop
from dstui.diagnose.silence import is_unheard
from dstui.probes.stacks import take_stacks
from dstui.records.watch import LOST, Stack
from dstui.rundir import requests
from dstui.rundir.liveness import is_local
from dstui.rundir.run_directory import Attempt
from dstui.session.host_session import HostSession
from dstui.session.session import Session
from dstui.views.rank_rows import live_ranks

_TO_BE_HEARD, _TO_END = 3.0, 20.0  # seconds


def stacks_everywhere(session: Session, meanwhile: Callable[[], None] = lambda: None) -> tuple[Stack, ...]:
    here = session.recording
    ranks = live_ranks(here) if here and is_local(here) and not _only_starts_others(session) else ()
    lost = {host.name for host in session.hosts if host.links and host.links[-1].state == LOST}
    far = [one.attempt for one in _elsewhere(session) if one.attempt and _name(one) not in lost]
    with ThreadPoolExecutor(1) as pool:
        others = pool.submit(
            requests.gather_stacks, [one for one in far if one != session.attempt or not session.watch.links], meanwhile
        )
        own = take_stacks(ranks)
    return (*(replace(stack, host=_name(session)) if session.hosts else stack for stack in own), *others.result())


def what_would_stop_everywhere(session: Session, whole_run: bool = False) -> list[str]:
    lines = what_would_stop(session.attempt) if session.attempt else []
    if names := list(dict.fromkeys(map(_name, _to_stop(session, whole_run)))):
        lines.append(
            f"{'And its' if lines else 'Its'} processes on {words.plural(len(names), 'host')}: "
            f"{words.shortened(', '.join(names), 200)}"
        )
    return lines


def stop_everywhere(attempt: Attempt, grace: float = GRACE, whole_run: bool = False) -> tuple[int, int]:
    """The number of processes here, and of other hosts. Raises InputError for a host that has not stopped."""
    session = Session(attempt=attempt)
    session.poll(seconds=0)
    far = _to_stop(session, whole_run)
    if session.watch.spread and session.recording:
        resume_watcher(attempt, session.recording)  # it holds the links
    asked = [one.attempt for one in far if one.attempt]
    for other in asked:
        requests.ask(other, requests.STOP, grace)
    # They hear it first, or their ranks would fail for the loss of this host's.
    deadline = time.monotonic() + _TO_BE_HEARD
    while time.monotonic() < deadline and any((other.folder / requests.STOP).exists() for other in asked):
        time.sleep(0.05)
    count = stop_job(attempt, grace) if session not in far else 0
    deadline = time.monotonic() + grace + _TO_END
    while (left := [one for one in far if one.recording and not one.recording.ended]) and time.monotonic() < deadline:
        time.sleep(0.2)
        session.poll(seconds=0)
    for other in asked:  # or it could fire when nobody expects it any more
        requests.withdraw(other, requests.STOP)
    silent = [host.name for host in session.hosts if not host.recording.ended and not host.state.alive and host.quiet]
    if names := words.shortened(", ".join(dict.fromkeys([*map(_name, left), *silent * bool(count or far)])), 200):
        raise InputError(f"no word from {names}: the job may still run there; end its launcher by hand", exit_status=1)
    return count, len(set(map(_name, far)))


def _to_stop(session: Session, whole_run: bool) -> list[HostSession]:
    """A host that only shares the run directory and the time is stopped only if the whole run is meant."""
    fellows = session.peers.fellows
    spared = fellows.in_doubt(session.attempt) if fellows and session.attempt and not whole_run else []
    return [one for one in _elsewhere(session) if one.attempt not in spared]


def _elsewhere(session: Session) -> list[HostSession]:
    """The live hosts whose processes this one cannot signal."""
    unheard = [session.member(host) for host in session.hosts if is_unheard(host)]
    return [
        one
        for one in session.members
        if (one.is_alive_here or one in unheard) and one.recording and one.recording.trusted
        if one is not session or not is_local(one.recording)
    ]


def _only_starts_others(session: Session) -> bool:
    return bool(session.watch.spread and not session.own()[1].launch.ranks)


def _name(session: HostSession) -> str:
    return session.recording.started.host if session.recording else ""
