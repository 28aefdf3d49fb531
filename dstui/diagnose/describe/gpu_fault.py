"""This module explains a failure that a GPU's recorded fault has settled."""

from dstui.common import words
from dstui.common.xids import xid_of
from dstui.diagnose.causes.context import when
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.causes.gpu import mend_it
from dstui.diagnose.describe.hang import free_the_gpus
from dstui.diagnose.failure import Failure
from dstui.diagnose.incidents.gpu_faults import gpu_of, processes_of
from dstui.diagnose.incidents.incident import GpuFault
from dstui.diagnose.verdict import Verdict
from dstui.fixes.without_gpu import Seats, without_the_gpu
from dstui.job.config import JobConfig
from dstui.records.diagnosis import Alternative, EvidenceLine, Fix
from dstui.records.events import Gpu

_MOST_SIGNS = 4
_IDLE = 0.02  # of a GPU's memory


def explain_gpu_fault(noticed: Explanation, failure: Failure, verdict: Verdict, job: JobConfig) -> Explanation:
    """`noticed` explains what the job itself showed."""
    fault, through = failure.incident, failure.noticed
    assert isinstance(fault, GpuFault) and through
    told = {_in_words(sign): sign for sign in reversed(fault.signs)}
    signs = sorted(told.items(), key=lambda item: item[1].time)[:_MOST_SIGNS]
    evidence = [EvidenceLine(note, time=fault.recording.moment(sign.time)) for note, sign in signs]
    evidence.append(EvidenceLine(f"The job saw only this: {noticed.summary}"))
    other = Alternative(through.cause, "The fault may be a coincidence, or a result of this.")
    return Explanation(
        _summary(fault, failure, verdict),
        [*_fixes(fault, verdict, job), *free_the_gpus(verdict.source.evidence)],
        [*evidence, *noticed.evidence],
        [] if failure.confidence == "certain" else [other],
        noticed.ruled_out,
    )


def _summary(fault: GpuFault, failure: Failure, verdict: Verdict) -> str:
    place = f"{fault.recording.started.host}: " if verdict.hosts else ""
    codes = [str(code) for code in dict.fromkeys(sign.number for sign in fault.signs if sign.kind == "xid")]
    kinds = {sign.kind for sign in fault.signs}
    what = "was lost" if "lost" in kinds else "had a hardware fault"
    named = f" (Xid {words.listing(codes[:_MOST_SIGNS])})" if codes else " (uncorrected ECC)" * ("ecc" in kinds)
    under = f" under {words.ranks(fault.ranks)}" if fault.ranks else ""
    time = when(fault.recording.moment(min(sign.time for sign in fault.signs)), verdict.step)
    hangs = " The job hangs on that." if failure.is_hang else ""
    return f"{place}{words.capitalised(fault.name)} {what}{named}{under}{time}.{hangs}"


def _in_words(sign: GpuFault) -> str:
    if sign.line:
        return f"The kernel logged: {words.shortened(sign.line.text, 200)}"
    return {
        "xid": f"The driver reported Xid {sign.number} for {sign.name}: {xid_of(sign.number).means}.",
        "ecc": f"The count of uncorrected ECC errors of {sign.name} rose to {sign.number}.",
        "lost": f"The driver could no longer reach {sign.name}.",
        "faulty": f"The driver began to answer with errors about {sign.name}.",
    }[sign.kind]


def _fixes(fault: GpuFault, verdict: Verdict, job: JobConfig) -> list[Fix]:
    gpu = next((gpu for gpu in fault.before.gpus if gpu.index == fault.index), None)
    place = f" on {fault.recording.started.host}" if verdict.hosts else ""
    name = f"{fault.name}{place}" if gpu else None
    mend = mend_it(fault.remedy, name, gpu.uuid if gpu else None)
    leave_out = without_the_gpu(f"Run without {name or 'it'}", job, _seats(fault, gpu, verdict) if gpu else None)
    return [leave_out, mend] if leave_out.command and fault.remedy != "restart" else [mend, leave_out]


def _seats(fault: GpuFault, gpu: Gpu, verdict: Verdict) -> Seats | None:
    """It returns None where the script picks its GPUs itself, so that the command cannot choose them."""
    host = next((host for host in verdict.hosts if host.recording is fault.recording), None)
    launch = host.verdict.launch if host else verdict.launch
    name = host.links[-1].host if host and host.links else fault.recording.started.host
    idle = [other for other in fault.before.gpus if other is not gpu and _is_idle(other)]
    spare = next((str(one.index) for one in idle if fault.before.gpu_given_as(str(one.index)) is one), None)
    if not launch.ranks:
        used = {gpu_of(process, fault.before) for process in processes_of(fault.recording, launch)}
        is_the_default = gpu.index == next(iter(fault.recording.visible_gpus(fault.before)), 0)
        return Seats(name, str(gpu.index), (), spare) if used <= {gpu.index, None} and is_the_default else None
    if len(fault.processes) != 1 or not gpu.is_named(broken := fault.processes[0].seen.device or ""):
        return None
    others = sorted(set(launch.ranks) - set(fault.processes), key=lambda rank: rank.seen.local_rank or 0)
    kept = tuple(rank.seen.device or broken for rank in others)
    return None if broken in kept else Seats(name, broken, kept, spare)


def _is_idle(gpu: Gpu) -> bool:
    is_well = not (gpu.problem or gpu.ecc_errors or gpu.xids or gpu.processes)
    return is_well and gpu.used is not None and gpu.used <= _IDLE * (gpu.total or 0)
