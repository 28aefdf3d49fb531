"""This module puts the stuck collective into words, and says where to look."""

from posixpath import basename, commonprefix

from dstui.common import words
from dstui.diagnose.causes.exception import look_at
from dstui.diagnose.causes.stall import Stall
from dstui.diagnose.causes.stall_fixes import for_the_reason, same_collectives, without_a_reason
from dstui.diagnose.causes.standstill import clause, on_host, place
from dstui.diagnose.failure import Collectives, Failure
from dstui.diagnose.incidents.collectives import Party, Source, Stuck
from dstui.records.diagnosis import EvidenceLine, Fix

_SOURCES: dict[Source, str] = {"dumps": "the Flight Recorder", "RAS": "NCCL's RAS"}
_MOST_CLAUSES, _MOST_PROCESSES = 3, 2
_LET_RANKS_DIFFER = ("saving", "evaluating", "different modules", "uneven data")
_LINKS = Fix(
    "Check the GPUs and the links between them",
    "Every rank made the same call, so no rank was late and a longer timeout will not help. Look for an Xid or a "
    "link that went down, on each host.",
    "sudo dmesg -T | grep -iE 'xid|nvlink|link (is )?down' | tail",
)


def leading(failure: Failure) -> Stuck | None:
    """It is the finding that the headline and the fixes go by."""
    found = failure.collectives
    return found.stuck[0] if found and found.stuck and not found.is_overruled else None


def collectives_differ(failure: Failure) -> bool:
    stuck = leading(failure)
    return stuck is not None and stuck.kind in ("differs", "circle")


def fixes_by_the_collectives(failure: Failure, stall: Stall, at_the_late_rank: list[Fix]) -> list[Fix]:
    """`at_the_late_rank` is what the stacks suggest. Guesses follow only where the reason is still open."""
    stuck, own = leading(failure), collective_fixes(failure)
    assert stuck
    if stuck.kind in ("differs", "circle"):
        fixes = [*own, *(for_the_reason(stall) if stall.reason in _LET_RANKS_DIFFER else [])]
        if stuck.source == "RAS":  # which does not know the calls
            fixes.append(same_collectives(stall.around.job))
    elif stuck.kind == "absent":
        fixes = _with_the_reason(stall, at_the_late_rank + own if stall.late_frames else own + at_the_late_rank)
    elif stall.reason == "first collective" and stuck.kind == "all joined":
        fixes = [*for_the_reason(stall), *own]
    else:
        fixes = [*own, *at_the_late_rank] if stuck.unheard or failure.suspicions else own
    first_of_each = {fix.title: fix for fix in reversed(fixes)}
    return [fix for fix in fixes if first_of_each[fix.title] is fix]


def _with_the_reason(stall: Stall, places: list[Fix]) -> list[Fix]:
    """A rank has not come to the collective, so the links between the ranks are not at fault."""
    if stall.reason and stall.reason != "first collective":
        return [*for_the_reason(stall), *places]
    if stall.step or stall.sequence is not None:
        return [*places, *without_a_reason(stall)]
    return [*places, same_collectives(stall.around.job)]


def headline(failure: Failure) -> str | None:
    """It follows a colon, and ends with its full stop."""
    stuck, standstill = leading(failure), failure.standstill
    if not stuck or not failure.collectives:
        return None
    if failure.collectives.is_disputed:
        return f"{stated(stuck)}, by {_SOURCES[stuck.source]}. Other evidence disagrees."
    late = [group for group in standstill.comparison.groups if group.frames] if standstill else []
    late = [group for group in late if group.ranks and set(group.ranks) <= set(failure.ranks)]
    where = f" {words.capitalised(clause(late[0]))}." if late else ""
    return f"{stated(stuck)}.{where}"


def collective_evidence(failure: Failure) -> list[EvidenceLine]:
    if not (found := failure.collectives):
        return []
    lines = []
    for stuck in found.stuck:
        lines.append(f"{_source(stuck, found)}: {_in_detail(stuck)}.")
        if stuck.kind != "circle":
            lines += [f"Besides, {_waits(link)}." for link in stuck.links[:_MOST_CLAUSES]]
    sources = {stuck.source for stuck in found.stuck}
    if found.dumps and "dumps" not in sources:
        lines.append(f"{_dumps(found)}: no rank is seen to be behind the others, or in another collective.")
    asked = failure.host.watch.collectives
    if asked and asked.are_even:
        lines.append("NCCL's RAS: every rank answers, and all have launched equally many collectives.")
    return [EvidenceLine(line) for line in (*lines, *_agreement(failure, found))]


