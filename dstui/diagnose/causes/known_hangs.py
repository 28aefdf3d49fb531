"""This module names the hangs that the ranks' stacks, and what was read beside them, show."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from posixpath import basename

from dstui.common import words
from dstui.common.clues import Frame
from dstui.common.frozen import frozen
from dstui.diagnose.causes import stall_fixes
from dstui.diagnose.causes.exception import look_at
from dstui.diagnose.causes.stall import Stall
from dstui.diagnose.causes.standstill import on_host, sentence, who
from dstui.diagnose.causes.surroundings import Surroundings, passes_through
from dstui.diagnose.incidents.stacks import GATHER, Group, Lone, compare, lone_call
from dstui.fixes.caches import delete_locks, local_triton_cache, lock_with_its_age, who_builds
from dstui.records.diagnosis import Fix
from dstui.records.watch import Stack

_IN_THE_CACHE = r"triton/runtime/cache\.py:|triton/matmul_ext\.py:(?:put|load|has_file|is_nfs_path|\w*_autotune_table)$"
_ON_NFS = r"nfs|rpc_|nlm"  # in the names of the kernel's functions
_SETS_UP_A_GROUP = r"NCCL (?:INFO|version)|Initializing TorchBackend|\[Gloo\] Rank"
_IN_A_BACKWARD = r"torch/autograd/(?:graph|__init__)\.py:"
_AFTER_THE_LOCK = " The ranks then go on. If they fail to import the op, start again, and it is built anew."


@frozen
class Scene:
    stacks: Sequence[Stack]
    around: Surroundings
    has_stepped: bool
    gpus_are_busy: bool = False  # all of the job's, at 100%
    is_alive: bool = False

    @property
    def is_whole(self) -> bool:
        """There is a stack for each of several ranks, but for those that have finished."""
        return len(self.stacks) + len(self.finished) == self.around.launch.world_size != 1

    @property
    def finished(self) -> list[int]:
        ranks = self.around.launch.ranks
        return [rank.seen.rank for rank in ranks if rank.status == 0 and rank.seen.rank is not None]

    @property
    def stall(self) -> Stall:
        return Stall(self.around, None, None)


@frozen
class KnownHang:
    summary: str
    evidence: str
    fixes: Sequence[Fix]
    is_clear: bool = True  # or else the summary says "seems" or "may", and no warning comes early
    is_deadlock: bool = False  # every rank waits for another, so no slow work is going on
    may_be_set_up: bool = False  # NCCL connects its ranks in the first collective, which can take a minute


def known_hang(scene: Scene) -> KnownHang | None:
    if not scene.stacks or any(stack.state in ("T", "t") for stack in scene.stacks):
        return None
    return next((found for find in _FINDERS if (found := find(scene))), None)


def with_a_guess(summary: str, stall: Stall) -> str:
    """The log alone can only suggest a known hang. Where stacks show a late rank, that is the better news."""
    guess = _GUESSES.get(stall.reason or "")
    return f"{summary} {guess}" if guess and not stall.late_frames else summary


_GUESSES = {
    "lock": "The ranks may be waiting for a stale lock of a torch extension.",
    "saving": "It may be in a save that is slow, or that not every rank calls.",
    "evaluating": "It may be in an evaluation or a generation that is slow, or that not every rank runs.",
    "different modules": "The ranks may have run different modules, which hangs under ZeRO-3.",
    "first collective": "It is one of the first collectives of its group.",
}


def _stale_lock(scene: Scene) -> KnownHang | None:
    if scene.around.passes_through("_run_ninja_build"):
        return None
    built = {lock.path for stack in scene.stacks for lock in stack.locks if lock.builder}
    waiting = [stack for stack in scene.stacks if stack.locks and built.isdisjoint(one.path for one in stack.locks)]
    if not waiting:
        return None
    first = waiting[0]
    locks = first.locks
    is_stale = all(lock.is_stale for lock in locks)
    wait = _verb(waiting, "wait") if first.frames else f"{_verb(waiting, 'seem')} to wait"
    kind = "a stale lock of a torch extension" if is_stale else "a lock of a torch extension that may be stale"
    summary = f"{_subject(waiting)} {wait} for {kind}: {'; or '.join(map(lock_with_its_age, locks))}."
    evidence = who_builds(locks)
    if not first.frames:
        evidence += f" There is no Python stack, but {who(Group((first,)))} wakes ten times a second, as in that wait."
    fix = delete_locks(locks)
    detail = fix.detail + _AFTER_THE_LOCK if scene.is_alive else fix.detail
    fix = replace(fix, detail=detail, command=on_host(first.host, fix.command or ""))
    return KnownHang(summary, evidence, [fix], is_stale)


def _triton_cache(scene: Scene) -> KnownHang | None:
    inside = [stack for stack in scene.stacks if passes_through(stack.frames, _IN_THE_CACHE)]
    if not inside:
        return _triton_cache_without_frames(scene)
    cache = inside[0].triton
    at_exit = " on the way out" if passes_through(inside[0].frames, ":matmul_ext_update_autotune_table") else ""
    summary = f"{_subject(inside)} {_verb(inside, 'wait')} for Triton's cache{at_exit}"
    evidence = "Every rank locks and writes the same files there."
    if cache and cache.server:
        summary += f": {cache.folder} is on {'NFS' if cache.is_on_nfs else cache.server}"
        evidence += " On a network file system such a lock can take very long, or never come free."
    elif cache:
        summary += f", {cache.folder}"
        evidence += " That folder is local, so another process may hold its lock, unless the script chose another."
    fix = local_triton_cache(scene.around.job)
    if cache and not cache.server:
        fix = Fix("See who holds the lock", "End that process, if it is not this job's.", "lslocks --notruncate")
        fix = replace(fix, command=on_host(inside[0].host, fix.command or ""))
    return KnownHang(f"{summary}.", evidence, [fix])


def _triton_at_exit(around: Surroundings, stacks: Sequence[Stack]) -> KnownHang | None:
    """Without stacks, a job that stands after its last step with the cache on NFS is only a suspect."""
    progress = around.logs[0].progress if around.logs else None
    if any(stack.frames for stack in stacks) or not progress or not progress.total or progress.step != progress.total:
        return None
    folders = [stack.triton.folder for stack in stacks if stack.triton and stack.triton.is_on_nfs]
    folders += re.findall(r"Triton autotune, (.{1,300}), appears to be on an NFS", around.text)
    if not folders or not around.uses_deepspeed:
        return None
    summary = f"The last step is done, and the ranks may be waiting for Triton's cache: {folders[0]} is on NFS."
    evidence = "DeepSpeed locks and writes that cache as each rank exits. Without stacks, a last save looks the same."
    return KnownHang(summary, evidence, [local_triton_cache(around.job)], is_clear=False)


def _triton_cache_without_frames(scene: Scene) -> KnownHang | None:
    for stack in scene.stacks:
        cache = stack.triton
        is_held = stack.state == "D" or re.search(_ON_NFS, stack.waits_in or "")
        if cache and not stack.frames and cache.server and cache.is_open and is_held:
            summary = f"{_subject([stack])} seems to wait for Triton's cache: {cache.folder} is on {cache.server}."
            evidence = "There is no Python stack, but it has a file open there, and is blocked in the kernel."
            return KnownHang(summary, evidence, [local_triton_cache(scene.around.job)])
    return _triton_at_exit(scene.around, scene.stacks) if scene.has_stepped else None


def _on_some_ranks_only(scene: Scene) -> KnownHang | None:
    lone = lone_call(scene.stacks, others_have_left=bool(scene.finished)) if scene.is_whole else None
    if not lone:
        return None
    inside = Group(lone.inside)
    others = [sentence(compare(lone.outside))] if lone.outside else []
    if scene.finished:
        others.append(f"{words.ranks(scene.finished)} finished")
    verb = _verb(lone.inside, "save" if lone.kind == "save" else "generate")
    call, caller = _call_and_caller(lone)
    place = f", from {_place(caller)}" if caller else ""
    summary = f"Only {who(inside)} {verb} ({call.function}{place}), and that needs every rank."
    evidence = f"{_subject(lone.inside)} {_verb(lone.inside, 'wait')} there in {inside.collective}. "
    evidence += f"Outside it, {'; '.join(others)}."
    fixes = [_EVERY_RANK_SAVES] if lone.kind == "save" else [_EVERY_RANK_GENERATES]
    if caller:
        fixes = [
            replace(fixes[0], title=f"{fixes[0].title}, at {_place(caller)}"),
            look_at(caller, "This is the call."),
        ]
    return KnownHang(summary, evidence, fixes, is_deadlock=True)


_EVERY_RANK_SAVES = Fix("Call the save on every rank", stall_fixes.SAVES_ARE_COLLECTIVES)
_EVERY_RANK_GENERATES = Fix(
    "Generate on every rank, with synced_gpus=True",
    "Each forward pass gathers the weights from all ranks. Move the call out of `if rank == 0` or is_main_process, and "
    "only print on one rank. synced_gpus=True keeps a rank whose text has ended in step with the others.",
)


def _call_and_caller(lone: Lone) -> tuple[Frame, Frame | None]:
    """The caller is the user's line that is nearest above the outermost such call."""
    frames = lone.inside[0].frames
    above = frames[: frames.index(lone.call)]
    return lone.call, next((frame for frame in reversed(above) if not frame.in_library), None)


