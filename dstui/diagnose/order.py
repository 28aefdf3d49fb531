"""Say how sure it is that one host failed before the others."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dstui.common import words
from dstui.diagnose.hosts import Host, lead, offset
from dstui.records.diagnosis import Alternative, Diagnosis, EvidenceLine, Suspect

_AT_ONCE, _WELL_BEFORE = 2.0, 10.0  # seconds


def with_the_order(diagnosis: Diagnosis, first: Host, rivals: Sequence[Host], hosts: Sequence[Host]) -> Diagnosis:
    earlier = [host for host in hosts if host.verdict.case and host.ranks and lead(host, first) > _WELL_BEFORE]
    for host in sorted(earlier, key=lambda host: -lead(host, first))[:1]:
        own = host.verdict.diagnosis
        why = f"{host.name} had failed {words.roughly(lead(host, first))} earlier: {own.summary}"
        diagnosis = replace(
            diagnosis,
            confidence="likely" if diagnosis.confidence == "certain" else diagnosis.confidence,
            alternatives=(Alternative(own.cause or "unknown", why), *diagnosis.alternatives),
        )
    killed = [host for host in rivals if host.verdict.diagnosis.exit_code == -9 and lead(first, host) < _AT_ONCE]
    if diagnosis.exit_code == -9 and diagnosis.confidence != "certain" and killed:
        note = f"{words.plural(len(killed) + 1, 'host')} lost ranks to SIGKILL at once, as under a scheduler's kill."
        diagnosis = replace(diagnosis, confidence="possible", notes=(note, *diagnosis.notes))
    return _with_rivals(diagnosis, first, rivals)


def _with_rivals(diagnosis: Diagnosis, first: Host, rivals: Sequence[Host]) -> Diagnosis:
    tied = [host for host in rivals if not lead(first, host)]
    if not tied:
        for host in sorted(rivals, key=lambda host: lead(first, host))[:1]:
            note = f"{host.name} failed at least {lead(first, host):.2f} s later: {host.verdict.diagnosis.summary}"
            diagnosis = replace(
                diagnosis, evidence=(*diagnosis.evidence, EvidenceLine(f"{note} {_clocks(first, host)}"))
            )
        return diagnosis
    names = tuple(dict.fromkeys((*diagnosis.hosts, *(host.name for host in tied))))
    listed = words.shortened(words.listing(names), 120)
    diagnosis = replace(
        diagnosis,
        hosts=names,
        summary=f"{diagnosis.summary} It is a tie between {listed}.",
        notes=(f"Which host failed first cannot be known. {_clocks(first, tied[0])}", *diagnosis.notes),
    )
    ranks = sorted({*diagnosis.ranks, *(rank for host in tied for rank in host.verdict.diagnosis.ranks)})
    others = [host for host in tied if host.verdict.diagnosis.cause != diagnosis.cause]
    if not others and offset(first, tied[0]).error < 1:
        return replace(diagnosis, ranks=tuple(ranks))
    found = {host.verdict.diagnosis.cause or "unknown": host for host in reversed(others)}
    alternatives = [
        Alternative(cause, f"{host.name}: {host.verdict.diagnosis.summary}") for cause, host in found.items()
    ]
    return replace(
        diagnosis,
        ranks=(),
        suspects=tuple(Suspect(rank, "It was the first to fail on its host.") for rank in ranks[:8]),
        confidence="possible" if others else diagnosis.confidence,
        alternatives=(*alternatives[:3], *diagnosis.alternatives),
    )


def _clocks(one: Host, other: Host) -> str:
    apart = offset(one, other)
    if apart.error == math.inf:
        return "Their clocks are not known to agree: NTP does not report both as synchronised."
    shift = (
        f"differ by {abs(apart.seconds):.1f} s, which is allowed for and known"
        if abs(apart.seconds) >= 0.05
        else "agree"
    )
    return f"Their clocks {shift} to within {apart.error * 1000:.0f} ms ({apart.known_from})."