def collective_fixes(failure: Failure) -> list[Fix]:
    if not (stuck := leading(failure)):
        return []
    if stuck.kind == "differs":
        return _for_different_calls(stuck)
    if stuck.kind == "unresponsive":
        return _for_silent_ranks(stuck.late)
    if stuck.kind == "circle":
        why = "Each waits for the other. Every rank must make these calls in the same order, whatever its rank or data."
        places = [
            fix for link in stuck.links[:_MOST_CLAUSES] for fix in _look(link.waiting, f"{_sentence(link)} {why}")
        ]
        return places or [Fix("Call the same collectives in the same order on every rank", why)]
    if stuck.kind == "absent":
        return _for_absent_ranks(stuck)
    if not stuck.unheard:
        return [_LINKS]
    detail = "A rank that is dead, stopped or cut off writes no dump. One on another host may have written it there."
    return [Fix(f"Look for the dump and the log of {words.ranks(stuck.unheard)}", detail)]


def stated(stuck: Stuck) -> str:
    if stuck.kind == "differs":
        calls = "; ".join(_called(party, stuck) for party in stuck.parties[:_MOST_CLAUSES])
        return f"the ranks differ in collective {stuck.number}{_in_group(stuck)}: {calls}"
    if stuck.kind == "unresponsive":
        return f"{_who(stuck.late)} {'does' if stuck.late.size == 1 else 'do'} not answer NCCL"
    if stuck.kind == "circle":
        return f"the ranks wait for each other: {'; '.join(map(_waits, stuck.links[:_MOST_CLAUSES]))}"
    if stuck.kind == "absent":
        called = f"which {_who(stuck.waiting)} called{_from(stuck.waiting)}"
        return f"{_who(stuck.late)} did not join {_collective(stuck)}, {called}"
    called = f"{_who(stuck.waiting)} called {_collective(stuck)}{_from(stuck.waiting)}, which never ended"
    return (
        f"{called}; no dump shows {words.ranks(stuck.unheard)}" if stuck.unheard else f"{called} though none is missing"
    )


def _in_detail(stuck: Stuck) -> str:
    if stuck.kind == "unresponsive":
        return f"{_who(stuck.late)} gave no answer to the other ranks"
    if stuck.kind == "all joined" and stuck.number is not None:
        return f"the first unfinished collective is {_collective(stuck)}, and {_who(stuck.waiting)} had started it"
    if stuck.kind == "differs":
        passed = [f"{_who(one)} passed {one.call.tensors or 'no tensor'}" for one in stuck.parties if one.call]
        detail = f"in collective {stuck.number}{_in_group(stuck)}, {words.listing(passed[:_MOST_CLAUSES])}"
    elif stuck.kind != "absent" or stuck.number is None:
        detail = stated(stuck)
    else:
        counted = "collectives" if stuck.source == "dumps" else f"{stuck.operation} operations"
        detail = f"{_who(stuck.late)} had started {stuck.number - 1} {counted}{_in_group(stuck)}"
        detail += f", and {_who(stuck.waiting)} more"
    if last := stuck.late.call:
        detail += f". The last of rank {stuck.late.ranks[0]} was {last.operation}{_from(stuck.late)}"
    if stuck.unheard and stuck.kind != "all joined":
        detail += f". No dump shows {words.ranks(stuck.unheard)}"
    return detail


def _source(stuck: Stuck, found: Collectives) -> str:
    return _dumps(found) if stuck.source == "dumps" else "NCCL's RAS, alike in two answers"


def _dumps(found: Collectives) -> str:
    names = [basename(dump.path) for dump in found.dumps]
    files = names[0] if len(names) == 1 else f"{commonprefix(names)}*"
    return f"The Flight Recorder ({words.plural(len(names), 'dump')}, {files})"


