"""Signal a recorded job, or end all its processes and nothing else."""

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


def processes_of(attempt: Attempt, recording: Recording) -> list[ProcessId]:
    if not is_local(recording):
        return []
    recorders = [started for started in recording.recorders if procfs.alive(started.recorder)]
    roots = [process.seen.process for process in recording.unfinished]
    roots += [started.recorder for started in recorders]  # orphans are their children
    roots += recording.ended.leftovers if recording.ended else ()
    roots += membership.marked(attempt)
    if recorders and recording.started.watched:
        # tee and wrappers, but only those of the logs that the user named and the job itself writes.
        written = {
            recording.logs[n].found.path
            for process in recording.unfinished
            for n in process.logs & recording.logs.keys()
        }
        named = find_logs([Path(path) for path in recording.started.watched])
        roots += membership.writing(path for path in named if str(path) in written)
    spared = {os.getpid(), *(pid for started in recorders for pid in (started.recorder.pid, *started.helpers))}
    below = procfs.with_descendants([root.pid for root in roots if procfs.alive(root)])
    return [process.id for process in below if process.id.pid not in spared]


def what_would_stop(attempt: Attempt) -> list[str]:
    """Lines for the question before a stop: the topmost processes, and a wrapper that would go on."""
    recording = read_recording(attempt.events, processes_only=True)
    if not recording or not (processes := processes_of(attempt, recording)):
        return []
    pids = {process.pid for process in processes}
    tops = [found for pid in sorted(pids) if (found := procfs.stat(pid)) and found.parent not in pids]
    lines = [f"{words.plural(len(pids), 'process', 'processes')}, at and below:"]
    lines += [f"  {top.id.pid}  {words.shortened(shell_line(procfs.argv(top.id.pid)), 100)}" for top in tops[:6]]
    lines += [f"  and {len(tops) - 6} more"] * (len(tops) > 6)
    scripts = {roles.wrapper_script(top.parent) for top in tops if roles.is_launcher(top.id.pid)} - {None}
    if not recording.started.command:
        lines += [f"Its wrapper {script} is left alone, and may start a next step." for script in scripts]
    return lines


def stop_job(attempt: Attempt, grace: float = GRACE) -> int:
    """SIGTERM to every process, and SIGKILL to what is left after the grace time. Returns how many there were."""
    if not (recording := read_recording(attempt.events, processes_only=True)):
        raise InputError(f"the recording in {attempt.run} is empty or damaged")
    if not recording.trusted:
        raise InputError(f"{attempt.run} is a copy or another user's, so its pids are not acted on")
    if not is_local(recording) and not recording.ended:
        raise InputError(f"this job was recorded on {recording.started.host}, or before a reboot: stop it there")
    if not recording.started.command and recording.runs_side_by_side():
        raise InputError("these logs belong to several jobs: attach to one job's log to stop that one")
    append_event(attempt.watch, Cancelled(now_in(recording)))
    told: set[ProcessId] = set()
    deadline = time.monotonic() + grace
    while left := {*processes_of(attempt, recording), *filter(procfs.alive, told)}:
        if not told:
            append_event(attempt.events, StopAsked(now_in(recording), signal.SIGTERM))
        if time.monotonic() > deadline + 10:
            pids = ", ".join(str(process.pid) for process in left)
            raise InputError(f"SIGKILL did not end pid {pids}: another user's, or blocked in the kernel", exit_status=1)
        # Parents first, so that no wrapper goes on to its next step.
        for process in sorted(left, key=lambda process: (process.born, process.pid)):
            if process not in told:
                send_signal(process, signal.SIGTERM)
                send_signal(process, signal.SIGCONT)
            elif time.monotonic() > deadline:
                send_signal(process, signal.SIGKILL)
        told |= left
        time.sleep(0.05)
    return len(told)


def forward_signal(attempt: Attempt, recording: Recording, number: int) -> None:
    """INT and TERM go to the job's process group. USR1 and USR2 go to CMD alone: they would kill a launcher."""
    if not (job := recording.job):
        return
    if number in (signal.SIGUSR1, signal.SIGUSR2):
        send_signal(job.seen.process, number)
        return
    append_event(attempt.watch, Cancelled(now_in(recording)))
    if number == signal.SIGTERM and "SLURM_JOB_ID" in os.environ and _reached_everyone(attempt):
        return
    append_event(attempt.events, StopAsked(now_in(recording), number, forwarded=True))
    live = [process.seen.process for process in recording.unfinished if procfs.alive(process.seen.process)]
    with suppress(OSError):
        if any(os.getpgid(process.pid) == job.pid for process in live):
            os.killpg(job.pid, number)
            return
    for process in live:  # orphaned ranks in sessions of their own
        send_signal(process, number)


def _reached_everyone(attempt: Attempt) -> bool:
    """Slurm signals a step's whole cgroup, the recorder too. A second SIGTERM would cut the job's clean-up short."""
    deadline = time.monotonic() + 1
    while time.monotonic() < deadline:
        with suppress(OSError):
            attempt.sigterm.unlink()
            return True
        time.sleep(0.02)
    return False
