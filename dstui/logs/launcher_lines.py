"""This module reads the lines of the launchers, by their own rules, and those of the wrappers around them."""

import re
from functools import lru_cache

from dstui.common.clues import Clue, Location, Notice
from dstui.job.launchers.base import Line, LineRule
from dstui.job.launchers.registry import LAUNCHERS
from dstui.logs.prefixes import stamp_in

_RULES = [(re.compile(rule.pattern), rule, launcher.name) for launcher in LAUNCHERS for rule in launcher.line_rules]

_FINISHED = re.compile(r"^[-=*# ]*Finished(?: Step \d+.*|[.!]?$| training\b.*)")
_LSF_SUCCESS = "Successfully completed."
_LSF_REPORT = "The output (if any) follows"

LITERALS = (
    *dict.fromkeys(literal for _, rule, _ in _RULES for literal in rule.literals),
    "Finished",
    _LSF_SUCCESS,
    _LSF_REPORT,
)


class LauncherLines:
    def __init__(self) -> None:
        self._notes: dict[tuple[str, str | None], dict[str, str]] = {}  # by launcher and host

    def fork(self) -> "LauncherLines":
        twin = LauncherLines()
        twin._notes = {key: dict(notes) for key, notes in self._notes.items()}
        return twin

    def read(self, content: str, at: Location) -> Clue | None:
        if found := _rule_for(content):
            match, rule, launcher = found
            notes = self._notes.setdefault((launcher, at.host), {})
            return rule.read(Line(match, at, notes, stamp_in))
        return _wrapper_notice(content, at)


@lru_cache(maxsize=32)  # every rank prints the same traceback
def _rule_for(content: str) -> tuple[re.Match[str], LineRule, str] | None:
    for pattern, rule, launcher in _RULES:
        if match := pattern.search(content):
            return match, rule, launcher
    return None


def _wrapper_notice(content: str, at: Location) -> Notice | None:
    if _FINISHED.match(content):
        return Notice(at, "finished")
    if content == _LSF_SUCCESS:
        return Notice(at, "trained")
    if content.startswith(_LSF_REPORT):
        return Notice(at, "report")
    return None
