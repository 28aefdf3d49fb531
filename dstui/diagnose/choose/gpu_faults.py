"""A job sees a broken GPU only as a CUDA error, a crash or a wait. A recorded fault may explain that."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from dstui.common.xids import xid_of
from dstui.diagnose import thresholds
from dstui.diagnose.choose.outside import went_on
from dstui.diagnose.choose.rules import best
from dstui.diagnose.failure import Failure
from dstui.diagnose.incidents.gpu_faults import gpu_faults, gpu_of, processes_of
from dstui.diagnose.incidents.incident import GpuFault
from dstui.diagnose.verdict import Host, HostOrder, HostVerdict, Verdict
from dstui.records.watch import Hung

_GPU_ERRORS = ("gpu_hardware", "cuda_kernel_error", "gpu_unavailable")
_WAITS = ("collective_timeout", "peer_lost", "network_error")
_MUTE = ("native_crash", "unknown")
_IN_UNKNOWN_WORDS = r"(?i)\b(?:cu(?:da|blas|dnn)|nccl|nvml|hip|gpu)[a-z]{0,12}[ _]?(?:error|fail|exception)"


def with_gpu_faults(verdict: Verdict) -> Verdict:
    noticed = verdict.failure
    if not noticed or noticed.noticed or not _may_hide_a_fault(noticed):
        return verdict
    found = [(host, fault) for host in verdict.hosts or [None] for fault in _fitting(noticed, host, verdict)]
    chosen = best(found, (_is_placed, _needs_a_reboot, lambda one: _is_under_the_culprit(one[1], noticed)))
    if not chosen:
        return verdict
    host, fault = chosen
    on_that_gpu = [other for where, other in found if where is host and other.index == fault.index]
    failure = _blamed_on(replace(fault, signs=tuple(on_that_gpu)), noticed)
    order = HostOrder(verdict.order.first, True, (host,), failure.ranks) if verdict.order and host else None
    return replace(verdict, failure=failure, order=order)


def _may_hide_a_fault(failure: Failure) -> bool:
    if failure.standstill and failure.standstill.comparison.has_a_stopped_rank:
        return False
    return failure.cause in (*_WAITS, *_MUTE) or _is_a_gpus_error(failure)


def _is_a_gpus_error(failure: Failure) -> bool:
    """A kernel's assertion is about the data, whatever else has happened."""
    error = failure.ending.error if failure.ending else None
    if failure.cause == "user_exception":
        return bool(error and not error.signature and re.search(_IN_UNKNOWN_WORDS, error.message))
    return failure.cause in _GPU_ERRORS and not (error and error.signature and error.signature.id == "device-assert")


def _fitting(noticed: Failure, host: Host | None, verdict: Verdict) -> list[GpuFault]:
    own = host.verdict if host else verdict.source
    client = own.ending.client if own.ending else None
    if not own.evidence.recording or (client and not client.runs_it_here):
        return []
    ahead, error = 0.0, 0.0
    if host and verdict.order:
        apart = host.offset_from(verdict.order.first)
        ahead, error = apart.seconds, apart.error if apart.error < math.inf else 0
    everyone = [one.verdict for one in verdict.hosts] or [own]
    return [
        fault
        for fault in gpu_faults(own.evidence.recording, own.launch)
        if _is_in_time(fault.time - ahead, error, noticed)
        and (fault.processes or _may_be_the_jobs(fault, own, noticed))
        and not _was_survived(fault.time - ahead + error, everyone)
    ]


def _is_in_time(time: float, error: float, noticed: Failure) -> bool:
    failed = noticed.incident.time if isinstance(noticed.incident, Hung) else noticed.time
    if failed is None:
        return False
    reach = thresholds.LONGEST_TIMEOUT if noticed.cause in _WAITS else thresholds.GPU_FAULT_TO_AN_ERROR
    return -thresholds.GPU_FAULT_SEEN_LATE - error <= failed - time <= reach + error


def _was_survived(time: float, hosts: Sequence[HostVerdict]) -> bool:
    time += thresholds.STEPS_AFTER_A_GPU_FAULT
    return any(went_on(host.evidence, log, time) for host in hosts for log in host.evidence.logs)


def _may_be_the_jobs(fault: GpuFault, host: HostVerdict, noticed: Failure) -> bool:
    """The kernel's line was not placed. In a container or under Slurm it may be about a GPU that NVML does not show."""
    used = {gpu_of(process, fault.before) for process in processes_of(fault.recording, host.launch)}
    if any(gpu.index not in used for gpu in fault.before.gpus):
        return False
    placed = fault.recording.placed
    if fault.before.gpus and placed and placed.environment == "host":
        return True
    is_at_once = abs((noticed.time or 0) - fault.time) <= thresholds.GPU_FAULT_SEEN_LATE
    return is_at_once and noticed.host.recording is fault.recording and _is_a_gpus_error(noticed)


def _is_placed(found: tuple[Host | None, GpuFault]) -> bool:
    return bool(found[1].processes)


def _needs_a_reboot(found: tuple[Host | None, GpuFault]) -> bool:
    """A GPU that leaves the bus gives its neighbours NVLink errors."""
    return found[1].remedy == "reboot"


def _is_under_the_culprit(fault: GpuFault, noticed: Failure) -> bool:
    if fault.ranks and noticed.ranks:
        return not set(fault.ranks).isdisjoint(noticed.ranks)
    return bool(noticed.ending and noticed.ending.death in fault.processes)


def _blamed_on(fault: GpuFault, noticed: Failure) -> Failure:
    is_plain = any(map(_leaves_no_doubt, fault.signs))
    is_tied_to_it = fault.remedy == "reboot" or (_is_a_gpus_error(noticed) and _is_under_the_culprit(fault, noticed))
    is_certain = (fault.processes and is_plain and is_tied_to_it) or noticed.cause == "gpu_hardware"
    return replace(
        noticed,
        incident=fault,
        cause="gpu_hardware",
        confidence="certain" if is_certain else "likely",
        ranks=fault.ranks if fault.processes else noticed.ranks,
        suspicions=(),
        hosts=(fault.recording.started.host,),
        noticed=noticed,
    )


def _leaves_no_doubt(fault: GpuFault) -> bool:
    if fault.kind == "xid":
        return bool(fault.line) or not xid_of(fault.number).only_with
    return fault.kind != "faulty"