def _different_modules(scene: Scene) -> KnownHang | None:
    groups = [Group((stack,)) for stack in scene.stacks]
    if not scene.is_whole or not any(group.collective == GATHER for group in groups):
        return None
    by_place: dict[str | None, list[Stack]] = {}
    for group in groups:
        by_place.setdefault(_place_in_the_step(group), []).append(group.stacks[0])
    if None in by_place or len(by_place) < 2:
        return None
    clauses = [f"{who(Group(tuple(same)))} {_verb(same, 'wait')} {place}" for place, same in by_place.items()]
    summary = f"The ranks run different modules under ZeRO-3: {'; '.join(clauses[:3])}."
    evidence = "Every rank waits for the others, and each at a different point of the step."
    return KnownHang(summary, evidence, stall_fixes.different_modules(scene.stall))


def _place_in_the_step(group: Group) -> str | None:
    """It is None for a rank that may only be slow, or whose wait has another reason."""
    if group.held or passes_through(group.frames, r":_?save_\w+$"):
        return None
    if passes_through(group.frames, _IN_A_BACKWARD):
        return "in the backward pass" if group.collective or group.may_wait_for_gradients else None
    if group.collective != GATHER:
        is_zeros = group.collective and passes_through(group.frames, r"deepspeed/runtime/zero/stage3\.py")
        return "for the gradients" if is_zeros else None
    callers = [frame for frame in group.frames if not re.search(r"-packages/(?:torch|deepspeed)/", frame.path)]
    return f"for the weights of a module at {_place(callers[-1])}" if callers else None


