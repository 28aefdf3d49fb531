"""The log shows only ranks that lost or waited for another."""

from dstui.diagnose.case import Case
from dstui.diagnose.causes.unknown import record_next_time
from dstui.model import words
from dstui.model.findings import Finding, Fix


def peer_lost(case: Case) -> Finding:
    gone = words.capitalised(case.who) if case.blame.ranks else "Another process"
    summary = f"{gone} went away{case.when}. This log shows only the ranks that lost it, not why."
    look = Fix(
        "Read the other nodes' logs, and their kernel logs",
        "The first failure is in a log that was not given, or was silent, as a kill for host memory is.",
        "sudo dmesg -T | grep -iE 'killed process|segfault|xid' | tail",
    )
    return Finding("peer_lost", "likely", summary, fixes=(look, *record_next_time(case)))


def collective_timeout(case: Case) -> Finding:
    late = case.who if case.blame.ranks else "a rank that the log does not name"
    look = Fix(
        "See what the late rank is doing",
        "The ranks that report the timeout only waited. While the job hangs, take each rank's stack and look for the "
        "one that differs. A longer timeout helps only if that rank is doing slow, useful work.",
        "pgrep -f local_rank | xargs -n1 py-spy dump --nonblocking --pid",
    )
    return Finding(
        "collective_timeout", "likely", f"A collective timed out{case.when}, waiting for {late}.", fixes=(look,)
    )
