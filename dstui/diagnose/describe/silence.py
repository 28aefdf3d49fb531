"""This module explains a host that fell silent and a link that was down, and warns of them while the job runs."""

from collections.abc import Sequence

from dstui.common import words
from dstui.diagnose import thresholds
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.describe.hang import free_the_gpus
from dstui.diagnose.failure import Failure
from dstui.diagnose.incidents.incident import LinkDown, SilentHost
from dstui.diagnose.incidents.silence import is_cut
from dstui.diagnose.verdict import Host, ssh_to
from dstui.job.command import quoted
from dstui.records.diagnosis import Alternative, EvidenceLine, Fix
from dstui.records.watch import Warned

_OF_A_SILENCE = (
    Alternative("network_error", "A host that has lost its network cannot write its recording either."),
    Alternative("scheduler_kill", "An eviction, a pre-emption or a reboot ends a job together with its recorder."),
)
_OF_A_CUT_LINK = (Alternative("network_error", "From here a host that is down and a cut link look the same."),)
_FULL_MEMORY = Alternative(
    "host_oom", "Its memory was nearly full. That can freeze a host, and in a pod the OOM killer ends every process."
)


def explain_silence(
    noticed: Explanation, failure: Failure, host: SilentHost, silent: Sequence[SilentHost]
) -> Explanation:
    """`host` was the first of the `silent` ones."""
    notes = [f"The recording of {host.name} stops without an end, while its ranks ran."]
    alternatives: list[Alternative] = [*_OF_A_SILENCE]
    if is_cut(host.contact):
        notes.append(f"dstui's own ssh to it fails since then: {host.contact.links[-1].problem}.")
        alternatives = [*_OF_A_CUT_LINK]
    if memory := host.recording.samples[-1].memory if host.recording.samples else None:
        notes.append(f"Its memory last read {words.share(memory.peak, memory.total)}.")
        if memory.peak_fraction > thresholds.MEMORY_FREEZES_A_HOST:
            alternatives.insert(0, _FULL_MEMORY)
    check = Fix(
        f"Check {host.name}",
        "If it does not answer, look at its power and its link, or leave it out. Then resume from a checkpoint.",
        f"{ssh_to(host.name, host.contact)} {quoted('uptime; sudo dmesg -T | tail -20')}",
    )
    fixes = [check, *free_the_gpus(failure.host)] if failure.is_hang else [check]
    evidence = [*(EvidenceLine(note, time=failure.moment) for note in notes), *noticed.evidence]
    return Explanation(_summary(failure, host, silent), fixes, evidence, alternatives)


def explain_outage(noticed: Explanation, outage: LinkDown) -> Explanation:
    start, end = outage.recording.moment(outage.start), outage.recording.moment(outage.end)
    span = f"from {start:%H:%M:%S} to {end:%H:%M:%S}"
    check = Fix(
        f"Check the network of {outage.name}",
        "Look for a link that went down at that time. Then resume from a checkpoint.",
        f"{ssh_to(outage.name, outage.contact)} 'ip -s link; sudo dmesg -T | grep -i link | tail'",
    )
    return Explanation(
        f"The link to {outage.name} was down {span}, and the job did not recover.",
        [check, *noticed.fixes],
        [EvidenceLine(f"dstui's own ssh to it got no answer {span}.", time=start), *noticed.evidence],
        [Alternative("host_oom", "A host that is short of memory can freeze for a while.")],
        noticed.ruled_out,
    )


def silence_warning(host: Host) -> Warned:
    since = host.recording.last_time
    evidence = (
        f"ssh to it fails: {host.links[-1].problem}." if is_cut(host.contact) else "Its recording has stopped growing."
    )
    text = f"{host.name} has been silent since {host.recording.moment(since):%H:%M:%S}."
    return Warned(since, f"silent:{host.name}", text, evidence, "Check that the host is up and can be reached.")


def unheard_warning(host: Host, starter: str) -> Warned:
    since = host.recording.last_time
    text = f"Nothing has come from the hosts since {host.recording.moment(since):%H:%M:%S}: dstui's watcher has died."
    return Warned(since, "watcher", text, "That says nothing about the job.", f"Open this run on {starter} to go on.")


def _summary(failure: Failure, host: SilentHost, silent: Sequence[SilentHost]) -> str:
    who = words.shortened(words.listing([one.name for one in silent]), 80)
    if ranks := [rank for one in silent for rank in one.ranks]:
        who += f" ({words.ranks(ranks)})"
    what = f"The link to {who} was lost" if is_cut(host.contact) else f"{who} fell silent"
    rest = "the job hangs" if failure.is_hang else "the job failed on the other hosts"
    return f"{what} at {failure.moment:%H:%M:%S}, and {rest}."
