"""This module signals a recorded job, or ends all its processes and nothing else."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from dstui.common import words
from dstui.common.errors import InputError
from dstui.files.discovery import find_logs
from dstui.job.command import shell_line
from dstui.probes import procfs, roles
from dstui.probes.exit_status import send_signal
from dstui.recorder import membership
from dstui.records.events import ProcessId, StopAsked
from dstui.records.recording import Recording
from dstui.records.watch import Cancelled
from dstui.rundir.event_file import append_event, read_recording
from dstui.rundir.liveness import is_local, now_in
from dstui.rundir.run_directory import Attempt

GRACE = 10.0
_AFTER_SIGKILL = 10  # seconds after which a process that is still there will not end
_MOST_LISTED = 6


def processes_of(attempt: Attempt, recording: Recording) -> list[ProcessId]:
    if not is_local(recording):
        return []
    recorders = [started for started in recording.recorders if procfs.alive(started.recorder)]
    spared = {os.getpid()}
    for started in recorders:
        spared.update((started.recorder.pid, *started.helpers))
    roots = _roots(attempt, recording, [started.recorder for started in recorders])
    below = procfs.with_descendants([root.pid for root in roots if procfs.alive(root)])
    below = membership.without_the_cluster(below, _followed(recording))
    return [process.id for process in below if process.id.pid not in spared]


def _followed(recording: Recording) -> list[ProcessId]:
    return [process.seen.process for process in recording.unfinished]


def _roots(attempt: Attempt, recording: Recording, live_recorders: list[ProcessId]) -> list[ProcessId]:
    """Every process of the job is one of these, or below one."""
    roots = _followed(recording)
    roots += live_recorders  # orphans are their children
    if recording.ended:
        roots += recording.ended.leftovers
    roots += membership.marked(attempt)
    if live_recorders and recording.started.watched:
        roots += _log_writers(recording)
    return roots


def _log_writers(recording: Recording) -> list[ProcessId]:
    """They are tee and wrappers, but only those of the logs that the user named and the job itself writes."""
    written = {
        recording.logs[number].found.path
        for process in recording.unfinished
        for number in process.logs & recording.logs.keys()
    }
    named = find_logs([Path(path) for path in recording.started.watched])
    return membership.writing(path for path in named if str(path) in written)


def what_would_stop(attempt: Attempt) -> list[str]:
    """It returns lines for the question before a stop: the topmost processes, and a wrapper that would go on."""
    recording = read_recording(attempt.events, processes_only=True)
    if not recording:
        return []
    pids = {process.pid for process in processes_of(attempt, recording)}
    if not pids:
        return []
    parents = _parents_of_topmost(pids)
    lines = [f"{words.plural(len(pids), 'process', 'processes')}, at and below:"]
    for pid in list(parents)[:_MOST_LISTED]:
        lines.append(f"  {pid}  {words.shortened(shell_line(procfs.argv(pid)), 100)}")
    if len(parents) > _MOST_LISTED:
        lines.append(f"  and {len(parents) - _MOST_LISTED} more")
    if not recording.started.command:
        scripts = {roles.wrapper_script(parent) for pid, parent in parents.items() if roles.is_launcher(pid)} - {None}
        lines += [f"Its wrapper {script} is left alone, and may start a next step." for script in scripts]
    return lines


def _parents_of_topmost(pids: set[int]) -> dict[int, int]:
    """It maps each process whose parent is none of these to that parent."""
    parents = {}
    for pid in sorted(pids):
        found = procfs.stat(pid)
        if found and found.parent not in pids:
            parents[pid] = found.parent
    return parents


def stop_job(attempt: Attempt, grace: float | None = GRACE, cancels: bool = True) -> int:
    """It sends SIGTERM to every process, and SIGKILL to what is left after the grace time. It returns their number.

    Without a grace time it sends SIGKILL alone. `cancels` is for the user's stop, which no attempt may follow.
    """
    recording = _recording_to_stop(attempt)
    if cancels:
        append_event(attempt.watch, Cancelled(now_in(recording)))
    first_signal = signal.SIGKILL if grace is None else signal.SIGTERM
    told: set[ProcessId] = set()
    deadline = time.monotonic() + (grace or 0)
    while left := {*processes_of(attempt, recording), *filter(procfs.alive, told)}:
        if not told:
            append_event(attempt.events, StopAsked(now_in(recording), first_signal))
        if time.monotonic() > deadline + _AFTER_SIGKILL:
            pids = ", ".join(str(process.pid) for process in left)
            raise InputError(f"SIGKILL did not end pid {pids}: another user's, or blocked in the kernel", exit_status=1)
        # Parents first, so that no wrapper goes on to its next step.
        for process in sorted(left, key=lambda process: (process.born, process.pid)):
            if process not in told:
                send_signal(process, first_signal)
                send_signal(process, signal.SIGCONT)
            elif time.monotonic() > deadline:
                send_signal(process, signal.SIGKILL)
        told |= left
        time.sleep(0.05)
    return len(told)


def _recording_to_stop(attempt: Attempt) -> Recording:
    """It raises InputError where a stop could hit processes that are not this job's."""
    recording = read_recording(attempt.events, processes_only=True)
    if not recording:
        raise InputError(f"the recording in {attempt.run} is empty or damaged")
    if not recording.trusted:
        raise InputError(f"{attempt.run} is a copy or another user's, so its pids are not acted on")
    if not is_local(recording) and not recording.ended:
        raise InputError(f"this job was recorded on {recording.started.host}, or before a reboot: stop it there")
    if not recording.started.command and recording.runs_side_by_side():
        raise InputError("these logs belong to several jobs: attach to one job's log to stop that one")
    return recording


def forward_signal(attempt: Attempt, recording: Recording, number: int) -> None:
    """INT and TERM go to the job's process group. USR1 and USR2 go to CMD alone: they would kill a launcher."""
    job = recording.job
    if not job:
        return
    if number in (signal.SIGUSR1, signal.SIGUSR2):
        send_signal(job.seen.process, number)
        return
    append_event(attempt.watch, Cancelled(now_in(recording), number))
    if number == signal.SIGTERM and "SLURM_JOB_ID" in os.environ and _reached_everyone(attempt):
        return
    append_event(attempt.events, StopAsked(now_in(recording), number, forwarded=True))
    _signal_group(recording, job.pid, number)


def _signal_group(recording: Recording, group: int, number: int) -> None:
    live = list(filter(procfs.alive, _followed(recording)))
    with suppress(OSError):
        if any(os.getpgid(process.pid) == group for process in live):
            _signal_members(group, number, live)
            return
    for process in live:  # orphaned ranks in sessions of their own
        send_signal(process, number)


def _signal_members(group: int, number: int, own: list[ProcessId]) -> None:
    """The daemons of a cluster that a wrapper has started stay in its process group."""
    members = procfs.members_of(group)
    signalled = membership.without_the_cluster(members, own)
    if signalled == members:
        os.killpg(group, number)
        return
    for process in signalled:
        send_signal(process.id, number)


def _reached_everyone(attempt: Attempt) -> bool:
    """Slurm signals a step's whole cgroup, the recorder too. A second SIGTERM would cut the job's clean-up short."""
    deadline = time.monotonic() + 1
    while time.monotonic() < deadline:
        with suppress(OSError):
            attempt.sigterm.unlink()
            return True
        time.sleep(0.02)
    return False
