"""The log shows only ranks that lost or waited for another."""

from dstui.common import words
from dstui.diagnose.case import Case
from dstui.diagnose.causes.stated import field
from dstui.diagnose.causes.unknown import record_next_time
from dstui.fixes.change import with_variables
from dstui.job.config import JobConfig
from dstui.records.diagnosis import SPEED, Alternative, EvidenceLine, Finding, Fix


def peer_lost(case: Case) -> Finding:
    gone = words.capitalised(case.who) if case.blame.ranks else "Another process"
    summary = f"{gone} went away{case.when}. This log shows only the ranks that lost it, not why."
    layout = case.launch.layout
    others = [host for n, host in enumerate(layout.slots or {}) if n != layout.node_rank] if layout else []
    where = (
        f"the logs of {words.shortened(words.listing(others), 80)}" if others else "the other ranks' and nodes' logs"
    )
    look = Fix(
        f"Read {where}, and the kernel's",
        "The first failure is in a log that was not given, or was silent, as a kill for host memory is. dstui diagnose "
        "takes several logs at once.",
        "sudo dmesg -T | grep -iE 'killed process|segfault|xid' | tail",
    )
    network = (Alternative("network_error", "A broken link looks the same from this side."),)
    return Finding("peer_lost", "likely", summary, (), network, (look, *record_next_time(case)))


def collective_timeout(case: Case) -> Finding:
    error, operation = case.fault.error, field(case, "operation")
    late = f", waiting for {case.who}" if case.blame.ranks else ""
    calls = {
        (e.fields["operation"], e.fields.get("elements")) for e in case.fault.victims if _same_call(case, e.fields)
    }
    out_of_step = len({name for name, _ in calls}) > 1 or bool(error and "mismatch" in error.message)
    evidence = (
        EvidenceLine("The ranks were in different collectives, so waiting longer would not help."),
    ) * out_of_step
    fixes = [
        Fix(
            f"See what holds up {case.who if case.blame.ranks else 'the late rank'}",
            "Those that report the timeout only waited. While the job hangs, take each rank's stack and look for the "
            "one that differs; under dstui that happens by itself. A longer timeout helps only if that rank does "
            "slow, useful work, such as saving.",
            "pgrep -f python | xargs -n1 py-spy dump --nonblocking --pid",
        ),
        same_collectives(case.job),
    ]
    if out_of_step:
        fixes.reverse()
    elif not case.step:
        detail = "A hang in the very first collective is often the GPUs' direct link or the wrong network interface."
        fixes.append(
            with_variables(Fix("Try without peer-to-peer", detail, effect=SPEED), case.job, NCCL_P2P_DISABLE="1")
        )
    alternatives = (
        Alternative("peer_lost", "A rank on another node may have died."),
        Alternative("network_error", "A stalled link also ends in a timeout."),
    )
    summary = f"A collective{f' ({operation})' if operation else ''} timed out{case.when}{late}."
    return Finding("collective_timeout", "likely", summary, evidence, alternatives, tuple(fixes))


def same_collectives(job: JobConfig) -> Fix:
    detail = (
        "A branch on the rank or the data, or data sets of unequal length, lets them drift apart. This mode names the "
        "first call that differs."
    )
    fix = Fix("Check that every rank calls the same collectives", detail, effect=SPEED)
    return with_variables(fix, job, TORCH_DISTRIBUTED_DEBUG="DETAIL")


def _same_call(case: Case, fields: dict[str, str]) -> bool:
    return "operation" in fields and fields.get("sequence") == field(case, "sequence")
