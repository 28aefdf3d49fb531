"""The known hangs, by stacks in the shape of real ones, and their healthy look-alikes."""

from dataclasses import replace

import pytest

from dstui.common.clues import Frame, Progress
from dstui.diagnose.causes.known_hangs import Scene, known_hang
from dstui.diagnose.causes.surroundings import Surroundings
from dstui.diagnose.incidents.stacks import compare
from dstui.diagnose.launches.launch import Launch
from dstui.job.config import JobConfig
from dstui.records.watch import EXITING, BuildLock, Cleared, Hung, Stack, TritonCache, Warned
from dstui.watcher.hangs import HangWatch, Signs


def frames(*places):
    """A place is `path:function`, or `path:function:line`. A path without a folder is the user's."""
    parts = [(*place.split(":"), 1) for place in places]
    return tuple(Frame(f"/env/site-packages/{p[0]}" if "/" in p[0] else f"/w/{p[0]}", int(p[2]), p[1]) for p in parts)


BARRIER = frames("torch/distributed/distributed_c10d.py:barrier")
FETCH = frames("deepspeed/runtime/zero/partitioned_param_coordinator.py:Coordinator.fetch_sub_module")
GATHER = FETCH + frames("torch/cuda/streams.py:Event.synchronize")
MAIN = frames("run.py:main:40")
SAVE = MAIN + frames("deepspeed/runtime/engine.py:Engine.save_checkpoint")
WRITE = frames("torch/serialization.py:save", "torch/serialization.py:_save")
GENERATE = MAIN + frames("transformers/generation/utils.py:Mixin.generate")
TOWER, TEXT = (MAIN + frames(f"net.py:Net.forward:{line}") + GATHER for line in (12, 15))
BACKWARD = MAIN + frames("torch/autograd/graph.py:_engine_run_backward")
VERIFY = MAIN + frames("torch/distributed/utils.py:_verify_param_shape_across_processes")
BATON = MAIN + frames("torch/utils/file_baton.py:FileBaton.wait")
BUILD = MAIN + frames("torch/utils/cpp_extension.py:_run_ninja_build")
TUNING = "deepspeed/ops/transformer/inference/triton/matmul_ext.py"
AT_EXIT = frames(f"{TUNING}:matmul_ext_update_autotune_table", f"{TUNING}:Manager.put", "filelock/_api.py:acquire")
LOCK = BuildLock("/ops/adam/lock", 7200, 7200)
NFS = TritonCache("/home/u/.triton", "nfs4")


def rank(calls=(), state="S", **read):
    return Stack(None, 0, state, calls, **read)


def numbered(ranks):
    stacks = (one if isinstance(one, Stack) else rank(one) for one in ranks)
    return tuple(replace(stack, rank=number, pid=100 + number) for number, stack in enumerate(stacks))


def named(stacks, has_stepped=True, world=2):
    launch = Launch()
    launch.world_size = world
    around = Surroundings(JobConfig(), launch, (), frames=[frame for stack in stacks for frame in stack.frames])
    return known_hang(Scene(stacks, around, has_stepped))


STILL = rank(sleep="still", waits_in="futex_do_wait")
HANGS = {
    "lock": ([rank(BATON, locks=(LOCK,)), MAIN + BARRIER], "Rank 0 waits for a stale lock", "rm /ops/adam/lock"),
    "lock without ptrace": ([rank(locks=(LOCK,))] * 2, "Ranks 0 and 1 seem to wait for a stale", "rm /ops/adam/lock"),
    "fresh shared lock": (
        [rank(BATON, locks=(replace(LOCK, idle=60, is_shared=True),))] * 2,
        "may be stale",
        "elsewhere",
    ),
    "lock of another host": (
        [rank(BATON, locks=(LOCK,), host="b")] * 2,
        "stale lock",
        "ssh -t -- b 'rm /ops/adam/lock'",
    ),
    "triton": ([rank(AT_EXIT, triton=NFS)] * 2, "on the way out: /home/u/.triton is on NFS", "TRITON_CACHE_DIR=/tmp/"),
    "local triton": ([rank(AT_EXIT, triton=TritonCache("/t"))] * 2, "on the way out, /t.", "lslocks"),
    "triton without ptrace": ([rank(state="D", triton=replace(NFS, is_open=True))] * 2, "seems", "TRITON_CACHE_DIR"),
    "save": ([SAVE + BARRIER, TEXT], "Only rank 0 saves (Engine.save_checkpoint, from run.py:40)", "on every rank"),
    "generate": ([GENERATE + GATHER, MAIN + BARRIER], "Only rank 0 generates", "synced_gpus=True"),
    "modules": ([TOWER, TEXT], "rank 0 waits for the weights of a module at net.py:12; rank 1", "same modules"),
    "passes": ([TOWER, BACKWARD], "rank 1 waits in the backward pass", "same modules"),
    "first": ([VERIFY, VERIFY], "before the first step does not end", "NCCL_P2P_DISABLE=1"),
    "first differs": ([VERIFY, MAIN + BARRIER], "different collectives", "TORCH_DISTRIBUTED_DEBUG"),
    "first without ptrace": ([STILL, STILL], "seems not to end", "NCCL_P2P_DISABLE=1"),
}
HEALTHY = {
    "a sibling builds": [rank(BATON, locks=(LOCK,)), BUILD],
    "another job builds": [rank(BATON, locks=(replace(LOCK, builder=7),))] * 2,
    "another host builds": [rank(locks=(LOCK,), host="a"), rank(locks=(replace(LOCK, builder=7),), host="b")],
    "triton compiles": [rank(MAIN + frames("triton/compiler/compiler.py:compile"), triton=NFS)] * 2,
    "only the cache is on NFS": [rank(state="D", triton=NFS)] * 2,
    "rank 0 writes": [MAIN + frames("transformers/trainer.py:Trainer.save_model") + WRITE, TEXT],
    "both save": [SAVE + WRITE, SAVE + BARRIER],
    "a rank is late for the save": [SAVE + BARRIER, MAIN + frames("run.py:score")],
    "rank 0 generates with whole weights": [GENERATE + frames("net.py:Net.forward"), MAIN + BARRIER],
    "rank 0 tokenizes": [MAIN + frames("datasets/arrow_dataset.py:Dataset.map"), MAIN + BARRIER],
    "a rank waits for data": [TEXT, MAIN + frames("torch/utils/data/dataloader.py:__next__")],
    "weights come from a disk": [TOWER, TEXT + frames("deepspeed/runtime/swap_tensor/swapper.py:swap_in")],
    "one works without ptrace": [STILL, rank(state="R")],
}


