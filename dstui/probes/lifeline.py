"""This module tells whether the end of this process would take the job with it."""

import os

from dstui.probes import procfs, roles

_INITS = frozenset({"tini", "tini-static", "docker-init", "dumb-init", "catatonit", "podman-init"})
_RELAYS = roles.SHELLS | {"timeout", "env", "sudo", "gosu", "runuser", "uv"}


def why_leaving_ends_the_job() -> str | None:
    if os.getpid() == 1:
        return "dstui is process 1 of this container, so the container stops when it leaves."
    process = procfs.stat(os.getppid())
    while process and not roles.is_interactive_shell(process):
        name = roles.program(process.id.pid) or process.name
        if name == "slurmstepd":
            return "dstui is this Slurm step's command, so Slurm ends the step when it leaves."
        if process.id.pid == 1 and name in _INITS | _RELAYS:
            return "dstui is this container's command, so the container stops when it leaves."
        if name not in _RELAYS:
            break
        process = procfs.stat(process.parent)
    return None
