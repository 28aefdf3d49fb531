"""Let Slurm's accounting settle an ending that the job itself saw only as a signal, or not at all."""

from dataclasses import replace
from datetime import datetime

from dstui.common import words
from dstui.diagnose.causes.scheduler import explained
from dstui.records.diagnosis import Diagnosis, EvidenceLine, Fix
from dstui.records.watch import Accounted

_REASONS = {
    "TIMEOUT": "time limit",
    "DEADLINE": "deadline",
    "PREEMPTED": "preemption",
    "REQUEUED": "requeue",
    "NODE_FAIL": "node failure",
    "CANCELLED": "",
}


def leaves_room(diagnosis: Diagnosis) -> bool:
    """Whether the accounting could add anything."""
    is_open = diagnosis.cause in ("host_oom", "scheduler_kill", "network_error") and diagnosis.confidence != "certain"
    is_vague = diagnosis.cause in ("terminated", "peer_lost", "unknown")
    return diagnosis.outcome == "incomplete" or (diagnosis.outcome == "failed" and (is_open or is_vague))


def with_account(diagnosis: Diagnosis, account: Accounted | None) -> Diagnosis:
    if not account or not leaves_room(diagnosis):
        return diagnosis
    state = account.state.partition(" ")[0]
    limit = f", with a limit of {account.limit}" * (state == "TIMEOUT" and bool(account.limit))
    evidence = (EvidenceLine(f"Slurm has job {account.job} as {account.state}{limit}."), *diagnosis.evidence)
    ended = datetime.fromtimestamp(account.ended).astimezone() if account.ended else None
    moment = diagnosis.moment or ended
    when = (f" at {moment:%H:%M:%S}" if moment else "") + (f", step {diagnosis.step}" if diagnosis.step else "")
    settled = replace(diagnosis, outcome="failed", confidence="certain", evidence=evidence, alternatives=())
    if ended and moment and ended.timestamp() - moment.timestamp() > _reach(diagnosis, state):
        return diagnosis
    if state == "OUT_OF_MEMORY":
        usage = f"sacct -j {account.job} -o JobID,State%20,ReqMem,MaxRSS,MaxRSSNode"
        more = Fix("Ask Slurm for more memory", "Raise sbatch --mem; --mem=0 asks for all of the node's.", usage)
        fixes = diagnosis.fixes if diagnosis.cause == "host_oom" else (more,)
        who = (
            words.ranks(diagnosis.ranks)
            if diagnosis.ranks and diagnosis.cause == "host_oom"
            else "a process of the job"
        )
        place = f" on {words.listing(diagnosis.hosts[:3])}" * bool(diagnosis.hosts and diagnosis.cause == "host_oom")
        summary = f"Host memory ran out{place}: {who} was killed{when}."
        return replace(settled, cause="host_oom", summary=summary, moment=moment, fixes=fixes, ruled_out=())
    if state not in _REASONS:
        return diagnosis
    headline, fix = explained(_REASONS[state], account.job, is_slurm=True)
    notes = tuple(note for note in diagnosis.notes if "which rank" not in note and "for a peer" not in note)
    return replace(
        settled,
        cause="scheduler_kill",
        summary=f"{headline}{when}.",
        moment=moment,
        fixes=(fix,),
        notes=notes,
        ranks=(),
        suspects=(),
        hosts=diagnosis.hosts if state == "NODE_FAIL" and diagnosis.cause == "peer_lost" else (),
    )


def _reach(diagnosis: Diagnosis, state: str) -> float:
    """By how many seconds a failure may precede the job's end, and still be what Slurm says."""
    if state == "NODE_FAIL":
        return 600  # Slurm waits some minutes for a node
    is_warning_signal = diagnosis.cause in ("terminated", "scheduler_kill") and diagnosis.exit_code != -9
    return 120 if state == "OUT_OF_MEMORY" or (is_warning_signal and state not in ("CANCELLED", "REQUEUED")) else 3
