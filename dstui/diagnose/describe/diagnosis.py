"""This is the one place where a Diagnosis is made. It decides nothing."""

from dataclasses import replace

from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.choose.saves import saves_of_job
from dstui.diagnose.describe import dead_run, hosts, notes, rocm, silence
from dstui.diagnose.describe.attempts import about_the_attempts, explain_starting_over
from dstui.diagnose.describe.checkpoints import checkpoint_notes
from dstui.diagnose.describe.collectives import collective_notes
from dstui.diagnose.describe.fixes import dstui_command, for_every_host, without_its_files
from dstui.diagnose.describe.gpu_fault import explain_gpu_fault
from dstui.diagnose.describe.health import explain_health
from dstui.diagnose.describe.killed_whole import explain_whole_kill
from dstui.diagnose.describe.on_host import explain_on_host
from dstui.diagnose.describe.ranks import suspect
from dstui.diagnose.describe.resuming import with_resuming
from dstui.diagnose.describe.slurm import explain_account
from dstui.diagnose.describe.stuck import explain_stuck, explain_stuck_before
from dstui.diagnose.evidence import Evidence
from dstui.diagnose.failure import Failure
from dstui.diagnose.incidents.incident import GpuFault, KilledWhole, LinkDown, SilentHost
from dstui.diagnose.verdict import HostOrder, HostVerdict, Saves, Verdict
from dstui.job.config import JobConfig
from dstui.records.dead_run import DEAD_RUN
from dstui.records.diagnosis import Diagnosis, Fix, TornCheckpoint
from dstui.records.watch import Accounted, Warned


def describe(verdict: Verdict, evidence: Evidence) -> Diagnosis:
    evidence = rocm.with_the_platform(evidence, verdict)
    diagnosis = _describe(verdict, evidence)
    dead = evidence.dead_run
    if not dead:
        return diagnosis
    fixes = [_fitted(fix, verdict, evidence) for fix in dead_run.fixes_for(dead, evidence)]
    titles = {fix.title for fix in diagnosis.fixes}
    warnings = [warning for warning in diagnosis.warnings if warning.kind != DEAD_RUN]
    return replace(
        diagnosis,
        notes=(dead_run.note_of(dead, verdict, fixes), *diagnosis.notes),
        has_a_dead_runs_note=True,
        fixes=(*diagnosis.fixes, *(fix for fix in fixes if fix.title not in titles)),
        warnings=(dead_run.warning_of(dead, verdict, evidence.checkpoints, fixes), *warnings),
    )


def _describe(verdict: Verdict, evidence: Evidence) -> Diagnosis:
    failure = verdict.failure
    starting_over = explain_starting_over(evidence.hosts[0], evidence.job)
    explanation = starting_over or _explain(failure, verdict, evidence)
    stuck = explain_stuck_before(failure, evidence.job or JobConfig()) if failure else None
    if stuck:
        explanation = _after_a_known_hang(explanation, stuck)
    fixes = explanation.fixes
    if evidence.job and evidence.job.on_rocm:
        fixes = rocm.for_rocm(fixes, failure)
    if evidence.job and evidence.saved and not starting_over:
        fixes = with_resuming(fixes, verdict.outcome, failure.cause if failure else None, evidence.job, evidence.saved)
    if stuck:  # going on helps only after those
        fixes = sorted(fixes, key=lambda fix: all(fix.title != first.title for first in stuck.fixes))
    saves = saves_of_job(verdict, evidence.checkpoints)
    torn = evidence.checkpoints.torn if evidence.checkpoints else ()
    return Diagnosis(
        outcome=verdict.outcome,
        summary=explanation.summary,
        cause=failure.cause if failure else None,
        confidence=verdict.confidence,
        ranks=failure.ranks if failure else (),
        suspects=tuple(map(suspect, failure.suspicions)) if failure else (),
        hosts=failure.hosts if failure else (),
        moment=failure.moment if failure else None,
        step=verdict.step,
        exit_code=failure.exit_code if failure else None,
        evidence=tuple(explanation.evidence),
        notes=tuple(_notes(verdict, evidence, saves)),
        ruled_out=tuple(explanation.ruled_out),
        alternatives=tuple(explanation.alternatives),
        fixes=tuple(_fitted(fix, verdict, evidence) for fix in fixes),
        files=_files(verdict),
        warnings=_warnings(verdict),
        checkpoint=saves.last_whole,
        torn_checkpoints=tuple(TornCheckpoint(one.path, one.step, one.problem or "") for one in torn),
        progress=verdict.progress,
    )


