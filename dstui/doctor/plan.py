"""What the checks look at: this machine, and the job that a command would start on it."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from dstui.common.errors import InputError
from dstui.common.frozen import frozen
from dstui.job.command import JobCommand, as_count
from dstui.job.config import JobConfig
from dstui.job.files import Files
from dstui.job.hostfile import hosts_of
from dstui.job.launchers import asked_gpus, asked_ranks, is_factory, launcher_of, split_command
from dstui.job.reading import understood
from dstui.probes import host
from dstui.probes.cgroup import cgroup_of
from dstui.records.diagnosis import Fix
from dstui.records.events import Gpu
from dstui.session.fix_files import fix_folder

OK, WARN, FAIL, SKIPPED = "ok", "warn", "fail", "skipped"


@frozen
class Outcome:
    status: str
    detail: str
    fixes: Sequence[Fix] = ()


@frozen
class Plan:
    job: JobConfig
    gpus: tuple[Gpu, ...]  # all of the machine's
    gpu_problem: str | None
    devices: list[str] | None  # those that the command may use; None for all
    memory: tuple[int, int] | None  # used and total
    cgroup: str | None
    environment: str

    @property
    def launches(self) -> bool:
        """Whether the command shows its launcher. A wrapper script does not."""
        return bool(self.job.command and (launcher_of(self.job.command) or is_factory(self.job.command)))

    @property
    def on_cpu(self) -> bool:
        variables, command = self.job.variables, self.job.command
        return variables.get("DS_ACCELERATOR", "cuda") != "cuda" or bool(
            command and command.launcher_flags.has("--cpu")
        )

    @property
    def visible_gpus(self) -> list[Gpu]:
        if self.devices is None:
            return list(self.gpus)
        return [
            gpu
            for name in self.devices
            for gpu in self.gpus
            if name == str(gpu.index) or (name.startswith("GPU-") and (gpu.uuid or "").startswith(name))
        ]

    @property
    def used_gpus(self) -> list[Gpu]:
        return [] if self.on_cpu else self.visible_gpus[: self.job.local_size]

    @property
    def ranks(self) -> int | None:
        return self.job.local_size or len(self.used_gpus) or None


def _assigned(command: JobCommand) -> dict[str, str]:
    """The variables that are set before the launcher. A NAME=value after it belongs to one of its options."""
    before = command.launcher[: len(command.launcher) - len(command.launcher_flags.words)]
    return dict(word.split("=", 1) for word in before if "=" in word and word[0].isupper())


def make_plan(command: Sequence[str], gpus: tuple[Gpu, ...], gpu_problem: str | None) -> Plan:
    parts = split_command(command) if command else None
    variables = os.environ | (_assigned(parts) if parts else {})
    job = JobConfig(parts, tuple(command) or None, variables=variables, fix_folder=fix_folder(None))
    # Its relative paths may start in another directory, or in a container.
    moves = (
        any(
            re.search(r"^(?:docker|podman|apptainer|singularity|ssh|-C|--chdir\S*)$|(?:^|[;&(\s])(?:cd|pushd) ", word)
            for word in command[: len(command) - len(parts.script) * (not parts.written_in)]
        )
        if parts
        else False
    )
    job = understood(job, Files([] if moves else ["."]))
    cgroup = cgroup_of(os.getpid())
    limit = host.binding_limit(cgroup)
    devices = asked_gpus(parts or split_command(()), variables.get("CUDA_VISIBLE_DEVICES"))
    plan = Plan(
        job,
        gpus,
        gpu_problem,
        devices,
        host.memory(cgroup, limit),
        limit.folder if limit else None,
        host.environment_kind(os.getpid()),
    )
    if not parts or not plan.launches:
        return plan
    each, nodes = asked_ranks(parts)
    if job.accelerate and not parts.launcher_flags.has("--num_machines"):
        nodes = as_count(job.accelerate.get("num_machines")) or 1
        total = parts.launcher_flags.number("--num_processes") or as_count(job.accelerate.get("num_processes"))
        each = max(1, total // nodes) if total else None
    if is_factory(parts) and not launcher_of(parts):
        each, nodes = as_count(variables.get("NPROC_PER_NODE")), as_count(variables.get("NNODES")) or 1
    if launcher_of(parts) == "deepspeed" and (parts.launcher_flags.has("--exclude") or os.path.exists("/job/hostfile")):
        nodes = None
    with suppress(InputError):  # the check of the hosts reports it
        if hosts := hosts_of(parts):
            return replace(plan, job=replace(job, local_size=max(hosts.values()), world_size=sum(hosts.values())))
    each = each or len(plan.used_gpus) or None
    return replace(plan, job=replace(job, local_size=each, world_size=each * nodes if each and nodes else None))
