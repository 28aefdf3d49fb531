"""The diagnosis of a job that has stopped making progress, and what its stacks add to a later timeout."""

from dataclasses import replace

from dstui.common import words
from dstui.diagnose.causes.peers import same_collectives
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.launch import Launch
from dstui.diagnose.stack_groups import Comparison, compare
from dstui.diagnose.understanding import job_of
from dstui.job.command import quoted
from dstui.records.diagnosis import Alternative, Diagnosis, EvidenceLine, Fix, Suspect
from dstui.records.recording import Recording, job_name
from dstui.records.watch import REFUSED, Hung, StacksTaken

ALLOW_PTRACE = Fix(
    "Let py-spy read the ranks",
    "Then press p in the viewer. In a container, start it with `--cap-add SYS_PTRACE`. Or run the viewer as root.",
    "sudo sysctl kernel.yama.ptrace_scope=0",
)


def hang_diagnosis(state: HostEvidence, recording: Recording, launch: Launch, hung: Hung) -> Diagnosis:
    taken = state.watch.stacks
    comparison = compare(taken.stacks if taken else ())
    moment = recording.moment(hung.since)
    step = "" if hung.step is None else f", step {hung.step}"
    shown = comparison.sentence if any(group.frames or group.held for group in comparison.groups) else ""
    summary = f"The job hangs since {moment:%H:%M:%S}{step}{f': {shown}' if shown else ''}."
    rule = f"Its steps came every {words.roughly(hung.pace)}." if hung.pace else f"--hang-after is {hung.limit:g} s."
    evidence = [
        EvidenceLine(
            f"No progress for {words.roughly(hung.time - hung.since)}. {rule}", time=recording.moment(hung.time)
        )
    ]
    notes = ["dstui stopped the job, as --on-hang stop asks."] * state.watch.stopped_hang
    notes += ["The job has been stopped since."] * (not state.alive and not state.watch.stopped_hang)
    fixes = _looks(comparison, taken)
    if not any(group.held for group in comparison.odd):
        fixes.append(same_collectives(job_of(launch, state)))
    if state.alive and state.run:
        fixes.append(
            Fix(
                "Free the GPUs",
                "This ends every process of the job. Unsaved work is lost.",
                f"dstui stop {quoted(job_name(state.run, recording.job_id))}",
            )
        )
    slow = Alternative(
        "collective_timeout", "It may be slow work that prints nothing: this clears if progress resumes."
    )
    stalled = Alternative(
        "network_error", "All ranks here wait, so the late one is on another node, or a link has stalled."
    )
    all_wait = len(comparison.groups) == 1 and comparison.groups[0].collective
    is_stopped = any(group.stacks[0].state in "Tt" and group.held for group in comparison.odd)
    found = Diagnosis(
        "hung",
        summary,
        "collective_timeout",
        "certain" if is_stopped else "likely",
        moment=moment,
        step=hung.step,
        evidence=tuple(evidence),
        notes=tuple(notes),
        alternatives=(stalled,) if all_wait else (slow,) * (state.alive and not is_stopped),
        fixes=tuple(fixes),
    )
    return _with_comparison(found, recording, comparison, taken)


def with_stacks(diagnosis: Diagnosis, recording: Recording, taken: StacksTaken) -> Diagnosis:
    """For a job that failed while it stood still."""
    comparison = compare(taken.stacks)
    note = f"It had made no progress since {recording.moment(taken.since):%H:%M:%S}: {comparison.sentence}."
    notes = [note for note in diagnosis.notes if not (comparison.odd and "cannot tell which rank" in note)]
    if diagnosis.cause not in ("collective_timeout", "peer_lost") or not comparison.odd:
        return replace(diagnosis, notes=(*diagnosis.notes, note))
    if diagnosis.cause == "peer_lost" and diagnosis.ranks not in ((), comparison.odd_ranks):
        return replace(diagnosis, notes=(*diagnosis.notes, note))
    summary = (
        f"A collective timed out after a standstill since {recording.moment(taken.since):%H:%M:%S}: "
        f"{comparison.sentence}."
    )
    fixes = (*_looks(comparison, taken), *diagnosis.fixes[1:])
    found = replace(diagnosis, cause="collective_timeout", summary=summary, notes=tuple(notes), fixes=fixes)
    return _with_comparison(found, recording, comparison, taken)


def _with_comparison(
    diagnosis: Diagnosis, recording: Recording, comparison: Comparison, taken: StacksTaken | None
) -> Diagnosis:
    evidence = []
    for group in comparison.groups[:6] if taken else ():
        calls = " > ".join(
            f"{frame.function} ({frame.path.rpartition('/')[2]}:{frame.line})" for frame in group.frames[-5:]
        )
        said = f": {calls}" if calls else f" (no Python stack: {group.stacks[0].problem})"
        evidence.append(
            EvidenceLine(
                f"{words.capitalised(group.clause)}{said}.", time=recording.moment(taken.time) if taken else None
            )
        )
    diagnosis = replace(diagnosis, evidence=(*diagnosis.evidence, *evidence))
    if comparison.is_clear:
        hosts = {stack.host or recording.started.host for group in comparison.odd for stack in group.stacks}
        return replace(diagnosis, ranks=comparison.odd_ranks, suspects=(), hosts=tuple(sorted(hosts)))
    suspects = tuple(Suspect(rank, "Its stack differs from the others'.") for rank in comparison.odd_ranks[:8])
    return diagnosis if diagnosis.ranks else replace(diagnosis, suspects=suspects or diagnosis.suspects)


def _looks(comparison: Comparison, taken: StacksTaken | None) -> list[Fix]:
    fixes = []
    for group in (comparison.odd or comparison.groups)[:2]:
        host = group.stacks[0].host
        pids = " ".join(str(stack.pid) for stack in group.stacks if stack.host == host)
        if group.stacks[0].state == "T":
            fixes.append(
                Fix(
                    "Let it go on",
                    "Ctrl-Z, SIGSTOP or a scheduler's suspend stops a process.",
                    _on(host, f"kill -CONT {pids}"),
                )
            )
        elif group.stacks[0].state == "D":
            detail = "A network file system that does not answer is the usual reason; the GPU driver is another."
            fixes.append(
                Fix(
                    "See what it waits for",
                    detail,
                    _on(host, f"ls -l /proc/{group.stacks[0].pid}/fd; sudo dmesg -T | tail"),
                )
            )
        elif frame := group.own_frame:
            lines = f"sed -n {max(1, frame.line - 8)},{frame.line + 3}p {quoted(frame.path)}"
            why = (
                "The others wait until this returns." if comparison.odd else "This is the last frame of your own code."
            )
            fixes.append(Fix(f"Look at {frame.path}:{frame.line}", why, lines))
    return fixes + [ALLOW_PTRACE] * bool(taken and any(stack.problem == REFUSED for stack in taken.stacks))


def _on(host: str | None, command: str) -> str:
    """A pid means another process on any other host."""
    return f"ssh -t -- {quoted(host)} {quoted(command)}" if host else command