def _explain(failure: Failure | None, verdict: Verdict, evidence: Evidence) -> Explanation:
    if not failure:
        assert verdict.described.health
        stuck = explain_stuck(verdict.described, evidence.job or JobConfig())
        return stuck or explain_health(verdict.described.health, verdict.described.evidence, evidence)
    incident, order = failure.incident, verdict.order
    if isinstance(incident, Accounted):
        return explain_account(_explain(failure.noticed, verdict, evidence), failure, incident)
    kill = incident.kill if isinstance(incident, SilentHost) else incident
    if isinstance(kill, KilledWhole):
        return explain_whole_kill(failure, kill, evidence.job or JobConfig())
    own = explain_on_host(failure.chain[-1], evidence, dstui_command(verdict))
    if isinstance(incident, GpuFault):
        return explain_gpu_fault(own, failure, verdict, evidence.job or JobConfig())
    if not order:
        return own
    if isinstance(incident, SilentHost):
        return silence.explain_silence(own, failure, incident, order.silent)
    if isinstance(incident, LinkDown):
        return silence.explain_outage(own, incident)
    return hosts.explain_among_hosts(own, failure, order)


def _after_a_known_hang(ending: Explanation, stuck: Explanation) -> Explanation:
    return replace(
        ending,
        summary=f"{ending.summary} It was stuck by then. {stuck.summary}",
        fixes=[*stuck.fixes, *ending.fixes],
        evidence=[*ending.evidence, *stuck.evidence],
    )


def _fitted(fix: Fix, verdict: Verdict, evidence: Evidence) -> Fix:
    if evidence.write_problem:
        fix = without_its_files(fix, evidence.write_problem)
    return for_every_host(fix, verdict)


def _notes(verdict: Verdict, evidence: Evidence, saves: Saves) -> list[str]:
    about_checkpoints = checkpoint_notes(saves, verdict, evidence.checkpoints)
    found = notes.host_notes(verdict.described, verdict.failure, evidence.job, about_checkpoints)
    if verdict.order:
        found = [*hosts.leading_notes(verdict.order), *found, *_after_the_first_hosts(verdict, verdict.order)]
    if evidence.unrecorded:
        found += hosts.about_unrecorded_hosts(evidence.unrecorded)
    elif verdict.outcome != "running":
        found += hosts.about_missing_ranks(verdict.hosts)
    found += collective_notes(verdict, evidence)
    if evidence.changes:
        from dstui.diagnose.describe.changes import changes_note

        found.append(changes_note(evidence.changes))
    return [*found, *evidence.reading_notes]


def _after_the_first_hosts(verdict: Verdict, order: HostOrder) -> list[str]:
    assert verdict.failure
    is_placed = not any(isinstance(one.incident, SilentHost | LinkDown) for one in verdict.failure.chain)
    found = hosts.trailing_notes(order, is_placed)
    if order.first.links:  # then the command is the starting host's
        starter = verdict.hosts[0].evidence
        found += notes.about_the_wrapper(starter) + about_the_attempts(starter)
    return found


def _host_verdicts(verdict: Verdict) -> list[HostVerdict]:
    return [host.verdict for host in verdict.hosts] or [verdict.described]


def _files(verdict: Verdict) -> tuple[str, ...]:
    return tuple(dict.fromkeys(log.name for host in _host_verdicts(verdict) for log in host.evidence.logs))


def _warnings(verdict: Verdict) -> tuple[Warned, ...]:
    if verdict.outcome == "succeeded":
        return ()
    if not verdict.hosts:
        return tuple(verdict.described.evidence.watch.warnings.values())
    return tuple((_stored_warnings(verdict) | _warnings_of_silence(verdict)).values())


def _stored_warnings(verdict: Verdict) -> dict[str, Warned]:
    found = {}
    for host in verdict.hosts:
        for warning in host.evidence.watch.warnings.values():
            key = warning.kind if host is verdict.hosts[0] else f"{warning.kind}@{host.name}"
            found[key] = warning.on(host.name) if host.ranks else warning
    return found


def _warnings_of_silence(verdict: Verdict) -> dict[str, Warned]:
    silent = [host for host in verdict.hosts if host.is_silent]
    found = list(map(silence.silence_warning, silent)) if len(silent) < len(verdict.hosts) else []
    found += [silence.unheard_warning(host, verdict.hosts[0].name) for host in verdict.hosts if host.is_unheard]
    return {warning.kind: warning for warning in found}