def _agreement(failure: Failure, found: Collectives) -> list[str]:
    claims = [f"{_SOURCES[one.source]} points at {words.ranks(one.culprits)}" for one in found.stuck if one.culprits]
    comparison = failure.standstill.comparison if failure.standstill else None
    by_stacks = comparison.odd_ranks if comparison and comparison.is_clear else ()
    if found.is_disputed:
        if found.disputed:
            claims.append(f"{'the stacks point' if by_stacks else 'the log points'} at {words.ranks(found.disputed)}")
        joined = "" if len(claims) > 1 else ", which had joined the collective"
        return [f"No rank is named: {words.listing(claims)}{joined}."]
    if by_stacks and found.is_confirmed:
        return [f"The stacks agree: they point at {words.ranks(by_stacks)}."]
    if found.is_overruled and claims and set(by_stacks).isdisjoint(found.stuck[0].culprits):
        return [f"The collectives point elsewhere, but nothing goes on while {words.ranks(by_stacks)} cannot run."]
    return []


def _who(party: Party) -> str:
    names = [words.ranks(party.ranks)] if party.ranks else []
    processes = [one for one in party.members if one.rank is None and one.pid][:_MOST_PROCESSES]
    names += [f"pid {one.pid}" if one.is_here else f"pid {one.pid} on {one.address}" for one in processes]
    if (rest := party.size - len(party.ranks) - len(processes)) > 0:
        names.append(f"{rest} more" if names else words.plural(rest, "rank"))
    return " and ".join(names)


def _collective(stuck: Stuck) -> str:
    number = "" if stuck.number is None else f" #{stuck.number}"
    return f"{stuck.operation}{number}{_in_group(stuck)}"


def _in_group(stuck: Stuck) -> str:
    return f" in {stuck.group}" if stuck.group else ""


def _from(party: Party) -> str:
    return f" from {place(party.call.frame)}" if party.call and party.call.frame else ""


def _called(party: Party, stuck: Stuck) -> str:
    assert party.call
    is_one_operation = len({other.call.operation for other in stuck.parties if other.call}) < len(stuck.parties)
    tensors = f" with {party.call.tensors}" if is_one_operation and party.call.tensors else ""
    return f"{_who(party)} called {party.call.operation}{tensors}{_from(party)}"


def _waits(stuck: Stuck) -> str:
    wait = "waits" if stuck.waiting.size == 1 else "wait"
    return f"{_who(stuck.waiting)} {wait} for {_who(stuck.late)} in {_collective(stuck)}"


def _sentence(stuck: Stuck) -> str:
    return f"{words.capitalised(_waits(stuck))}."


def _look(party: Party, why: str) -> list[Fix]:
    return [look_at(party.call.frame, why)] if party.call and party.call.frame else []


def _for_absent_ranks(stuck: Stuck) -> list[Fix]:
    late = _who(stuck.late)
    if stuck.is_called_alone:
        why = f"Only {_who(stuck.waiting)} made this call. Move it out of any test of the rank or the data."
    else:
        why = f"If a test of the rank or the data lets {late} skip this {stuck.operation}, call it on every rank."
    if last := stuck.late.call and stuck.late.call.frame:
        why += f" If not, look for what holds up {late} after {basename(last.path)}:{last.line}."
    return _look(stuck.waiting, why)


def _for_different_calls(stuck: Stuck) -> list[Fix]:
    if len({party.call.operation for party in stuck.parties if party.call}) == 1:
        title = "Pass the same size and dtype on every rank"
        why = "Pad the tensor to one size and cast it to one dtype. If it is another tensor, a call before was skipped."
    else:
        title = "Call the same collectives in the same order on every rank"
        why = "A test of the rank or the data lets some ranks skip one of these calls, or add it. Move the call out."
    fixes: dict[str, Fix] = {}
    for party in stuck.parties[:_MOST_CLAUSES]:
        for fix in _look(party, f"{words.capitalised(_called(party, stuck))}.{'' if fixes else f' {why}'}"):
            fixes.setdefault(fix.title, fix)
    return list(fixes.values()) or [Fix(title, why)]


def _for_silent_ranks(party: Party) -> list[Fix]:
    detail = "NCCL answers from a thread of its own, so the process is dead or stopped, or its host is cut off."
    first = next((member for member in party.members if member.pid), None)
    command = None
    if first:
        command = on_host(None if first.is_here else first.address, f"ps -o pid,stat,wchan,cmd -p {first.pid}")
    return [Fix(f"Check on {_who(party)}", detail, command)]
