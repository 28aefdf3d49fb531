"""This module writes a profile as paragraphs, for the plain text and the screen, and as JSON."""

from dstui.common.text import one_line
from dstui.records.diagnosis import Diagnosis
from dstui.records.profile import Profile, RankShares
from dstui.report import paragraphs
from dstui.report.as_json import SCHEMA, fix_record
from dstui.report.paragraphs import Paragraph

_MOST_ROWS = 16


def whole(profile: Profile) -> list[list[Paragraph]]:
    as_diagnosis = Diagnosis("running", profile.summary, evidence=profile.evidence, notes=profile.notes)
    return [
        [paragraphs.headline(as_diagnosis)],
        paragraphs.reasoning(as_diagnosis),
        table(profile),
        *paragraphs.fixes(profile.fixes),
    ]


def table(profile: Profile) -> list[Paragraph]:
    """Of many ranks it shows those that the profile names, and the first of the others."""
    named = set(profile.ranks[: _MOST_ROWS // 2])
    shown = sorted(profile.shares, key=lambda rank: rank.rank not in named)[:_MOST_ROWS]
    cells = [_cells(rank) for rank in sorted(shown, key=lambda rank: rank.rank)]
    titles = sorted(dict.fromkeys(title for row in cells for title in row), key=_column)
    if len(titles) < 2:
        return []
    rows = [titles, *([row.get(title, "-") for title in titles] for row in cells)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    found = [Paragraph("table", "  ".join(map(str.rjust, row, widths)), 2) for row in rows]
    return [*found, Paragraph("aside", one_line(_legend(profile, len(shown))), 2)]


def _cells(rank: RankShares) -> dict[str, str]:
    cells = {"rank": str(rank.rank)}
    cells |= {one.phase: f"{one.share:.0%} ±{100 * one.error:.0f}" for one in rank.shares}
    beside = {"on a core": None if rank.shares else rank.running, "no core": rank.waiting, "GPU busy": rank.gpu_busy}
    return cells | {title: f"{share:.0%}" for title, share in beside.items() if share is not None}


def _column(title: str) -> int:
    return {"rank": 0, "compute": 1, "on a core": 3, "no core": 4, "GPU busy": 5}.get(title, 2)


def _legend(profile: Profile, shown: int) -> str:
    legend = f"Shares of {profile.seconds:.0f} s"
    if counts := [rank.samples for rank in profile.shares if rank.samples]:
        legend += f", from about {sum(counts) // len(counts)} samples a rank, with their error in points"
    if any(rank.waiting is not None for rank in profile.shares):
        legend += '. "No core" is the time in which a rank was ready and had to wait, in any phase'
    if shown < len(profile.shares):
        legend += f". --json has all {len(profile.shares)} ranks"
    return f"{legend}."


def profile_record(profile: Profile) -> dict[str, object]:
    ranks = {str(rank.rank): rank for rank in profile.shares}
    sampled = {name: rank.shares for name, rank in ranks.items() if rank.shares}
    return {
        "schema": SCHEMA,
        "bottleneck": profile.bottleneck,
        "ranks": profile.ranks,
        "summary": profile.summary,
        "evidence": [
            {"note": one.note, "file": one.file, "line": one.line, "text": one.text} for one in profile.evidence
        ],
        "notes": profile.notes,
        "fixes": list(map(fix_record, profile.fixes)),
        "began": round(profile.time, 3),
        "seconds": profile.seconds,
        "shares": {name: {one.phase: one.share for one in shares} for name, shares in sampled.items()},
        "errors": {name: {one.phase: one.error for one in shares} for name, shares in sampled.items()},
        "processes": {name: _process_record(rank) for name, rank in ranks.items()},
    }


def _process_record(rank: RankShares) -> dict[str, object]:
    return {
        "host": rank.host,
        "samples": rank.samples,
        "running": rank.running,
        "waiting_for_core": rank.waiting,
        "gpu_busy": rank.gpu_busy,
    }
