"""This module groups the ranks' stacks, and tells the odd ones from those that only wait."""

import re
from collections.abc import Sequence
from typing import Literal

from dstui.common.clues import Frame
from dstui.common.frozen import frozen
from dstui.common.patterns import lazy_pattern
from dstui.records.watch import Stack

_COLLECTIVE = lazy_pattern(
    r"(?:all_?reduce|all_?gather|all_to_all|reduce_scatter|broadcast|(?:monitored_)?barrier|reduce|gather|scatter|i?recv|i?send|wait)(?:_\w+)?"
)
GATHER = "ZeRO-3's all_gather"
_SETS_UP = lazy_pattern(r"_verify_param_shape_across_processes|_sync_params_and_buffers|_new_process_group_helper")
_SAVES = lazy_pattern(
    r"_?save(?:_(?:checkpoint|state|model|pretrained|16bit_model|fp16_model))?|_zero3_consolidated\w+|get_state_dict"
)
_GENERATES = lazy_pattern("generate")
_COMMUNICATES = ("torch/distributed/", "deepspeed/comm/")
_WAITS_UNSEEN = ("torch/autograd/graph.py", "torch/autograd/__init__.py", "torch/nn/parallel/distributed.py")
_ENTRIES = ("<module>", "main")
_HELD = ("T", "t", "D")  # stopped by a signal, stopped by a debugger, blocked in the kernel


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
        """It is the state of ranks that cannot run."""
        state = self.stacks[0].state
        return state if state in _HELD else None

    @property
    def collective(self) -> str | None:
        """It is the call in which these ranks wait for the others."""
        if self.held:
            return None
        for frame in reversed(self.frames[-4:]):
            if _COLLECTIVE.fullmatch(frame.function) and any(part in frame.path for part in _COMMUNICATES):
                return frame.function
        if self._gathers_weights:
            return GATHER
        if self.frames and _SETS_UP.fullmatch(self.frames[-1].function):
            return self.frames[-1].function
        # A script's own function of such a name counts only at the very top.
        return next((frame.function for frame in self.frames[-2:] if re.match(r"all_|barrier", frame.function)), None)

    @property
    def _gathers_weights(self) -> bool:
        """Weights that are offloaded to a disk wait for that."""
        if any("/swap_tensor/" in frame.path for frame in self.frames):
            return False
        in_zero = [frame.function for frame in self.frames[-12:] if "deepspeed/runtime/zero/" in frame.path]
        return any(re.search(r"fetch_sub_module|_allgather_params|Handles?\.wait$", name) for name in in_zero)

    @property
    def may_wait_for_gradients(self) -> bool:
        """DDP's collectives have no frame of their own: its ranks wait in a backward pass, or before a forward."""
        return bool(self.frames) and any(part in self.frames[-1].path for part in _WAITS_UNSEEN)

    @property
    def own_frame(self) -> Frame | None:
        return next((frame for frame in reversed(self.frames) if not frame.in_library), None)

    @property
    def telling_frame(self) -> Frame:
        """It says where these ranks stand: in the user's function, or else in the framework's. There must be frames."""
        own = self.own_frame
        inner = self.frames[self.frames.index(own) :] if own else self.frames
        # The line that calls `trainer.fit()` is the same for every rank and every hang.
        if own and (own.function not in _ENTRIES or len(inner) < 2):
            return own
        return next((frame for frame in reversed(inner) if not frame.is_plumbing), self.frames[-1])


@frozen
class Comparison:
    groups: tuple[Group, ...] = ()  # the odd ones first
    odd: tuple[Group, ...] = ()
    is_clear: bool = False  # or else the odd ones are only suspects

    @property
    def odd_ranks(self) -> tuple[int, ...]:
        return tuple(sorted(rank for group in self.odd for rank in group.ranks))

    @property
    def has_a_stopped_rank(self) -> bool:
        return any(group.stacks[0].state in ("T", "t") for group in self.odd)


@frozen
class Lone:
    """Some ranks wait for the others inside a call that those have not made."""

    kind: Literal["save", "generation"]
    call: Frame  # the outermost, of the first of those ranks
    inside: tuple[Stack, ...]
    outside: tuple[Stack, ...]


