"""This module tells how a job is spread over machines, and what that means for a resume."""

import posixpath

from dstui.common import words
from dstui.job.command_lines import without_interpreter
from dstui.job.config import JobConfig
from dstui.job.launchers import asked_ranks, spans_nodes
from dstui.job.launchers.mpi import Mpi
from dstui.job.launchers.srun import Srun
from dstui.job.resuming import VARIABLE
from dstui.records.diagnosis import Fix
from dstui.records.recording import Process, Recording
from dstui.rundir.lineage import name_in_run
from dstui.rundir.run_directory import Attempt
from dstui.session.host_session import HostSession
from dstui.session.session import Session


class OwnCommand(Session):
    """Its fixes are for this host's command, whichever host has failed: each has its own node rank."""

    def job(self) -> JobConfig:
        if self.watch.spread or self.source is self.home:
            return super().job()
        return self.home.read_job(self.home.verdict())


def own_session(attempt: Attempt) -> Session:
    session = OwnCommand(attempt=attempt, tracks_progress=True)
    session.poll()
    return session


def is_on_each_node(session: Session) -> bool:
    """It tells whether the job needs more than this dstui's command."""
    assert session.recording
    if session.watch.spread or steps_in(session.recording):
        return False
    return len(members(session)) > 1 or _expected_members(session) > 1


def members(session: Session) -> dict[str, HostSession]:
    """It returns the hosts that have a dstui of their own, by the names of their attempts."""
    return {
        name_in_run(host.attempt): host
        for host in session.host_sessions
        if host.attempt and host.recording and not host.recording.started.relayed
    }


def keeps_the_spares(session: Session) -> bool:
    found = members(session)
    return not found or found[min(found)] is session.home


def label(host: HostSession) -> str:
    assert host.recording
    started = host.recording.started
    task = started.task
    return f"{started.host} task {task.number}" if task and task.number_on_host and task.number else started.host


def why_not_all_are_recorded(session: Session) -> str | None:
    recording = session.recording
    assert recording
    if session.watch.spread:
        unrecorded = next(iter(session.other_hosts.unrecorded()), None)
        if not unrecorded:
            return None
        why = f" ({unrecorded.problem})" if unrecorded.problem else ""
        return f"{unrecorded.host} was not recorded{why}, so dstui cannot show that its ranks are gone"
    if steps := steps_in(recording):
        # It exits by itself only when Slurm has ended all tasks of its step.
        if all(step.status is not None and step.status >= 0 for step in steps):
            return None
        return f"{Srun.name} was not seen to exit by itself, so dstui cannot show that its tasks are gone"
    launch = session.home.verdict().launch
    if _named(recording, Mpi.programs) and len(launch.ranks) < (launch.world_size or 1):
        return f"not all ranks of {Mpi.name} ran on this host, so dstui cannot show that they are gone"
    return _why_members_are_missing(session)


def why_it_would_miss_the_variable(session: Session, fix: Fix) -> str | None:
    """pdsh hands on none of the environment by itself."""
    job = session.job()
    if not session.watch.spread or not any(line.startswith(f"+ {VARIABLE}=") for line in fix.diff):
        return None
    if VARIABLE not in job.script.source or any(
        VARIABLE in text for text in (*(job.typed or ()), *job.wrappers.values())
    ):
        return None
    return (
        f"its script reads {VARIABLE}, which is not passed on to the ranks of a hostfile: start it from a shell script "
        f'that gives "${VARIABLE}" as an argument, or writes it into .deepspeed_env'
    )


def steps_in(recording: Recording) -> list[Process]:
    """It returns the srun processes below the command."""
    found = _named(recording, (Srun.name,))
    pids = {process.pid for process in found}
    return [process for process in found if process.seen.parent not in pids]


def _named(recording: Recording, names: tuple[str, ...]) -> list[Process]:
    return [
        process
        for process in (*recording.processes, *recording.programs)
        if (argv := without_interpreter(process.seen.argv)) and posixpath.basename(argv[0]) in names
    ]


def _expected_members(session: Session) -> int:
    assert session.recording
    job, task = session.job(), session.recording.started.task
    # A batch script has the variables of a task, but is in no step.
    is_batch_script = task and not task.group and "SLURM_JOB_ID" in session.recording.context.variables
    tasks = task.count if task and not is_batch_script else None
    asked = asked_ranks(job.command)[1] if job.command else None
    return max(job.nodes, asked or 1, tasks or 1, 2 if spans_nodes(job.typed or ()) else 1)


def _why_members_are_missing(session: Session) -> str | None:
    assert session.attempt
    found, expected = len(members(session)), _expected_members(session)
    if found < expected:
        return (
            f"it runs on several nodes or as several tasks, and this run directory holds {found} of {expected}: "
            "give them all the same --run-dir"
        )
    finder = session.other_hosts.finder
    if finder and (doubtful := finder.in_doubt(session.attempt)):
        names = words.shortened(", ".join(attempt.host for attempt in doubtful), 200)
        return f"dstui cannot tell whether what ran on {names} is part of this job"
    return None
