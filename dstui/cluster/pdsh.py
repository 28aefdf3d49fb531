"""The deepspeed runner starts its nodes through pdsh, whose arguments are the job's real host list."""

import base64
import json
import os
from contextlib import suppress

from dstui.common.frozen import frozen
from dstui.control.ssh import pdsh_options
from dstui.job.command_lines import launcher_in
from dstui.job.flags import Flags
from dstui.job.launchers.deepspeed import NODE_LAUNCHER, DeepSpeed, node_launcher_flags
from dstui.probes import procfs
from dstui.recorder.membership import MARKER
from dstui.records.recording import Recording


@frozen
class Pdsh:
    pid: int
    runner: int
    began: float
    hosts: tuple[str, ...]  # in the order of their node ranks
    words: tuple[str, ...]  # by which the launcher is known on each
    options: tuple[str, ...]
    environment: dict[str, str]


def find_pdsh(recording: Recording) -> Pdsh | None:
    runners = [process.pid for process in recording.unfinished if launcher_in(process.seen.argv) == DeepSpeed.name]
    for process in procfs.with_descendants(runners):
        if process.name.startswith("pdsh") and (pdsh := _read_pdsh(process)):  # Debian's is pdsh.bin
            return pdsh
    return None


def _read_pdsh(process: procfs.Stat) -> Pdsh | None:
    """It returns None for a pdsh that starts no launchers."""
    pid = process.id.pid
    argv = procfs.argv(pid)
    flags = node_launcher_flags(argv)
    hosts = _hosts_in(flags.value("--world_info") or "")
    if not hosts:
        return None
    tokens = [*flags.uses("--world_info"), *flags.uses("--master_port")]
    words = tuple(flags.words[token.start] for token in tokens)
    environment = procfs.environment(pid) or dict(os.environ)
    environment.pop(MARKER, None)  # or `dstui stop` would take the links for part of the job
    options = pdsh_options(environment)
    if user := Flags(argv[1 : argv.index(NODE_LAUNCHER)]).value("-l"):
        options += ["-l", user]
    return Pdsh(pid, process.parent, procfs.began(process.id), hosts, words, tuple(options), environment)


def _hosts_in(world_info: str) -> tuple[str, ...]:
    """The hosts come from --world_info, because pdsh cuts up its own -w list in place."""
    with suppress(ValueError, TypeError):
        return tuple(map(str, json.loads(base64.urlsafe_b64decode(world_info))))
    return ()