def _first_collective(scene: Scene) -> KnownHang | None:
    if scene.has_stepped or not scene.is_whole or scene.finished:
        return None
    groups = [Group((stack,)) for stack in scene.stacks]
    if not all(group.collective for group in groups):
        return _first_collective_without_frames(scene)
    stall, check = scene.stall, stall_fixes.same_collectives(scene.around.job)
    links = stall_fixes.links(stall, "If all ranks make the same call")
    if scene.around.may_use_nccl:
        links.append(stall_fixes.OWN_GPU)
    first, may_be_set_up = groups[0], scene.around.may_use_nccl
    if len({(group.collective, group.own_frame) for group in groups}) > 1:
        clauses = [f"{who(group)} in {_collective(group)}" for group in _one_of_each(groups)[:3]]
        summary = f"The ranks wait in different collectives before the first step: {'; '.join(clauses)}."
        return KnownHang(summary, _NONE_IS_LATE, [check, *links], may_be_set_up=may_be_set_up)
    summary = f"A collective before the first step does not end: every rank waits in {_collective(first)}."
    return KnownHang(summary, _NONE_IS_LATE, [*links, check], may_be_set_up=may_be_set_up)


_NONE_IS_LATE = "All ranks have arrived, so none is still loading or preparing data."


def _first_collective_without_frames(scene: Scene) -> KnownHang | None:
    stacks, around = scene.stacks, scene.around
    if any(stack.frames for stack in stacks):
        return None
    last_lines = "\n".join(around.text_up_to(None).strip().split("\n")[-3:])
    if all(stack.sleep == "still" and "futex" in (stack.waits_in or "") for stack in stacks):
        evidence = "every rank has joined its group, and sleeps without using the processor"
    elif scene.gpus_are_busy and all(one.state == "R" for one in stacks) and re.search(_SETS_UP_A_GROUP, last_lines):
        evidence = "the log ends where the group is set up, and every rank and GPU is fully busy, as when NCCL waits"
    else:
        return None
    links = stall_fixes.links(scene.stall, "If that is so")
    summary = "A collective before the first step seems not to end."
    fixes = [*links, stall_fixes.same_collectives(around.job)]
    return KnownHang(summary, f"There are no Python stacks, but {evidence}.", fixes, is_clear=False)


def _one_of_each(groups: Sequence[Group]) -> list[Group]:
    return list({_collective(group): group for group in reversed(groups)}.values())[::-1]


def _collective(group: Group) -> str:
    return f"{group.collective}, from {_place(group.own_frame)}" if group.own_frame else f"{group.collective}"


def _subject(stacks: Sequence[Stack]) -> str:
    return words.capitalised(who(Group(tuple(stacks))))


def _verb(stacks: Sequence[Stack], verb: str) -> str:
    return verb if len(stacks) > 1 else f"{verb}s"


def _place(frame: Frame) -> str:
    return f"{basename(frame.path)}:{frame.line}"


_FINDERS: tuple[Callable[[Scene], KnownHang | None], ...] = (
    _stale_lock,
    _triton_cache,
    _on_some_ranks_only,
    _different_modules,
    _first_collective,
)
