"""This module explains a log that shows only ranks that lost or waited for another."""

from dstui.common import words
from dstui.diagnose.causes.collectives import collectives_differ, fixes_by_the_collectives, headline
from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.causes.known_hangs import Scene, known_hang, with_a_guess
from dstui.diagnose.causes.stall import Stall
from dstui.diagnose.causes.stall_fixes import for_the_reason, without_a_reason
from dstui.diagnose.causes.standstill import late_frames, looks, sentence, shows_a_builder
from dstui.diagnose.causes.unknown import record_next_time
from dstui.diagnose.failure import Standstill
from dstui.records.diagnosis import Alternative, EvidenceLine, Fix

_BROKEN_LINK = Alternative("network_error", "A broken link looks the same from this side.")
_BESIDES_A_LATE_RANK = (
    Alternative("peer_lost", "A rank on another node may have died."),
    Alternative("network_error", "A stalled link also ends in a timeout."),
)
_OUT_OF_STEP = EvidenceLine("The ranks were in different collectives, so waiting longer would not help.")


def peer_lost(context: Context) -> Explanation:
    gone = context.subject if context.ranks else "Another process"
    summary = f"{gone} went away{context.when}. This log shows only the ranks that lost it, not why."
    launch = context.ending.launch
    own_node = launch.layout.node_rank if launch.layout else None
    others = [host for node, host in enumerate(launch.slots) if node != own_node]
    where = (
        f"the logs of {words.shortened(words.listing(others), 80)}" if others else "the other ranks' and nodes' logs"
    )
    look = Fix(
        f"Read {where}, and the kernel's",
        "The first failure is in a log that was not given, or was silent, as a kill for host memory is. dstui diagnose "
        "takes several logs at once.",
        "sudo dmesg -T | grep -iE 'killed process|segfault|xid' | tail",
    )
    return Explanation(summary, [look, *record_next_time(context)], alternatives=[_BROKEN_LINK])


def collective_timeout(context: Context) -> Explanation:
    standstill, recording = context.failure.standstill, context.ending.host.recording
    if not standstill or not standstill.explains or not recording:
        return _timeout(context, _headline(context), None)
    since = recording.moment(standstill.taken.since)
    summary = f"A collective timed out after a standstill since {since:%H:%M:%S}: {sentence(standstill.comparison)}."
    if context.error and context.error.cause == "peer_lost" and not headline(context.failure):
        return Explanation(summary, looks(standstill), alternatives=[_BROKEN_LINK])
    if known := known_hang(Scene(standstill.taken.stacks, context.around, has_stepped=bool(context.ending.step))):
        summary = f"A collective timed out after a standstill since {since:%H:%M:%S}. {known.summary}"
        return Explanation(summary, known.fixes, [EvidenceLine(known.evidence)])
    return _timeout(context, summary, standstill)


def _by_the_collectives(context: Context, stuck: str) -> Explanation:
    failure, ending = context.failure, context.ending
    standstill = failure.standstill if failure.standstill and failure.standstill.explains else None
    late, differ = late_frames(standstill), collectives_differ(failure)
    stall = Stall(context.around, ending.step, ending.phase, context.error, late, collectives_differ=differ)
    fixes = fixes_by_the_collectives(failure, stall, looks(standstill) if standstill else [])
    return Explanation(f"A collective timed out{context.when}: {stuck}", fixes, [_OUT_OF_STEP] if differ else [])


def _timeout(context: Context, summary: str, standstill: Standstill | None) -> Explanation:
    if stuck := headline(context.failure):
        return _by_the_collectives(context, stuck)
    ending = context.ending
    stall = Stall(
        context.around, ending.step, ending.phase, context.error, late_frames(standstill), shows_a_builder(standstill)
    )
    at_the_late_rank = looks(standstill) if standstill else []
    if not standstill and not stall.reason and not stall.all_arrived:
        at_the_late_rank = [_take_stacks(context)]
    if stall.reason:
        fixes = [*for_the_reason(stall), *at_the_late_rank]
    elif standstill or context.ranks:
        fixes = [*at_the_late_rank, *without_a_reason(stall)]
    else:
        fixes = [*without_a_reason(stall), *at_the_late_rank]
    evidence = [_OUT_OF_STEP] if stall.is_out_of_step else []
    return Explanation(with_a_guess(summary, stall), fixes, evidence, _BESIDES_A_LATE_RANK)


def _headline(context: Context) -> str:
    if context.signature_id == "collective-mismatch":
        return f"The ranks called different collectives{context.when}."
    operation = context.field("operation")
    subject = f"A collective ({operation})" if operation else "A collective"
    late = f", waiting for {context.who}" if context.ranks else ""
    return f"{subject} timed out{context.when}{late}."


def _take_stacks(context: Context) -> Fix:
    return Fix(
        f"See what holds up {context.who if context.ranks else 'the late rank'}",
        "Those that report the timeout only waited. While the job hangs, take each rank's stack and look for the "
        "one that differs; under dstui that happens by itself. A longer timeout helps only if that rank does "
        "slow, useful work, such as saving.",
        "pgrep -f python | xargs -n1 py-spy dump --nonblocking --pid",
    )
