"""This module stops a job, or takes its stacks, on all its hosts."""

import time
from collections.abc import Callable
from dataclasses import replace

from dstui.common import words
from dstui.common.errors import InputError
from dstui.common.frozen import frozen
from dstui.control.reviver import revive_watcher
from dstui.control.stop import GRACE, stop_job, what_would_stop
from dstui.probes.stacks import take_stacks
from dstui.records.watch import CONNECTED, LOST, Stack
from dstui.rundir import requests
from dstui.rundir.liveness import is_local
from dstui.rundir.run_directory import Attempt
from dstui.session.host_session import HostSession
from dstui.session.session import Session
from dstui.views.rank_rows import live_ranks

_TO_BE_HEARD = 3.0  # seconds for another host's watcher to take a request
_TO_END = 20.0  # seconds after the grace time for its recording to end


def stacks_everywhere(session: Session, meanwhile: Callable[[], None] = lambda: None) -> tuple[Stack, ...]:
    from concurrent.futures import ThreadPoolExecutor

    here = session.recording
    ranks = live_ranks(here) if here and is_local(here) and not _only_starts_others(session) else ()
    with ThreadPoolExecutor(1) as pool:
        others = pool.submit(requests.gather_stacks, _attempts_with_stacks(session), meanwhile)
        own = take_stacks(ranks)
    if session.hosts:
        own = tuple(replace(stack, host=_name(session.home)) for stack in own)
    return (*own, *others.result())


def _attempts_with_stacks(session: Session) -> list[Attempt]:
    """It returns those of the other hosts that can answer a request for stacks."""
    lost = {host.name for host in session.hosts if host.links and host.links[-1].state == LOST}
    attempts = _attempts_of([host for host in _elsewhere(session) if _name(host) not in lost])
    if session.watch.links:
        return [attempt for attempt in attempts if attempt != session.attempt]
    return attempts


@frozen
class Reach:
    """This is where a job's ranks can be looked at."""

    has_ranks_here: bool
    others: dict[Attempt, str]  # the hosts that can be asked, with their names
    cut_off: tuple[str, ...]


def reach_of(session: Session) -> Reach:
    here, asked = session.recording, _attempts_with_stacks(session)
    has_ranks_here = bool(here and is_local(here) and not _only_starts_others(session))
    others = {host.attempt: _name(host) for host in session.host_sessions if host.attempt and host.attempt in asked}
    cut_off = tuple(host for host, states in session.watch.links.items() if states[-1].state != CONNECTED)
    return Reach(has_ranks_here, others, cut_off)


def what_would_stop_everywhere(session: Session, whole_run: bool = False) -> list[str]:
    lines = what_would_stop(session.attempt) if session.attempt else []
    names = _names(_to_stop(session, whole_run))
    if names:
        opening = "And its" if lines else "Its"
        listed = words.shortened(", ".join(names), 200)
        lines.append(f"{opening} processes on {words.plural(len(names), 'host')}: {listed}")
    return lines


def stop_everywhere(
    attempt: Attempt, grace: float | None = GRACE, whole_run: bool = False, cancels: bool = True
) -> tuple[int, int]:
    """It returns the number of processes here, and of other hosts.

    It raises InputError for a host that has not stopped. `grace` and `cancels` are as for `stop_job`.
    """
    session = Session(attempt=attempt)
    session.poll(seconds=0)
    others = _to_stop(session, whole_run)
    if session.watch.spread and session.recording:
        revive_watcher(attempt, session.recording)  # it holds the links
    requested = _attempts_of(others)
    kind = requests.kind_of_stop(grace, cancels)
    _request_stop(requested, kind, grace or 0)  # they hear it first, or their ranks would fail for the loss of ours
    count = 0 if session.home in others else stop_job(attempt, grace, cancels)
    left = _wait_for_end(session, others, (grace or 0) + _TO_END)
    for other in requested:  # or it could fire when nobody expects it any more
        requests.withdraw(other, kind)

    unconfirmed = _names(left)
    if count or others:
        unconfirmed += _silent_hosts(session)
    if names := words.shortened(", ".join(dict.fromkeys(unconfirmed)), 200):
        raise InputError(f"no word from {names}: the job may still run there; end its launcher by hand", exit_status=1)
    return count, len(_names(others))


def _request_stop(attempts: list[Attempt], kind: requests.RequestKind, grace: float) -> None:
    """It returns when every host has taken its request, or has had the time to."""
    for attempt in attempts:
        requests.send(attempt, kind, grace)
    deadline = time.monotonic() + _TO_BE_HEARD
    while time.monotonic() < deadline and any((attempt.folder / kind).exists() for attempt in attempts):
        time.sleep(0.05)


def _wait_for_end(session: Session, hosts: list[HostSession], seconds: float) -> list[HostSession]:
    """It returns the hosts whose recordings have not ended in that time."""
    deadline = time.monotonic() + seconds
    while True:
        left = [host for host in hosts if host.recording and not host.recording.ended]
        if not left or time.monotonic() >= deadline:
            return left
        time.sleep(0.2)
        session.poll(seconds=0)


def _silent_hosts(session: Session) -> list[str]:
    return [
        host.name
        for host in session.hosts
        if not host.recording.ended and not host.evidence.alive and host.contact.quiet
    ]


def _to_stop(session: Session, whole_run: bool) -> list[HostSession]:
    """A host that only shares the run directory and the time is stopped only if the whole run is meant."""
    jobs = session.other_hosts.finder
    spared = jobs.in_doubt(session.attempt) if jobs and session.attempt and not whole_run else []
    return [host for host in _elsewhere(session) if host.attempt not in spared]


def _elsewhere(session: Session) -> list[HostSession]:
    """It returns the live hosts whose processes this one cannot signal."""
    unheard = [session.session_of(host) for host in session.hosts if host.is_unheard]
    found = []
    for host in session.host_sessions:
        if not host.recording or not host.recording.trusted:
            continue
        if host is session.home and is_local(host.recording):
            continue
        if host.is_alive_here or host in unheard:
            found.append(host)
    return found


def _only_starts_others(session: Session) -> bool:
    return bool(session.watch.spread and not session.home.verdict().launch.ranks)


def _attempts_of(hosts: list[HostSession]) -> list[Attempt]:
    return [host.attempt for host in hosts if host.attempt]


def _names(hosts: list[HostSession]) -> list[str]:
    """Each name comes once, although several tasks may share a machine."""
    return list(dict.fromkeys(_name(host) for host in hosts))


def _name(host: HostSession) -> str:
    return host.recording.started.host if host.recording else ""