def lone_call(stacks: Sequence[Stack], others_have_left: bool = False) -> Lone | None:
    """A rank that writes a file alone is in no collective, and one that is only late does not wait."""
    for kind, pattern in _CALLS_OF_ALL_RANKS:
        calls = [(stack, _call_in(stack, pattern)) for stack in stacks]
        inside = [(stack, call) for stack, call in calls if call]
        outside = tuple(stack for stack, call in calls if not call)
        if not inside or not (outside or others_have_left) or not all(map(_waits_or_leaves, outside)):
            continue
        if all(_needs_every_rank(Group((stack,)), kind) for stack, _ in inside):
            return Lone(kind, inside[0][1], tuple(stack for stack, _ in inside), outside)
    return None


_CALLS_OF_ALL_RANKS: tuple[tuple[Literal["save", "generation"], re.Pattern[str]], ...] = (
    ("save", _SAVES),
    ("generation", _GENERATES),
)


def _call_in(stack: Stack, pattern: re.Pattern[str]) -> Frame | None:
    """A script's own `save` counts only if no library's is below it."""
    calls = [frame for frame in stack.frames if pattern.fullmatch(frame.function.rpartition(".")[2])]
    return min(calls, key=lambda frame: not frame.in_library, default=None)


def _needs_every_rank(group: Group, kind: str) -> bool:
    """Where each rank has all the weights, one may generate alone."""
    is_sharded = any(re.search("deepspeed/runtime/zero/|/fsdp/", frame.path) for frame in group.frames)
    return bool(group.collective) and (kind == "save" or is_sharded)


def _waits_or_leaves(stack: Stack) -> bool:
    leaves = bool(stack.frames) and stack.frames[-1].function == "destroy_process_group"
    return leaves or bool(Group((stack,)).collective)


def compare(stacks: Sequence[Stack]) -> Comparison:
    if lone := lone_call(stacks):
        odd = _grouped(lone.inside)
        return Comparison((*odd, *_grouped(lone.outside)), tuple(odd), is_clear=True)
    groups = _grouped(stacks)
    odd, is_clear = _odd(groups, len(stacks))
    return Comparison((*odd, *(group for group in groups if group not in odd)), tuple(odd), is_clear)


def _grouped(stacks: Sequence[Stack]) -> list[Group]:
    """The smallest group comes first."""
    by_place: dict[object, list[Stack]] = {}
    for stack in stacks:
        # Waiting ranks are one group, by whichever way they came to the call.
        alone = Group((stack,))
        place = alone.collective or stack.frames or (stack.state, stack.waits_in)
        by_place.setdefault((alone.held, place), []).append(stack)
    groups = [Group(tuple(same)) for same in by_place.values()]
    return sorted(groups, key=lambda group: (len(group.stacks), group.ranks))


def _odd(groups: list[Group], count: int) -> tuple[list[Group], bool]:
    """The groups come smallest first. It returns the odd ones, and whether that is clear."""
    if held := [group for group in groups if group.held]:
        return held, True
    if len(groups) < 2 or not all(group.frames for group in groups):
        return [], False
    return _odd_by_frames(groups, count)


def _odd_by_frames(groups: list[Group], count: int) -> tuple[list[Group], bool]:
    not_waiting = [group for group in groups if not group.collective]
    if not_waiting and 2 * sum(len(group.stacks) for group in not_waiting) <= count:
        # With NCCL a rank that waits can also stand at a line that reads a result, so a second place blurs it.
        return not_waiting, len(not_waiting) == 1
    *smaller, largest = groups
    if 2 * len(largest.stacks) > count:
        minority = [group for group in not_waiting if group is not largest] if not_waiting else smaller
        if minority:
            return minority, len(groups) == 2
    elsewhere = [group for group in not_waiting if not group.may_wait_for_gradients]
    if len(not_waiting) > 1 and len(elsewhere) == 1:
        # A rank that waits for its GPU spins, so one that sleeps is not just reading a result.
        return elsewhere, all(stack.state == "S" for stack in elsewhere[0].stacks)
    return (not_waiting if len(not_waiting) == 1 else []), False
