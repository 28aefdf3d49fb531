"""Stacks are made up here, for frameworks and GPUs that the real jobs do not cover."""

import json
import os
import random
import shlex
from dataclasses import replace

import pytest

from dstui.common.clues import Frame
from dstui.job.config import JobConfig
from dstui.job.files import Files
from dstui.job.launchers import split_command
from dstui.job.reading import read_config
from dstui.probes.frame_table import FrameTable
from dstui.profiling.explain import explain_profile
from dstui.profiling.phases import feeders_in, moment_of
from dstui.records.profile import CoreUse, HostSamples, RankSamples, Stacks
from dstui.records.watch import REFUSED

MODEL = "torch/nn/modules/module.py:Module._call_impl"
FORWARD = f"{MODEL} transformers/models/llama/modeling_llama.py:forward"
BACKWARD = "deepspeed/runtime/engine.py:backward torch/autograd/graph.py:_engine_run_backward"
REDUCE = "deepspeed/runtime/zero/stage_1_and_2.py:step deepspeed/comm/comm.py:all_reduce"
LOADER = "torch/utils/data/dataloader.py:__next__"
FETCH = "torch/utils/data/_utils/fetch.py:fetch data.py:decode"
LOAD = f"{LOADER} {FETCH}"
AWAIT = f"{LOADER} torch/utils/data/dataloader.py:_get_data"
SAVE = "transformers/trainer.py:_save_checkpoint torch/serialization.py:save"
EVALUATE = f"transformers/trainer.py:evaluation_loop {FORWARD}"
CPU_ADAM = "deepspeed/runtime/zero/stage_1_and_2.py:step deepspeed/ops/adam/cpu_adam.py:DeepSpeedCPUAdam.step"
READ_LOSS, OWN = "train.py:log_loss", "train.py:rescale"
MANY_CORES = CoreUse(running=0.9, waiting=0.01, compute_threads=1, allowed=tuple(range(32)))


def stack(text):
    """A path with a folder is a library's."""
    pairs = [word.split(":") for word in f"train.py:<module> {text}".split()]
    return [Frame(f"/env/site-packages/{path}" if "/" in path else f"/job/{path}", 7, name) for path, name in pairs]


def host(*ranks, seed=None):
    """Each rank is a dict of stacks with their counts, and optionally further fields of RankSamples."""
    frames, draw = {}, random.Random(seed)

    def stacks(counts):
        distinct = tuple(tuple(frames.setdefault(one, len(frames)) for one in stack(text)) for text in counts)
        order = [index for index, count in enumerate(counts.values()) for _ in range(count)]
        return Stacks(distinct, tuple(order if seed is None else draw.choices(order, k=len(order))))

    made = []
    for number, rank in enumerate(ranks):
        counts, fields = rank if isinstance(rank, tuple) else (rank, {})
        fields = {"cores": MANY_CORES} | fields | {"worker_stacks": tuple(map(stacks, fields.get("worker_stacks", ())))}
        made.append(RankSamples(number, 100 + number, stacks(counts), **fields))
    return HostSamples("node-0", 0, 20, tuple(made), tuple(frames), cores=32)


def gpu(busy):
    return {"uses_gpu": True, "gpu_busy": busy}


def explained(*ranks, job=None, seed=None):
    return explain_profile([host(*ranks, seed=seed)], job or JobConfig())


@pytest.fixture
def trainer(tmp_path):
    def job(arguments="", **zero):
        (tmp_path / "train.py").write_text("from transformers import *\nHfArgumentParser(TrainingArguments)\nTrainer()")
        (tmp_path / "ds.json").write_text(json.dumps({"zero_optimization": {"stage": 2} | zero}))
        typed = tuple(shlex.split(f"torchrun --nproc_per_node 2 train.py --deepspeed ds.json {arguments}"))
        bare = JobConfig(split_command(typed), typed, variables={"OMP_NUM_THREADS": "1"}, fix_folder="/fixes")
        return read_config(bare, Files([str(tmp_path)]))

    return job


