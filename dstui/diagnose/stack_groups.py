"""Group the ranks' stacks, and tell the odd ones from those that only wait."""

import os
import re
from collections.abc import Sequence

from dstui.common import words
from dstui.common.clues import Frame
from dstui.common.frozen import frozen
from dstui.records.watch import Stack

_COLLECTIVE = re.compile(
    r"(?:all_?reduce|all_?gather|all_to_all|reduce_scatter|broadcast|(?:monitored_)?barrier|reduce|gather|scatter|i?recv|i?send|wait)(?:_\w+)?"
)
_COMMUNICATES = ("torch/distributed/", "deepspeed/comm/")
_HELD = {"T": "stopped by a signal", "t": "stopped by a debugger", "D": "blocked in the kernel, usually on a disk"}


@frozen
class Group:
    stacks: tuple[Stack, ...]

    @property
    def ranks(self) -> tuple[int, ...]:
        return tuple(sorted(stack.rank for stack in self.stacks if stack.rank is not None))

    @property
    def frames(self) -> tuple[Frame, ...]:
        return self.stacks[0].frames

    @property
    def held(self) -> str | None:
        return _HELD.get(self.stacks[0].state)

    @property
    def collective(self) -> str | None:
        """The call in which these ranks wait for the others."""
        inner = [frame for frame in self.frames[-4:] if _COLLECTIVE.fullmatch(frame.function)]
        known = [frame for frame in inner if any(part in frame.path for part in _COMMUNICATES)]
        # A script's own function of such a name counts only at the very top.
        found = known[-1:] or [frame for frame in self.frames[-2:] if re.match(r"all_|barrier", frame.function)]
        return found[0].function if found and not self.held else None

    @property
    def own_frame(self) -> Frame | None:
        return next((frame for frame in reversed(self.frames) if not frame.in_library), None)

    @property
    def clause(self) -> str:
        """Such as "ranks 0 and 1 wait in all_reduce"."""
        many, first = len(self.stacks) > 1, self.stacks[0]
        who, be = words.ranks(self.ranks) if self.ranks else f"pid {first.pid}", "are" if many else "is"
        if self.collective:
            return f"{who} wait{'s' * (not many)} in {self.collective}"
        if self.held:
            return f"{who} {be} {self.held}" + (f", in {self._place}" if self.frames else "")
        if self.frames:
            return f"{who} {be} in {self._place}"
        return f"{who} {be} {'running' if first.state == 'R' else 'asleep'}" + (
            f" in {first.waits_in}" if first.waits_in else ""
        )

    @property
    def _place(self) -> str:
        frame = self.own_frame or self.frames[-1]
        return f"{frame.function}, {os.path.basename(frame.path)}:{frame.line}"


@frozen
class Comparison:
    groups: tuple[Group, ...] = ()  # the odd ones first
    odd: tuple[Group, ...] = ()
    is_clear: bool = False  # or else the odd ones are only suspects

    @property
    def odd_ranks(self) -> tuple[int, ...]:
        return tuple(sorted(rank for group in self.odd for rank in group.ranks))

    @property
    def sentence(self) -> str:
        clauses = [group.clause for group in self.groups[:4]] + [f"and {len(self.groups) - 4} more stacks"] * (
            len(self.groups) > 4
        )
        return "; ".join(clauses)


def compare(stacks: Sequence[Stack]) -> Comparison:
    by_place: dict[object, list[Stack]] = {}
    for stack in stacks:
        # Waiting ranks are one group, by whichever way they came to the call.
        place = Group((stack,)).collective or stack.frames or (stack.state, stack.waits_in)
        by_place.setdefault((_HELD.get(stack.state), place), []).append(stack)
    groups = sorted(
        (Group(tuple(same)) for same in by_place.values()), key=lambda group: (len(group.stacks), group.ranks)
    )
    odd, is_clear = _odd(groups, len(stacks))
    return Comparison((*odd, *(group for group in groups if group not in odd)), tuple(odd), is_clear)


def _odd(groups: list[Group], count: int) -> tuple[list[Group], bool]:
    if held := [group for group in groups if group.held]:
        return held, True
    if len(groups) < 2 or not all(group.frames for group in groups):
        return [], False
    others = [group for group in groups if not group.collective]
    elsewhere = sum(len(group.stacks) for group in others)
    if others and 2 * elsewhere <= count:
        # With NCCL a rank that waits can also stand at a line that reads a result, so a second place blurs it.
        return others, len(others) == 1
    if 2 * len(groups[-1].stacks) > count:
        minority = [group for group in groups[:-1] if not group.collective]
        if minority or not others:
            return minority or groups[:-1], len(groups) == 2
    return (others, False) if len(others) == 1 else ([], False)