@pytest.mark.parametrize("name", HANGS)
def test_a_known_hang_is_named_with_its_fix(name):
    ranks, headline, fix = HANGS[name]
    found = named(numbered(ranks), has_stepped=not name.startswith("first"))
    assert headline in found.summary
    assert fix in f"{found.fixes[0].title} {found.fixes[0].detail} {found.fixes[0].command}"


@pytest.mark.parametrize("has_stepped", [False, True])
@pytest.mark.parametrize("name", HEALTHY)
def test_slow_work_is_not_named(name, has_stepped):
    assert named(numbered(HEALTHY[name]), has_stepped) is None


@pytest.mark.parametrize("name", ["save", "modules", "first"])
def test_a_rank_that_is_not_seen_may_be_the_late_one(name):
    assert named(numbered(HANGS[name][0]), has_stepped=False, world=4) is None


def test_the_rank_that_saves_alone_is_the_odd_one():
    found = compare(numbered([SAVE + BARRIER, TEXT, TEXT, MAIN + BARRIER]))
    assert (found.odd_ranks, found.is_clear) == ((0,), True)


class Job:
    def __init__(self, ranks, steps=0, hang_after=None, total=None):
        self.ranks, self.hang_after, self.total = ranks, hang_after, total
        self.now = self.steps = 0
        self.events = []
        self.watch = HangWatch(self.events.append, lambda: numbered(self.ranks()), lambda _: False, recognise=named)
        for _ in range(steps):
            self.wait(1)
            self.steps += 1

    def wait(self, seconds):
        for _ in range(seconds):
            self.now += 1
            signs = Signs(((0, 100),), self.steps, 0, 0, Progress(self.steps, self.total, loss=1.0))
            self.watch.look(self.now, signs, self.hang_after)
        return [event for event in self.events if isinstance(event, Warned | Hung | Cleared)]


def test_a_stale_lock_is_told_after_a_minute_and_cleared_when_it_is_gone():
    job = Job(lambda: HANGS["lock"][0])
    [warned] = job.wait(70)
    assert (warned.kind, warned.command) == ("start", "rm /ops/adam/lock")
    assert job.wait(5000) == [warned]
    job.ranks = lambda: HEALTHY["rank 0 tokenizes"]
    assert isinstance(job.wait(31)[1], Cleared)


def test_nccl_gets_time_to_connect_and_a_doubtful_hang_is_not_told_early():
    job = Job(lambda: HANGS["first"][0])
    assert job.wait(140) == []
    assert "does not end" in job.wait(30)[0].text
    job = Job(lambda: HANGS["fresh shared lock"][0])
    assert job.wait(590) == []
    assert "may be stale" in job.wait(60)[0].text


def test_ranks_that_broadcast_one_weight_after_another_are_not_stuck():
    job = Job(lambda: [rank(VERIFY, variables=job.now)] * 2)
    assert all(event.text.startswith("No training step") for event in job.wait(1000))


def test_a_known_hang_is_still_named_after_the_general_warning():
    job = Job(lambda: HEALTHY["rank 0 tokenizes"], hang_after=5)
    assert job.wait(60)[0].text.startswith("No training step")
    job.ranks = lambda: HANGS["lock"][0]
    assert "stale lock" in job.wait(30)[1].text


def test_a_save_on_one_rank_is_a_hang_at_once_and_a_slow_save_is_not():
    assert [type(event) for event in Job(lambda: HANGS["save"][0], 5, hang_after=5).wait(15)] == [Hung]
    assert Job(lambda: HEALTHY["both save"], 5, hang_after=5).wait(500) == []


def test_tritons_cache_at_exit_is_only_warned_about_while_a_rank_may_be_saving():
    [warned] = Job(lambda: [SAVE + WRITE, rank(AT_EXIT, triton=NFS)], 5, hang_after=5, total=5).wait(500)
    assert (warned.kind, warned.text[:31]) == ("stuck", "Rank 1 waits for Triton's cache")


def test_the_step_after_a_slow_save_gets_its_usual_time():
    job = Job(lambda: HEALTHY["both save"], 5, hang_after=5)
    job.wait(60)
    job.ranks = lambda: [BACKWARD] * 2
    assert job.wait(5) == []
    assert [type(event) for event in job.wait(5)] == [Hung]


def test_ranks_that_are_slow_to_exit_do_not_hang():
    assert Job(lambda: [rank(problem=EXITING), rank(state="Z")], 5, hang_after=5).wait(60) == []