@pytest.mark.parametrize(
    ("text", "phase"),
    [
        ("accelerate/data_loader.py:__iter__ accelerate/utils/operations.py:send_to_device", "data"),
        ("accelerate/accelerator.py:Accelerator.save_state", "saving"),
        ("accelerate/accelerator.py:wait_for_everyone torch/distributed/distributed_c10d.py:barrier", "communication"),
        ("lightning/pytorch/loops/fetchers.py:_PrefetchDataFetcher.__next__", "data"),
        (f"pytorch_lightning/loops/evaluation_loop.py:run {LOAD}", "evaluation"),
        ("lightning/pytorch/callbacks/model_checkpoint.py:_save_topk_checkpoint", "saving"),
        (f"lightning/pytorch/loops/training_epoch_loop.py:advance model.py:training_step {FORWARD}", "compute"),
        ("megatron/training/training.py:train_step gpt.py:forward_step gpt.py:get_batch", "data"),
        ("gpt.py:get_batch torch/distributed/distributed_c10d.py:broadcast", "communication"),
        (f"megatron/training/training.py:evaluate_and_print_results {FORWARD}", "evaluation"),
        ("megatron/training/training.py:save_checkpoint_and_time", "saving"),
        ("megatron/core/pipeline_parallel/p2p_communication.py:recv_forward", "communication"),
        (f"{FORWARD} deepspeed/runtime/zero/partitioned_param_coordinator.py:fetch_sub_module", "communication"),
        (CPU_ADAM, "optimizer"),
        ("train.py:next_batch", "data"),
        ("train.py:train_batch", "compute"),
        (f"train.py:generate_samples {FORWARD}", "compute"),
        (f"{MODEL} model.py:forward model.py:Layers.__getitem__", "compute"),
        ("torch/nn/modules/module.py:Module.eval", "compute"),
        ("pydantic/main.py:validate", "compute"),
        ("torch/autograd/function.py:save_for_backward", "compute"),
        ("torch/distributed/distributed_c10d.py:get_rank", "compute"),
        ("transformers/modeling_utils.py:from_pretrained", "starting"),
    ],
)
def test_phases(text, phase):
    assert moment_of(stack(text), feeders_in([stack(text)])).phase == phase


def test_a_generator_that_trains_feeds_nothing():
    stacks = [stack(f"train.py:epochs {FORWARD}"), stack(f"train.py:epochs {OWN}"), stack("train.py:endless")]
    assert feeders_in(stacks, [stacks[1][1], stacks[2][1]]) == {stacks[2][1]}


def test_training_inside_an_import_is_not_the_start():
    importing = [Frame("<frozen importlib._bootstrap>", 1, "_find_and_load")]
    assert moment_of(importing + stack(FORWARD)).phase == "compute"
    assert moment_of(stack("") + importing + stack("torch/__init__.py:<module>")[1:]).phase == "starting"


def test_a_script_that_prefetches_is_not_told_to():
    samples = host({"train.py:next_batch queue.py:get": 120, FORWARD: 80})
    frames = tuple(replace(one, path=one.path.replace("/job/q", "/lib/python3.11/q")) for one in samples.frames)
    profile = explain_profile([replace(samples, frames=frames)], JobConfig())
    assert "at the queue in next_batch" in profile.summary and profile.fixes[0].title == "Fill that queue faster"


@pytest.mark.parametrize(("busy", "bottleneck"), [(0.4, "data"), (0.98, None), (None, None)])
def test_a_wait_for_data_counts_only_while_the_gpu_idles(busy, bottleneck):
    profile = explained(*[({LOAD: 120, FORWARD: 80}, gpu(busy))] * 2)
    assert profile.bottleneck == bottleneck
    assert "wait for data 60%" in (profile.summary if bottleneck else " ".join(profile.notes))
    assert bool(profile.fixes) == bool(bottleneck)


def test_under_nccl_the_straggler_is_the_rank_whose_gpu_idles():
    slow, waiting = {OWN: 120, FORWARD: 80}, {READ_LOSS: 120, FORWARD: 80}
    profile = explained((waiting, gpu(1)), (slow, gpu(0.4)))
    assert (profile.bottleneck, profile.ranks) == ("straggler", (1,)) and "rescale, train.py:7" in profile.summary
    assert explained((waiting, gpu(1)), (slow, gpu(0.99))).bottleneck is None
    assert explained((waiting, gpu(None)), (slow, gpu(None))).bottleneck is None


