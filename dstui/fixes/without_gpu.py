"""This fix leaves a broken GPU out of the job's own command."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace

from dstui.common.frozen import frozen
from dstui.fixes.change import changed, with_variables
from dstui.job.command import JobCommand, as_count
from dstui.job.command_lines import is_python
from dstui.job.config import TOTAL, JobConfig
from dstui.job.edits import with_config_value
from dstui.job.environment import is_env, with_assignments
from dstui.job.launchers import launcher_of
from dstui.job.launchers.deepspeed import selected_slots
from dstui.records.diagnosis import RESULT, Fix

_DEVICES = "CUDA_VISIBLE_DEVICES"
_DEEPSPEEDS_CHOICES = ("--num_gpus", "--num_nodes", "--exclude")  # it refuses each beside --include


@frozen
class Seats:
    """These are a host's GPUs, as the job's CUDA_VISIBLE_DEVICES would name them."""

    host: str
    broken: str
    kept: tuple[str, ...]  # in the order of the ranks
    spare: str | None = None  # it was idle, and takes the place of a job's only GPU


def without_the_gpu(title: str, job: JobConfig, seats: Seats | None) -> Fix:
    if seats and not seats.kept and seats.spare and job.world_size in (None, 1):
        moved = Fix(title, f"GPU {seats.spare} was idle. Take it if it is yours to use.")
        return _on_the_devices(moved, job, job, replace(seats, kept=(seats.spare,))) or _in_words(title, job)
    if not seats or not seats.kept or not job.world_size or job.data_parallel != job.world_size:
        return _in_words(title, job)
    ranks = job.world_size - 1
    detail = (
        f"That leaves {ranks} of {job.world_size} ranks, so the global batch is smaller. Another node would keep it."
    )
    if job.zero and job.zero.stage:
        detail += " Fewer ranks load a ZeRO checkpoint only after `python -m deepspeed.checkpoint.ds_to_universal`."
    fewer = _on_the_devices(Fix(title, detail, effect=RESULT), job, _with_ranks(job, ranks), seats)
    return fewer or _in_words(title, job)


def _in_words(title: str, job: JobConfig) -> Fix:
    is_deepspeeds = job.command and launcher_of(job.command) == "deepspeed"
    how = "deepspeed's --exclude HOST:GPU" if is_deepspeeds else _DEVICES
    detail = f"Leave it out with {how}, or take another node. Fewer ranks make a smaller global batch."
    return Fix(title, detail, effect=RESULT)


def _with_ranks(job: JobConfig, ranks: int) -> JobConfig:
    """DeepSpeed refuses a total that does not add up."""
    total = as_count(job.config.get(TOTAL)) if job.config else None
    return with_config_value(job, TOTAL, total // job.world_size * ranks) if total and job.world_size else job


def _on_the_devices(fix: Fix, before: JobConfig, after: JobConfig, seats: Seats) -> Fix | None:
    """It returns None where dstui does not know how the ranks are given their GPUs."""
    if not before.command or before.variable("ROCR_VISIBLE_DEVICES"):  # that one renumbers the GPUs
        return None
    if not launcher_of(before.command) and before.world_size in (None, 1):
        return with_variables(fix, before, **{_DEVICES: ",".join(seats.kept)})
    command = _edited(before.command, seats, before)
    return changed(fix, before, replace(after, command=command)) if command else None


def _edited(command: JobCommand, seats: Seats, job: JobConfig) -> JobCommand | None:
    launcher, devices, spans_nodes = launcher_of(command), ",".join(seats.kept), job.nodes > 1
    if launcher == "deepspeed":
        return _for_deepspeed(command, seats, spans_nodes)
    if spans_nodes:
        return None
    if launcher == "torchrun":
        variable = "HIP_VISIBLE_DEVICES" if job.on_rocm and job.variable(_DEVICES) is None else _DEVICES
        return _seeing(command.with_launcher_flag("--nproc_per_node", len(seats.kept)), variable, devices)
    if launcher == "accelerate" and (len(seats.kept) > 1 or not command.launcher_flags.has("--multi_gpu")):
        return command.with_launcher_flag("--num_processes", len(seats.kept)).with_launcher_flag("--gpu_ids", devices)
    return None


def _seeing(command: JobCommand, variable: str, devices: str) -> JobCommand | None:
    """A variable would not get through a wrapper such as `docker run`, and srun sets this one itself."""
    program = posixpath.basename(command.launcher[0])
    if program != "torchrun" and not is_env(command.launcher) and not is_python(program):
        return None
    return replace(command, launcher=with_assignments(command.argv, {variable: devices})[: -len(command.script)])


def _for_deepspeed(command: JobCommand, seats: Seats, spans_nodes: bool) -> JobCommand | None:
    flags = command.launcher_flags
    if not all(map(str.isdecimal, (seats.broken, *seats.kept))):
        return None
    if not spans_nodes and not flags.has("--hostfile"):
        host = next((host for host, _ in selected_slots(flags.value("--include"))), "localhost")
        for flag in filter(flags.has, _DEEPSPEEDS_CHOICES):
            command = command.without_launcher_flag(flag)
        return command.with_launcher_flag("--include", _selection([(host, seats.kept)]))
    if included := selected_slots(flags.value("--include")):
        if all(host != seats.host for host, _ in included):
            return None
        hosts = [(host, seats.kept if host == seats.host else slots) for host, slots in included]
        return command.with_launcher_flag("--include", _selection(hosts))
    if flags.has("--num_gpus") or flags.has("--num_nodes") or flags.has("--no_ssh"):
        return None
    excluded = dict(selected_slots(flags.value("--exclude")))
    excluded[seats.host] = [*excluded.get(seats.host, []), seats.broken]
    return command.with_launcher_flag("--exclude", _selection(list(excluded.items())))


def _selection(hosts: Sequence[tuple[str, Sequence[str]]]) -> str:
    return "@".join(f"{host}:{','.join(slots)}" if slots else host for host, slots in hosts)
