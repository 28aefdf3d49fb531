"""A plan is what the checks look at: this machine, and the job that a command would start on it."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Final

from dstui.common.errors import InputError
from dstui.common.frozen import frozen
from dstui.job.acceptance import REFUSED
from dstui.job.command import JobCommand
from dstui.job.config import JobConfig
from dstui.job.files import Files
from dstui.job.footprint import Footprint
from dstui.job.hostfile import hosts_of
from dstui.job.installed import installation_of
from dstui.job.launchers import asked_gpus, asked_ranks, gpus_left_out, launcher_of, split_command
from dstui.job.layouts import accelerates_layout
from dstui.job.reading import read_config, versions_in
from dstui.probes import host
from dstui.probes.cgroup import cgroup_of
from dstui.probes.gpu import amd
from dstui.probes.gpu.registry import VENDORS
from dstui.probes.gpu.vendor import Problem, Vendor
from dstui.records.diagnosis import Fix
from dstui.records.events import (
    DEFAULT_GPU_VENDOR,
    EnvironmentKind,
    Gpu,
    asks_for_bus_order,
    gpu_named,
    numbers_are_known,
    usable_gpus,
)
from dstui.records.watch import CheckStatus
from dstui.session.fix_files import fix_folder

OK: Final = "ok"
WARN: Final = "warn"
FAIL: Final = "fail"
SKIPPED: Final = "skipped"

_GOES_ELSEWHERE = r"^(?:docker|podman|apptainer|singularity|ssh|-C|--chdir\S*)$|(?:^|[;&(\s])(?:cd|pushd) "


@frozen
class Outcome:
    status: CheckStatus
    detail: str
    fixes: Sequence[Fix] = ()
    estimate: Footprint | None = None  # only the check of GPU memory has one


@frozen
class Plan:
    job: JobConfig
    gpus: tuple[Gpu, ...]  # all of the machine's
    gpu_problem: Problem | None
    gpu_vendor: Vendor
    devices: list[str] | None  # those that the command may use; None for all
    memory: tuple[int, int] | None  # used and total
    cgroup: str | None
    environment: EnvironmentKind

    @property
    def launches(self) -> bool:
        """It tells whether the command shows its launcher. A wrapper script does not."""
        return bool(self.job.command and (launcher_of(self.job.command) or self.job.framework.starts_ranks(self.job)))

    @property
    def on_cpu(self) -> bool:
        accelerator = self.job.variables.get("DS_ACCELERATOR")
        if accelerator not in (None, self.gpu_vendor.accelerator):
            return True
        return self.job.launcher_value("--cpu") is not None or self.job.framework.runs_on_cpu(self.job)

    @property
    def visible_gpus(self) -> list[Gpu]:
        """Unless `knows_its_gpus`, they only stand for as many others."""
        if self.devices is None:
            return usable_gpus(self.gpus)
        named = (gpu_named(device, self.gpus) for device in self.devices)
        return list(filter(None, takewhile(bool, named)))  # CUDA stops at an entry that is no GPU

    @property
    def used_gpus(self) -> list[Gpu]:
        return [] if self.on_cpu else self.visible_gpus[: self.job.local_size]

    @property
    def knows_numbers(self) -> bool:
        return numbers_are_known(self.gpus, self.gpu_vendor.name, asks_for_bus_order(self.job.variables))

    @property
    def knows_its_gpus(self) -> bool:
        if self.knows_numbers or (self.devices is not None and not any(map(str.isdigit, self.devices))):
            return True
        usable = usable_gpus(self.gpus)
        return self.used_gpus == usable and not any(gpu.slices for gpu in usable)

    @property
    def gpu_count(self) -> int | None:
        """It is the number that the job takes. How many of several slices CUDA counts depends on its version."""
        used = self.used_gpus
        return None if len(used) > 1 and any(gpu.slices for gpu in used) else len(used) or None

    @property
    def ranks(self) -> int | None:
        return self.job.local_size or self.gpu_count


def make_plan(
    command: Sequence[str], gpus: tuple[Gpu, ...], gpu_problem: Problem | None, gpu_vendor: str = DEFAULT_GPU_VENDOR
) -> Plan:
    parts = split_command(command) if command else None
    variables = os.environ | (parts.variables if parts else {})
    job = JobConfig(parts, tuple(command) or None, variables=variables, fix_folder=fix_folder(None))
    folders = [] if parts and _goes_elsewhere(command, parts) else ["."]
    if folders:
        job = replace(job, versions=versions_in(installation_of(command, os.environ)))
    vendor = VENDORS[gpu_vendor]
    cgroup = cgroup_of(os.getpid())
    limit = host.binding_limit(cgroup)
    plan = Plan(
        job=read_config(job, Files(folders)),
        gpus=gpus,
        gpu_problem=gpu_problem,
        gpu_vendor=vendor,
        devices=_devices(parts or split_command(()), vendor, variables),
        memory=host.memory(cgroup, limit),
        cgroup=limit.folder if limit else None,
        environment=host.environment_kind(os.getpid()),
    )
    if not parts or not plan.launches:
        return plan
    if plan.devices is None and (left_out := gpus_left_out(parts, os.uname().nodename)):
        numbers = map(str, range(len(usable_gpus(gpus))))
        plan = replace(plan, devices=[number for number in numbers if number not in left_out])
    local_size, world_size = _sizes(plan, parts)
    return replace(plan, job=replace(plan.job, local_size=local_size, world_size=world_size))


def _devices(parts: JobCommand, vendor: Vendor, variables: Mapping[str, str]) -> list[str] | None:
    here = os.uname().nodename
    if vendor is amd.VENDOR:  # it heeds three variables, and launchers set CUDA's
        return amd.chosen_devices(asked_gpus(parts, variables.get("CUDA_VISIBLE_DEVICES"), here), variables)
    return asked_gpus(parts, variables.get(vendor.devices_variable), here)


def _goes_elsewhere(command: Sequence[str], parts: JobCommand) -> bool:
    """It tells whether the command's relative paths may start in another directory, or in a container."""
    if not parts.written_in:
        command = command[: len(command) - len(parts.script)]
    return any(re.search(_GOES_ELSEWHERE, word) for word in command)


def _sizes(plan: Plan, parts: JobCommand) -> tuple[int | None, int | None]:
    """It returns the number of ranks on a host, and in all."""
    with suppress(InputError):  # the check of the hosts reports it
        if slots := hosts_of(parts):
            return max(slots.values()), sum(slots.values())
    ranks_per_host, hosts = _requested_layout(plan, parts)
    ranks_per_host = ranks_per_host or plan.gpu_count
    if not ranks_per_host or not hosts or _may_use_other_hosts(parts):
        return ranks_per_host, None
    return ranks_per_host, ranks_per_host * hosts


def _requested_layout(plan: Plan, parts: JobCommand) -> tuple[int | None, int | None]:
    """It returns the number of ranks on a host, and the number of hosts."""
    job = plan.job
    if launcher_of(parts) == "accelerate":
        return accelerates_layout(job)
    if launcher_of(parts):
        return asked_ranks(parts, job.variables)
    if plan.visible_gpus and job.framework.start(job, len(plan.visible_gpus), None) == REFUSED:
        return 1, 1  # it starts no launcher, whatever the variables say
    return job.framework.layout(job)


def _may_use_other_hosts(parts: JobCommand) -> bool:
    if launcher_of(parts) != "deepspeed":
        return False
    return os.path.exists("/job/hostfile")