def test_a_gpu_that_idles_among_busy_ones_is_named_although_the_stacks_are_alike():
    profile = explained(*[({FORWARD: 200}, gpu(busy)) for busy in (0.95, 0.1, 0.95)])
    assert profile.bottleneck is None
    assert profile.summary.startswith("The GPU of rank 1 idles 90% of the time, and the others about 5%.")
    assert explained(*[({FORWARD: 200}, gpu(busy)) for busy in (0.95, 0.9)]).summary.startswith("Nothing stands out")


def test_collectives_beside_a_busy_gpu_prove_nothing(trainer):
    job = trainer("--gradient_accumulation_steps 4", reduce_bucket_size=1000)
    assert explained(*[({REDUCE: 120, FORWARD: 80}, gpu(0.99))] * 2, job=job).bottleneck is None
    profile = explained(*[({REDUCE: 120, FORWARD: 80}, gpu(0.3))] * 2, job=job)
    assert profile.bottleneck == "communication"
    assert "+ --per_device_train_batch_size 16" in profile.fixes[0].diff
    assert "+ zero_optimization.overlap_comm: true" in profile.fixes[1].diff


def test_ddp_ranks_wait_in_the_backward_pass():
    profile = explained({BACKWARD: 160, FORWARD: 40}, {BACKWARD: 40, OWN: 120, FORWARD: 40})
    assert profile.ranks == (1,) and profile.summary.endswith("Rank 0 waits in the backward pass.")


def test_a_rank_that_lacks_a_core_is_no_straggler():
    starved = {"cores": replace(MANY_CORES, waiting=0.55)}
    profile = explained({REDUCE: 120, OWN: 80}, ({REDUCE: 20, OWN: 180}, starved))
    assert (profile.bottleneck, profile.ranks, profile.notes) == ("cpu", (1,), ())


def test_a_save_on_one_rank_is_no_straggler():
    profile = explained({SAVE: 100, FORWARD: 100}, {REDUCE: 100, FORWARD: 100}, seed=1)
    assert (profile.bottleneck, profile.ranks) == ("saving", (0,))


@pytest.mark.parametrize("seed", range(10))
def test_chance_blames_none_of_many_healthy_ranks(seed):
    assert explained(*[{FORWARD: 70, OWN: 30, REDUCE: 90, LOAD: 10}] * 64, seed=seed).bottleneck is None


def test_ranks_that_load_slowly_in_turns_are_not_communication():
    assert explained(*[({FORWARD: 40, REDUCE: 140, LOAD: 20}, gpu(0.5))] * 8).bottleneck is None


def test_one_save_says_nothing_of_how_often_they_come(trainer):
    once = explained({FORWARD: 120, SAVE: 80}, job=trainer())
    assert "--seconds 100" in once.fixes[0].title and once.fixes[1].title == "Save every 1000 steps, not every 500"
    often = explained({FORWARD: 120, SAVE: 80}, job=trainer("--save_steps 5"), seed=1)
    assert often.fixes[0].diff == ("- --save_steps 5", "+ --save_steps 50")


def test_the_trainer_still_accepts_the_intervals_when_it_loads_the_best_model(trainer):
    job = trainer("--eval_steps 10 --save_steps 30 --load_best_model_at_end")
    fix = explained({FORWARD: 100, EVALUATE: 100}, job=job, seed=1).fixes[0]
    assert "--eval_steps 100 --save_steps 100" in fix.command


def test_workers_are_raised_only_where_they_would_get_a_core(trainer):
    waiting, job = {AWAIT: 100, FORWARD: 100}, trainer("--dataloader_num_workers 2")
    forked = f"train.py:train {LOADER} torch/utils/data/_utils/worker.py:_worker_loop"
    workers = {"workers": 2, "worker_cores": 2.0, "worker_stacks": [{f"{forked} {FETCH}": 40}, {forked: 40}]}
    profile = explained((waiting, workers), job=job)
    assert "workers are in decode, data.py:7" in profile.summary
    assert profile.fixes[0].command.endswith("--dataloader_num_workers 5")
    few = workers | {"cores": replace(MANY_CORES, allowed=(0, 1, 2))}
    assert "more cores" in explained((waiting, few), job=job).fixes[0].title


