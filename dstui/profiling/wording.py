"""This module has the phrases that the descriptions of all bottlenecks share."""

from collections import Counter
from collections.abc import Iterable, Sequence

from dstui.common import words
from dstui.common.clues import Frame
from dstui.common.frozen import frozen
from dstui.profiling import thresholds
from dstui.profiling.ranks import Rank
from dstui.records.diagnosis import EvidenceLine, Fix


@frozen
class Description:
    summary: str
    evidence: Sequence[EvidenceLine] = ()
    fixes: Sequence[Fix] = ()
    notes: Sequence[str] = ()


def who(ranks: Iterable[Rank], verb: str = "") -> str:
    """It returns the start of a sentence, such as "Rank 1 waits" or "Ranks 0-3 wait"."""
    numbers = [rank.number for rank in ranks]
    ending = "s" if len(numbers) == 1 and verb else ""
    return f"{words.capitalised(words.ranks(numbers))} {verb}{ending}".strip()


def span(shares: Iterable[float]) -> str:
    """It returns "40%" or "35-42%"."""
    percents = sorted(round(100 * share) for share in shares)
    return f"{percents[0]}%" if percents[0] == percents[-1] else f"{percents[0]}-{percents[-1]}%"


def measured(rank: Rank, share: float) -> str:
    return f"{share:.0%} ±{100 * rank.error(share):.0f}"


def at(frame: Frame, note: str) -> EvidenceLine:
    return EvidenceLine(note, frame.path, frame.line, frame.source or None)


def usual_collective(ranks: Iterable[Rank]) -> str | None:
    names = Counter(moment.collective for rank in ranks for moment in rank.moments if moment.collective)
    return names.most_common(1)[0][0] if names else None


def others_waiting(named: Sequence[Rank], ranks: Sequence[Rank]) -> str:
    """It returns a sentence with a space before it, or nothing if no other rank is seen to wait."""
    numbers = {rank.number for rank in named}
    least = min(rank.waiting for rank in named) + thresholds.GAP
    waiting = [rank for rank in ranks if rank.number not in numbers and rank.waiting >= least]
    if not waiting:
        return ""
    is_seen = waiting[0].share("communication") >= waiting[0].waiting / 2
    return f" {who(waiting, 'wait')} in {usual_collective(waiting) if is_seen else 'the backward pass'}."


def profile_for_longer(seconds: float, why: str) -> Fix:
    return Fix(f"Profile again with --seconds {min(600, max(60, round(5 * seconds)))}", why)
