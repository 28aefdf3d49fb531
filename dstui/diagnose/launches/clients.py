"""This module finds the client, such as `docker run` or ssh, behind which a launch's training ran."""

from dstui.diagnose import thresholds
from dstui.diagnose.launches.launch import Launch
from dstui.diagnose.launches.proof import runs_python
from dstui.job.clients import Client, client_in
from dstui.records.recording import Recording


def client_of(launch: Launch, recording: Recording, time: float) -> Client | None:
    """It is the command itself, or what a script ran at that time. A tunnel beside a local training is none."""
    if launch.ranks:
        return None
    if client := client_in(recording.started.command or (), bool(recording.job and recording.job.seen.other_daemon)):
        return client
    processes = [*recording.processes, *recording.programs]
    running = [process for process in processes if process.end > time - thresholds.LAUNCHER_CLEAN_UP]
    clients = [client_in(process.seen.argv, process.seen.other_daemon) for process in running]
    if any(runs_python(process) and not client for process, client in zip(running, clients, strict=True)):
        return None
    return next(filter(None, reversed(clients)), None)
