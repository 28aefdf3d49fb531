"""Turn a failed launch into a diagnosis: pick the cause, and add the evidence that every cause shares."""

import signal
from collections.abc import Callable
from dataclasses import replace

from dstui.common import words
from dstui.common.clues import Spawned
from dstui.diagnose.case import Case
from dstui.diagnose.causes import (
    crash,
    environment,
    exception,
    gpu,
    gpu_memory,
    host_memory,
    inputs,
    limits,
    loss,
    network,
    outside,
    peers,
    scheduler,
    settings,
    shm,
    unknown,
)
from dstui.diagnose.endings import CRASHES, signal_named
from dstui.diagnose.errors import cause_of, is_hint, is_vague, role_of
from dstui.diagnose.ranking import FOLLOW_ONS
from dstui.job.command_lines import local_rank_in
from dstui.job.summary import summary_of
from dstui.records.diagnosis import Alternative, Diagnosis, EvidenceLine, Finding, Fix

CAUSES: dict[str, Callable[[Case], Finding]] = {
    "shm_exhausted": shm.shm_exhausted,
    "host_oom": host_memory.host_oom,
    "gpu_oom": gpu_memory.gpu_oom,
    "native_crash": crash.native_crash,
    "user_exception": exception.user_exception,
    "terminated": outside.terminated,
    "peer_lost": peers.peer_lost,
    "collective_timeout": peers.collective_timeout,
    "disk_full": limits.disk_full,
    "resource_limit": limits.resource_limit,
    "port_in_use": network.port_in_use,
    "rendezvous_failed": network.rendezvous_failed,
    "network_error": network.network_error,
    "node_unreachable": network.node_unreachable,
    "gpu_hardware": gpu.gpu_hardware,
    "cuda_kernel_error": gpu.cuda_kernel_error,
    "gpu_unavailable": gpu.gpu_unavailable,
    "op_build_failed": environment.op_build_failed,
    "import_error": environment.import_error,
    "bad_arguments": settings.bad_arguments,
    "ds_config_error": settings.ds_config_error,
    "input_missing": inputs.input_missing,
    "checkpoint_error": inputs.checkpoint_error,
    "loss_diverged": loss.loss_diverged,
    "scheduler_kill": scheduler.scheduler_kill,
    "unknown": unknown.unknown,
}
_ROOMY = 0.8  # a gauge below this share did not cause the failure


def explain(case: Case) -> Diagnosis:
    cause = _cause(case)
    mute = cause == "unknown" and case.state.output_disk_full
    finding = _with_doubts(case, _with_advice(case, (limits.output_disk_full if mute else CAUSES[cause])(case)))
    return Diagnosis(
        outcome="failed",
        summary=finding.summary,
        cause=finding.cause,
        confidence=finding.confidence,
        ranks=case.blame.ranks,
        suspects=case.blame.suspects,
        hosts=_hosts(case),
        moment=case.moment,
        step=case.step,
        exit_code=case.fault.status,
        evidence=(*_stated(case), *finding.evidence, *_ending(case)),
        notes=tuple(_notes(case, finding)),
        ruled_out=tuple(one for one in _ruled_out(case) if one.cause != finding.cause),
        alternatives=finding.alternatives,
        fixes=finding.fixes,
    )


def _cause(case: Case) -> str:
    fault = case.fault
    if fault.stop:
        return "terminated"
    if fault.error:
        return cause_of(fault.error) or "user_exception"
    if fault.signal in CRASHES:
        return "native_crash"
    by_signal: dict[int | None, str] = {None: "unknown", signal.SIGBUS: "shm_exhausted", signal.SIGKILL: "host_oom"}
    return by_signal.get(fault.signal, "terminated")


def _with_advice(case: Case, finding: Finding) -> Finding:
    """What the message itself calls for comes first, unless the cause has worked out a fix from its values."""
    error = case.fault.error
    if not error or not error.signature or not error.signature.advice:
        return finding
    title, _, detail = error.signature.advice.partition(". ")
    place = int(
        not error.signature.own
        and ("saved" in error.fields or any(fix.files or fix.unattended for fix in finding.fixes[:1]))
    )
    advice = Fix(title.rstrip("."), detail)
    return replace(finding, fixes=(*finding.fixes[:place], advice, *finding.fixes[place:]))


def _with_doubts(case: Case, finding: Finding) -> Finding:
    """A stated cause is not certain while another error could be the fatal one."""
    chosen = case.fault.error
    if not chosen or case.fault.death or finding.cause in ("scheduler_kill", "gpu_hardware"):
        return finding
    rivals = {
        cause_of(error) or "user_exception": error
        for error in reversed(case.fault.errors)
        if role_of(error) == "cause" and not is_vague(error) and not is_hint(error) and not signal_named(error)
        if (error.signature or (error.exception and not chosen.uncaught)) and (error.uncaught or not chosen.uncaught)
    }
    others = [
        Alternative(cause, f"The log also shows {cause} at {error.at.file}:{error.at.line}.")
        for cause, error in rivals.items()
        if cause not in (finding.cause, *FOLLOW_ONS, "terminated", "scheduler_kill")
    ]
    launch = case.launch
    goes_on = any(
        log.name == chosen.at.file and log.last_line and log.last_line.line > chosen.at.line for log in launch.logs
    )
    unconfirmed = goes_on and not chosen.began and chosen.exception and launch.all(Spawned) and not launch.reports
    confidence = "likely" if (others or unconfirmed) and finding.confidence == "certain" else finding.confidence
    return replace(finding, confidence=confidence, alternatives=(*others[:2], *finding.alternatives))


