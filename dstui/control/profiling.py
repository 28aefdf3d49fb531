"""This module profiles a recorded job on all its hosts, and keeps the profile in the run directory."""

from collections.abc import Callable
from dataclasses import replace

from dstui.common import words
from dstui.common.errors import InputError, reason
from dstui.common.frozen import frozen
from dstui.control.everywhere import Reach, reach_of
from dstui.control.host_sampling import running_ranks, sample_host
from dstui.control.log_parts import LogPlace, log_places, read_parts
from dstui.profiling.explain import explain_profile
from dstui.profiling.hindrances import Circumstances, with_hindrances
from dstui.records.machine import Port
from dstui.records.profile import HostSamples, Profile
from dstui.rundir.liveness import is_over
from dstui.rundir.profiles import keep_profile, last_profile
from dstui.rundir.requests import SampleRequests
from dstui.rundir.run_directory import Attempt
from dstui.session.fix_files import with_files_written
from dstui.session.session import Session


@frozen
class Plan:
    """It is all that a profile needs of a session, so that another thread can take it."""

    attempt: Attempt
    ranks: tuple[tuple[int | None, int], ...]  # on this host, with their pids
    ports: tuple[Port, ...]
    reach: Reach
    circumstances: Circumstances  # still without the logs
    logs: tuple[LogPlace, ...]


def profile_job(session: Session, seconds: float) -> Profile:
    """The session must have been polled. It raises InputError for a job that cannot be sampled."""
    return take_profile(plan_of(session), seconds)


def plan_of(session: Session) -> Plan:
    """It raises InputError for a job that cannot be sampled."""
    recording, attempt, reach = session.recording, session.attempt, reach_of(session)
    if not recording or not attempt or (is_over(recording) and not reach.others):
        raise InputError(_has_ended(session))
    if not recording.trusted:
        raise InputError(f"{attempt.run} is a copy, or another user's: profile the job where it was recorded")
    ranks = running_ranks(recording) if reach.has_ranks_here else ()
    if not ranks and not reach.others and not reach.cut_off:
        raise InputError("no rank of the job runs now: it is starting or ending")
    recordings = [host.recording for host in session.host_sessions if host.recording]
    variables = {name: value for one in recordings for name, value in one.context.variables.items()}
    circumstances = Circumstances(session.job(), variables=variables)
    return Plan(attempt, ranks, tuple(recording.ports.values()), reach, circumstances, log_places(session))


def take_profile(plan: Plan, seconds: float, goes_on: Callable[[], bool] = lambda: True) -> Profile:
    """It raises InputError if no host gives samples, or once `goes_on` has said no."""
    with SampleRequests(list(plan.reach.others), seconds) as asked:
        own = [sample_host(plan.ranks, seconds, goes_on, plan.ports)] if plan.ranks else []
        answers = asked.wait(goes_on)
    if not goes_on():
        raise InputError("the profile was given up")
    hosts = own + [replace(answer, host=plan.reach.others[attempt]) for attempt, answer in answers.items()]
    notes = _silent([name for attempt, name in plan.reach.others.items() if attempt not in answers])
    notes += _left_out(plan.reach)
    if not any(host.ranks for host in hosts):
        raise InputError(" ".join(["no rank of the job could be sampled.", *notes]))
    profile = explained(hosts, replace(plan.circumstances, logs=tuple(map(read_parts, plan.logs))))
    profile = replace(profile, notes=(*notes, *profile.notes))
    try:
        keep_profile(plan.attempt, profile)
    except OSError as error:
        return replace(profile, notes=(*profile.notes, f"The run directory could not keep this: {reason(error)}."))
    return profile


def explained(hosts: list[HostSamples], circumstances: Circumstances) -> Profile:
    """It also writes the files that the fixes name."""
    hosts = [host for host in hosts if host.ranks]
    profile = with_hindrances(explain_profile(hosts, circumstances.job), hosts, circumstances)
    return replace(profile, fixes=with_files_written(profile.fixes))


def _has_ended(session: Session) -> str:
    text = "the job has ended, and only a running one can be profiled: `dstui diagnose` says how it did"
    if last := last_profile(session.attempts):
        return f"{text}. `dstui report` has its last profile, which said: {words.shortened(last.summary, 300)}"
    return text


def _silent(hosts: list[str]) -> list[str]:
    if not hosts:
        return []
    return [f"No samples came from {_listed(hosts)}, whose ranks are left out. Its dstui may be older, or not running."]


def _left_out(reach: Reach) -> list[str]:
    if not reach.cut_off:
        return []
    return [f"dstui has no link to {_listed(list(reach.cut_off))}, whose ranks are left out."]


def _listed(hosts: list[str]) -> str:
    return words.shortened(words.listing(list(dict.fromkeys(hosts))), 200)
