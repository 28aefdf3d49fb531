"""This module says why ranks are named or suspected."""

from dstui.common import words
from dstui.diagnose.ending import Ending
from dstui.diagnose.failure import Blame, Failure, Inference, Sign, Suspicion
from dstui.diagnose.incidents.incident import GpuFault, SilentHost
from dstui.job.command_lines import local_rank_in
from dstui.records.diagnosis import Suspect
from dstui.records.watch import Accounted

_MAY_BE_LOCAL = "The log does not show whether this is the only node."
_REASONS: dict[Sign, str] = {
    "exited first": "It exited first, but its peers' errors name no rank.",
    "its local rank": f"The error is this local rank's. {_MAY_BE_LOCAL}",
    "torchrun's local rank": f"torchrun names this local rank. {_MAY_BE_LOCAL}",
    "odd stack": "Its stack differs from the others'.",
    "collectives": "The ranks' collectives point at it, and other evidence does not.",
    "other collective": "It called a collective that most ranks did not.",
    "no dump": "The others wait in one collective, and no dump shows that it joined.",
    "the log": "The log points at it, and the ranks' collectives do not.",
    "first here": "It was the first to fail on its host.",
}


def suspect(suspicion: Suspicion) -> Suspect:
    if timing := suspicion.timing:
        why = (
            f"The launcher spent {timing.seconds * 1000:.0f} ms on killing pid {timing.pid} and at least "
            f"{timing.others_least * 1000:.0f} ms on each other rank, as if that one was dead already."
        )
        if timing.is_local_rank:
            why += " It is counted on this node: the log does not show whether there are others."
    elif suspicion.sign == "alone silent":
        why = f"It is the only one of ranks 0 to {suspicion.highest_rank} that reports nothing here."
    else:
        why = _REASONS[suspicion.sign]
    return Suspect(suspicion.rank, why)


def rank_notes(failure: Failure, ending: Ending) -> list[str]:
    if isinstance(failure.incident, GpuFault):
        return _about_the_victims(Blame(failure.ranks), ending)
    blame = failure.blame
    # Where Slurm has ended the job, no rank was a victim of another.
    has_a_culprit = not (isinstance(failure.incident, Accounted) and failure.cause == "scheduler_kill")
    notes = []
    if blame.inference and (has_a_culprit or blame.inference != "elimination"):
        notes.append(_inference(blame))
    elif _misses_a_rank(failure, ending):
        notes.append("The log cannot tell which rank failed first.")
    if len(blame.ranks) > 1 and ending.error and not ending.only_victims:
        notes.append(f"{words.capitalised(words.ranks(blame.ranks))} failed alike; one of them is quoted.")
    if has_a_culprit:
        notes += _about_the_victims(blame, ending)
    return notes + _about_the_last_local_rank(blame, ending)


def _inference(blame: Blame) -> str:
    assert blame.inference
    ranks = words.ranks(blame.ranks)
    sentences: dict[Inference, str] = {
        "master port": "Only rank 0 listens on the master port.",
        "every rank": f"The error stands in the log {len(blame.ranks)} times, once for each rank.",
        "barrier": "The barrier names who never came.",
        "behind": f"{words.capitalised(ranks)} had started {blame.collectives} collectives, and every other rank more.",
        "elimination": f"Every other rank reports that it lost or waited for a peer, which leaves {ranks}.",
    }
    return sentences[blame.inference]


def _misses_a_rank(failure: Failure, ending: Ending) -> bool:
    if failure.blame.ranks or (failure.collectives and failure.collectives.stuck):
        return False
    if not ending.launch.shows_ranks or (failure.standstill and failure.standstill.explains):
        return False
    if ending.death and ending.death.seen.starter and ending.death.seen.rank is None:
        return False  # the summary names the process
    for one in failure.chain:
        if isinstance(one.incident, SilentHost) or one.cause in ("terminated", "scheduler_kill"):
            return False
    return True


def _about_the_victims(blame: Blame, ending: Ending) -> list[str]:
    victims = {victim.rank for victim in ending.victims if victim.rank is not None} - set(blame.ranks)
    if not victims or ending.stop:
        return []
    return [f"{words.capitalised(words.ranks(victims))} only lost or waited for a peer."]


def _about_the_last_local_rank(blame: Blame, ending: Ending) -> list[str]:
    report = ending.report
    last = local_rank_in(report.argv) if report else None
    if not report or not last or blame.ranks == (last,) or any(log.is_preview for log in ending.host.logs):
        return []
    return [
        f'"--local_rank={last}" on line {report.at.line} is only the last rank that was started. It is no evidence.'
    ]