def _stated(case: Case) -> list[EvidenceLine]:
    fault, chosen = case.fault, case.fault.error
    if not chosen:
        return [
            case.quote_error(error) for error in fault.errors if fault.signal and signal_named(error) == fault.signal
        ][:1]
    evidence = [case.quote_error(chosen, "" if chosen.exception or chosen.signature else "Its last frame.")]
    kinds = {chosen.signature.id} if chosen.signature else set()
    for error in fault.errors:
        if error.signature and error.signature.cause == cause_of(chosen) and error.signature.id not in kinds:
            kinds.add(error.signature.id)
            evidence += [case.quote_error(error)] * (len(evidence) < 3 and not is_vague(error))
    if (frame := case.own_frame) and not fault.only_victims and cause_of(chosen) != "terminated":
        evidence.append(
            EvidenceLine(f"The last frame in your own code is {frame.function}, {frame.path}:{frame.line}.")
        )
    return evidence


def _ending(case: Case) -> list[EvidenceLine]:
    death, report, evidence = case.fault.death, case.fault.report, []
    if death and death.exit:
        name = "The job" if death.seen.rank is None else f"Rank {death.seen.rank}"
        others = [other.exit.time for other in case.launch.ranks if other is not death and other.exit and other.status]
        lead = min(others, default=0) - death.exit.time
        scope = " on its host" * ((case.launch.world_size or 0) > len(case.launch.ranks))
        order = f", {lead:.2f} s before any other rank{scope}" if lead >= 0.005 else ""
        evidence.append(
            case.measured(f"{name}, pid {death.pid}, {words.ending(death.status)}{order}.", death.exit.time)
        )
    if report:
        seen = f"signal {-report.status}, {words.signal_name(-report.status)}" if report.status < 0 else ""
        note = f"The launcher saw {seen or f'exit status {report.status}'}."
        if report.status != case.fault.status and case.fault.status is not None:
            note = note[:-1] + ", which was another rank's."
        is_long = "exits with return code" in report.at.text
        evidence.append(case.quote(note, report.at, "exits with return code" if is_long else "exitcode", is_long))
    elif not death and not case.fault.error:
        evidence += [case.quote_error(error) for error in case.fault.errors if not signal_named(error)][:1]
    return evidence


def _notes(case: Case, finding: Finding) -> list[str]:
    blame, report, notes = case.blame, case.fault.report, []
    if blame.why:
        notes.append(blame.why)
    elif not blame.ranks and finding.cause not in ("terminated", "scheduler_kill") and case.who != "the job":
        notes.append("The log cannot tell which rank failed first.")
    if len(blame.ranks) > 1 and case.fault.error and not case.fault.only_victims:
        notes.append(f"{words.capitalised(words.ranks(blame.ranks))} failed alike; one of them is quoted.")
    victims = {victim.rank for victim in case.fault.victims if victim.rank is not None} - set(blame.ranks)
    if victims and not case.fault.stop:
        notes.append(f"{words.capitalised(words.ranks(victims))} only lost or waited for a peer.")
    last = local_rank_in(report.argv) if report else None
    is_preview = any(log.is_preview for log in case.state.logs)
    if report and last and not is_preview and blame.ranks != (last,):
        flag = f"--local_rank={last}"
        notes.append(f'"{flag}" on line {report.at.line} is only the last rank that was started. It is no evidence.')
    if finding.cause in ("gpu_oom", "host_oom"):
        notes += filter(None, [summary_of(case.job)])
    if finding.cause in ("gpu_oom", "host_oom", "ds_config_error"):
        notes += [f"Diagnosed without {problem}." for problem in case.job.problems]
    return notes


def _ruled_out(case: Case) -> list[Alternative]:
    found = []
    gpus = [gpu for sample in case.lead_up[-3:] for gpu in sample.gpus]
    shares = [gpu.used / gpu.total for gpu in gpus if gpu.used is not None and gpu.total]
    if case.fault.signal == signal.SIGKILL and not case.fault.error:
        found.append(Alternative("gpu_oom", "GPU memory (running out of it raises an exception, never SIGKILL)"))
    elif shares and len(shares) == len(gpus) and max(shares) < _ROOMY and case.reading("memory"):
        found.append(Alternative("gpu_oom", f"GPU memory (peak {max(shares):.0%})"))
    if (memory := case.reading("memory")) and memory.peak_fraction < _ROOMY:
        found.append(Alternative("host_oom", f"host memory (peak {memory.peak_fraction:.0%})"))
    # A low peak clears only a large /dev/shm: a small one refuses a request outright.
    if (usage := case.reading("shm")) and usage.total - usage.peak > words.GIB and usage.peak_fraction < _ROOMY:
        found.append(Alternative("shm_exhausted", f"/dev/shm (peak {usage.peak_fraction:.0%})"))
    return found


def _hosts(case: Case) -> tuple[str, ...]:
    fault, recording = case.fault, case.state.recording
    if fault.only_victims:
        return ()
    speaker = (fault.error.began or fault.error.at).host if fault.error and fault.error.began else None
    reporter = (fault.report.host or fault.report.at.host) if fault.report else None
    recorded = recording.started.host if recording and (fault.death or case.launch.ranks) else None
    named = fault.error.fields.get("node") if fault.error else None
    host = (recorded if fault.death else None) or named or speaker or reporter or recorded
    return (host,) if host else ()
