"""An attempt keeps its latest profiles, each in a file. They are only for reading, so their fixes have no rerun."""

from collections.abc import Iterable
from dataclasses import replace
from typing import get_args

from dstui.common.causes import Effect
from dstui.common.frozen import frozen
from dstui.records.diagnosis import NOTHING, EvidenceLine, Fix
from dstui.records.profile import Bottleneck, Profile, RankShares
from dstui.rundir import codec
from dstui.rundir.profile_files import file_name, profile_files
from dstui.rundir.run_directory import Attempt, write_private

MOST_KEPT = 20


@frozen
class _Evidence:
    note: str
    file: str | None = None
    line: int | None = None
    text: str | None = None


@frozen
class _Fix:
    title: str
    detail: str
    command: str | None = None
    effect: Effect = NOTHING
    diff: tuple[str, ...] = ()
    table: tuple[str, ...] = ()


@frozen
class _Stored:
    time: float
    seconds: float
    summary: str
    bottleneck: Bottleneck | None = None
    ranks: tuple[int, ...] = ()
    evidence: tuple[_Evidence, ...] = ()
    fixes: tuple[_Fix, ...] = ()
    notes: tuple[str, ...] = ()
    shares: tuple[RankShares, ...] = ()


def keep_profile(attempt: Attempt, profile: Profile) -> None:
    """It raises OSError."""
    evidence = tuple(_Evidence(one.note, one.file, one.line, one.text) for one in profile.evidence)
    fixes = tuple(_Fix(one.title, one.detail, one.command, one.effect, one.diff, one.table) for one in profile.fixes)
    stored = _Stored(
        profile.time,
        profile.seconds,
        profile.summary,
        profile.bottleneck,
        profile.ranks,
        evidence,
        fixes,
        profile.notes,
        profile.shares,
    )
    write_private(attempt.folder / file_name(profile.time), codec.encode_record(stored))
    for old in profile_files([attempt])[MOST_KEPT:]:
        old.unlink(missing_ok=True)


def last_profile(attempts: Iterable[Attempt]) -> Profile | None:
    """A damaged file is passed over."""
    for path in profile_files(attempts):
        stored = codec.read_record(path, _Stored)
        if stored and stored.time > 0 and all(map(_can_be_shown, stored.fixes)):
            evidence = tuple(EvidenceLine(**vars(one)) for one in stored.evidence)
            fixes = tuple(Fix(**vars(one)) for one in stored.fixes)
            return replace(Profile(**vars(stored)), evidence=evidence, fixes=fixes)
    return None


def _can_be_shown(fix: _Fix) -> bool:
    return fix.effect in get_args(Effect) and all(fix.diff)
