"""Which ranks the evidence names. The deepspeed launcher's `--local_rank=N` is never among it."""

import re
from itertools import pairwise

from dstui.common import words
from dstui.common.clues import Error
from dstui.common.frozen import frozen
from dstui.diagnose.endings import signal_named
from dstui.diagnose.errors import cause_of, role_of
from dstui.diagnose.fault import Fault
from dstui.diagnose.launch import Launch
from dstui.records.diagnosis import Suspect

# The launcher passes over a rank that it has reaped in a few ms, and waits for a live one to end.
_REAPED, _ALIVE = 0.010, 0.100
_NO_RANKS_FAULT = ("terminated", "scheduler_kill", "node_unreachable", "rendezvous_failed")


@frozen
class Blame:
    ranks: tuple[int, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    why: str | None = None  # for a rank found by elimination


def assign_blame(launch: Launch, fault: Fault) -> Blame:
    if fault.stop or (fault.error and cause_of(fault.error) in _NO_RANKS_FAULT):
        return Blame()
    outside = [p.exit for p in launch.launchers if p.exit and p.status == fault.status and (fault.status or 0) < 0]
    if fault.death and fault.death.exit and any(abs(end.time - fault.death.exit.time) < 1 for end in outside):
        return Blame()  # the whole group got the signal
    if fault.only_victims:
        return _named_late(fault) or _behind(fault) or _by_elimination(launch, fault)
    return _for_error(launch, fault, fault.error) if fault.error else _for_silence(launch, fault)


def _for_error(launch: Launch, fault: Fault, error: Error) -> Blame:
    same = {other.rank for other in fault.errors if other.rank is not None and _alike(other, error)}
    if same:
        return Blame(tuple(sorted(same)))
    if fault.signal and fault.signal != 6:
        return _for_silence(launch, fault)
    if launch.world_size == 1:
        return Blame((0,))
    if cause_of(error) == "port_in_use" and any("init_process_group" in frame.function for frame in error.frames):
        return Blame((0,), why="Only rank 0 listens on the master port.")
    if everyone := _every_rank(launch, fault, error):
        return everyone
    # The traceback has no rank. The first exit is its rank's, unless that of a rank that only lost its peer.
    first = _first_exit(launch, fault)
    victims = {victim.rank for victim in fault.victims}
    if first is not None and None not in victims and first not in victims:
        return Blame((first,))
    exits = sorted((p for p in launch.ranks if p.status and p.exit), key=lambda p: p.exit.time if p.exit else 0)
    if exits and not launch.lacks_order and exits[0].seen.rank is not None and exits[0].seen.rank not in victims:
        return Blame(suspects=(Suspect(exits[0].seen.rank, "It exited first, but its peers' errors name no rank."),))
    return _by_elimination(launch, fault) if fault.victims else Blame(suspects=_by_local_rank(fault))


def _by_local_rank(fault: Fault) -> tuple[Suspect, ...]:
    if not fault.report and fault.error and fault.error.local_rank is not None:
        why = "The error is this local rank's. The log does not show whether this is the only node."
        return (Suspect(fault.error.local_rank, why),)
    if not fault.report or fault.report.local_rank is None:
        return ()
    why = "torchrun names this local rank. The log does not show whether this is the only node."
    return (Suspect(fault.report.local_rank, why),)


def _for_silence(launch: Launch, fault: Fault) -> Blame:
    if fault.death and fault.death.exit:
        deadline = fault.death.exit.time + (0 if fault.signal == 15 else 0.02)
        together = [p for p in launch.ranks if p.exit and p.status == fault.death.status and p.exit.time <= deadline]
        together = together if fault.death.status else [fault.death]
        return Blame(tuple(sorted(p.seen.rank for p in together if p.seen.rank is not None)))
    if fault.report and (first := _first_exit(launch, fault)) is not None:
        alike = {line.rank for line in launch.reports if line.status == fault.report.status and line.rank is not None}
        return Blame(tuple(sorted({first} | (alike if fault.signal != 15 else set()))))
    if named := {error.rank for error in fault.errors if signal_named(error) and error.rank is not None}:
        return Blame(tuple(sorted(named)))
    if launch.world_size == 1 and fault.report:
        return Blame((0,))
    eliminated = _by_elimination(launch, fault)
    return eliminated if eliminated.ranks else Blame(suspects=_by_local_rank(fault) or _by_kill_timing(launch, fault))


def _first_exit(launch: Launch, fault: Fault) -> int | None:
    if fault.death:
        return fault.death.seen.rank
    if fault.report and fault.report.local_rank is not None:
        return fault.report.rank if fault.report.rank is not None else launch.global_rank(fault.report.local_rank)
    return None


def _every_rank(launch: Launch, fault: Fault, error: Error) -> Blame | None:
    """As many copies of the error as there are ranks. One process can print twice, but not from two GPUs."""
    copies = [other for other in fault.errors if _alike(other, error) and other.exception == error.exception]
    gpus = {other.fields.get("gpu") or other.fields.get("old_gpu") for other in copies} - {None}
    count = launch.world_size or (launch.local_size if gpus else None)
    if not count or len(gpus or copies) != count or fault.victims:
        return None
    why = f"The error stands in the log {count} times, once for each rank." if count > 1 else None
    return Blame(tuple(range(count)), why=why)


def _named_late(fault: Fault) -> Blame | None:
    late = next((victim.fields["late"] for victim in fault.victims if "late" in victim.fields), None)
    return (
        Blame(tuple(map(int, re.findall(r"\d{1,6}", late))), why="The barrier names who never came.") if late else None
    )


def _behind(fault: Fault) -> Blame | None:
    """The ranks that had not yet started the collective in which most of their group waited."""
    counts = {
        victim.rank: int(victim.fields["enqueued"])
        for victim in fault.victims
        if victim.rank is not None and victim.fields.get("group", "0") == "0"
        if victim.fields.get("enqueued", "").isdecimal()
    }
    lowest = min(counts.values(), default=0)
    late = [rank for rank, count in counts.items() if count == lowest]
    if not counts or len(late) * 2 >= len(counts):
        return None
    why = f"{words.capitalised(words.ranks(late))} had started {lowest} collectives, and every other rank more."
    return Blame(tuple(sorted(late)), why=why)


def _by_elimination(launch: Launch, fault: Fault) -> Blame:
    victims = {victim.rank for victim in fault.victims if victim.rank is not None}
    listed = {line.rank for line in launch.reports if line.rank is not None}
    known = launch.world_size or (len(listed) if listed >= victims and listed == set(range(len(listed))) else 0)
    silent = set(range(known or max(victims, default=0))) - victims
    if not victims or len(silent) != 1:
        return Blame()
    if not known or not (launch.reports or launch.ranks):  # absence proves nothing in a cut log
        why = f"It is the only one of ranks 0 to {max(victims | silent)} that reports nothing here."
        return Blame(suspects=(Suspect(silent.pop(), why),) if fault.only_victims and len(victims) > 1 else ())
    why = f"Every other rank reports that it lost or waited for a peer, which leaves {words.ranks(silent)}."
    return Blame(tuple(silent), why=why)


def _by_kill_timing(launch: Launch, fault: Fault) -> tuple[Suspect, ...]:
    """Only for a signal: an exit status of 1 is as often a victim's."""
    if not fault.report or fault.report.status >= 0 or len(launch.kills) < 2:
        return ()
    stamps = [stamp for line in [*launch.kills, fault.report] if (stamp := line.at.stamp)]
    if len(stamps) <= len(launch.kills) or len(launch.kills) != launch.local_size:
        return ()
    gaps = [(later - earlier).total_seconds() for earlier, later in pairwise(stamps)]
    shortest, second = sorted(gaps)[:2]
    if not (0 <= shortest <= _REAPED and second >= _ALIVE):
        return ()
    local_rank = gaps.index(shortest)
    rank = launch.global_rank(local_rank)
    if any(victim.rank == (local_rank if rank is None else rank) for victim in fault.victims):
        return ()
    why = (
        f"The launcher spent {shortest * 1000:.0f} ms on killing pid {launch.kills[local_rank].pid} and at least "
        f"{second * 1000:.0f} ms on each other rank, as if that one was dead already."
    )
    if rank is None:
        why += " It is counted on this node: the log does not show whether there are others."
    return (Suspect(local_rank if rank is None else rank, why),)


def _alike(one: Error, other: Error) -> bool:
    if role_of(one) != "cause":
        return False
    if one.signature or other.signature:
        return cause_of(one) == cause_of(other)
    return one.exception == other.exception and one.frames[-1:] == other.frames[-1:]