def test_the_offloaded_optimizer_gets_the_idle_cores(trainer):
    profile = explained(
        *[({CPU_ADAM: 120, FORWARD: 80}, gpu(0.4))] * 2, job=trainer(offload_optimizer={"device": "cpu"})
    )
    assert profile.bottleneck == "optimizer" and profile.fixes[0].command.startswith("OMP_NUM_THREADS=16 ")
    assert '"device": "none"' in profile.fixes[1].files[0][1]


@pytest.mark.parametrize(
    ("cores", "words", "fix"),
    [
        (CoreUse(0.4, 0.4, compute_threads=32, allowed=tuple(range(8))), "64 busy threads share 8", "4 threads"),
        (CoreUse(0.4, 0.4, allowed=tuple(range(8)), quota=0.5, throttled=0.9), "quota of 0.5 cores", "4 cores"),
        (CoreUse(0.2, 0.7, cores_used=0.2, allowed=tuple(range(8))), "gets 0.4 of its 8", "what else runs"),
    ],
)
def test_a_lack_of_cores_shows_without_ptrace(cores, words, fix):
    profile = explained(*[({}, {"cores": cores, "problem": REFUSED})] * 2)
    assert profile.bottleneck == "cpu" and words in profile.summary
    assert fix in profile.fixes[0].title and "ptrace_scope" in profile.fixes[-1].command


@pytest.mark.parametrize(
    ("counts", "words"),
    [({REDUCE: 200}, "stood in one collective"), ({LOAD: 5}, "too few"), ({"train.py:load_dataset": 200}, "starting")],
)
def test_what_is_no_training_has_no_bottleneck(counts, words):
    profile = explained(counts, counts)
    assert profile.bottleneck is None and words in profile.summary and profile.fixes


def test_a_librarys_save_is_given_with_the_users_line():
    saves = "train.py:snapshot torch/serialization.py:save"
    found = explained({FORWARD: 100, saves: 100}, seed=1)
    assert "in save, called from snapshot, train.py:7." in found.summary


def test_a_profile_too_short_for_a_sample_asks_for_a_longer_one():
    samples = replace(host(({}, {"problem": "py-spy took no sample"})), seconds=0.01)
    assert "too few samples" in explain_profile([samples], JobConfig()).summary


@pytest.mark.parametrize(
    ("source", "below", "is_named"),
    [
        ("@torch.no_grad()\ndef probe():\n  for x in held: net(x)", FORWARD, True),
        ("def probe():\n  with inference_mode():\n    for x in held: net(x)", FORWARD, True),
        ("def probe():\n  for x in held:\n    with torch.no_grad(): net(x)", FORWARD, True),
        ("def probe():\n  for x in data:\n    with torch.no_grad(): teacher(x)\n    loss.backward()", FORWARD, False),
        ("@torch.no_grad()\ndef probe():\n  return teacher(x)", FORWARD, False),
        ("@torch.no_grad()\ndef probe():\n  for p in ema: p.lerp_(q)", "", False),
        ("def probe():\n  total = 0\n  for x in data: net(x)", FORWARD, False),
    ],
)
def test_a_loop_without_gradients_is_named_whatever_it_is_called(tmp_path, source, below, is_named):
    (tmp_path / "fit.py").write_text(source)
    outer, *inner = stack(below)
    probe = (outer, Frame(str(tmp_path / "fit.py"), 3, "probe"), *inner)
    table = FrameTable(os.getpid())
    rank = RankSamples(0, 100, table.add([probe] * 60 + [tuple(stack(FORWARD))] * 40), cores=MANY_CORES)
    samples = HostSamples("h", 0, 20, (rank,), tuple(table.frames), without_gradients=tuple(table.without_gradients))
    found = explain_profile([samples], JobConfig())
    expected = "60% of these 20 s went to probe, fit.py:3" if is_named else "Nothing stands out"
    assert (found.bottleneck, found.summary.startswith(expected)) == (None, True)
