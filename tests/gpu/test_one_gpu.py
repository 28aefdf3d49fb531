"""Real Trainer jobs fail on one GPU. Most limit torch to 4 GiB, so that the same sizes serve on every card."""

import json

import pytest

from tests.gpu.machine import GIB
from tests.support.gpu_recordings import estimate_of

TRAINER = ("transformers", "accelerate")
pytestmark = pytest.mark.needs(*TRAINER)

LIMIT = ["--allowed_bytes", str(4 * GIB)]
OOM = {"outcome": "failed", "cause": "gpu_oom"}
# The activations take 5 GiB, and no tensor is large. A third of the batch fits.
LARGE_BATCH = dict(layers=4, vocabulary=1024, batch=15)
PLACES = {
    "forward": (LARGE_BATCH, "It failed in the forward pass."),
    # All up to the logits takes 3 GiB, and their softmax 1.75 more.
    "loss": (dict(layers=1, vocabulary=65536, batch=7), "on the logits"),
    # The weights and the gradients take 2.7 GiB, and Adam as much again.
    "optimizer": (dict(layers=28, vocabulary=1024, batch=1, length=256), "on weights or optimizer state"),
}
ZERO_2 = {
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_accumulation_steps": "auto",
    "gradient_clipping": "auto",
    "bf16": {"enabled": True},
    # The estimate leaves the buckets out.
    "zero_optimization": {"stage": 2, "reduce_bucket_size": 10_000, "allgather_bucket_size": 10_000},
}


@pytest.mark.parametrize("place", PLACES)
def test_oom(trial, place):
    sizes, words = PLACES[place]
    trial.run([*trial.trainer(**sizes), *LIMIT])
    trial.expect(verdict=OOM | {"confidence": "certain"}, words=[words])


def test_device_side_assert(trial):
    trial.run([*trial.trainer(layers=1, vocabulary=1024, batch=1), *LIMIT, "--good_rows", "4"])
    trial.expect(verdict={"outcome": "failed", "cause": "cuda_kernel_error"})


def test_neighbour(trial, lab):
    """This job has no limit. It needs 4 GiB, and the neighbour leaves 2.5."""
    if trial.card()["compute_mode"] != "Default":
        pytest.skip("the GPU takes only one process at a time")
    neighbour = lab.spawn(trial.python("hold.py", "--leave", str(5 * GIB // 2)))
    trial.wait_until_holding(neighbour)
    trial.keep_nvidia_smi()
    listed = [user["pid"] for user in trial.card()["processes"]]
    trial.run(trial.trainer(layers=4, vocabulary=1024, batch=10))
    lab.finish()
    # In a container the driver may give the host's pids, or none.
    named = [f"pid {neighbour.pid}"] if listed == [neighbour.pid] else []
    trial.expect(verdict=OOM, words=named, first_fix="other processes hold|what else uses the GPU")


def test_retry(trial, lab):
    done = trial.run([*trial.trainer(**LARGE_BATCH), *LIMIT], "--retry", "3")
    trial.expect(verdict={"outcome": "succeeded"}, words=["Attempt 1 failed (gpu_oom)"])
    result = json.loads(lab.read("result.json"))
    trial.figures = {"attempts": int(lab.attempt().folder.name), "micro batch": result["batch"]}
    assert done.returncode == 0
    assert (result["steps"], result["batch"] * result["accumulation"]) == (3, 2 * LARGE_BATCH["batch"])


@pytest.mark.parametrize(
    "options",
    [
        pytest.param("", id="fp32"),
        pytest.param("--bf16 --gradient_checkpointing", id="checkpointing"),
        pytest.param("--bf16 --deepspeed ds.json", id="zero-2", marks=pytest.mark.needs(*TRAINER, "deepspeed")),
    ],
)
def test_estimate(trial, lab, options):
    if "--bf16" in options and not trial.machine.software["has_bf16"]:
        pytest.skip("needs a GPU with bf16")
    lab.write("ds.json", json.dumps(ZERO_2))
    launcher = trial.torchrun(1) if "--deepspeed" in options else []
    arguments = [*launcher, *trial.trainer(layers=4, vocabulary=8192, batch=6), *options.split()]
    assert trial.run(arguments).returncode == 0
    peak = json.loads(lab.read("result.json"))["peak"]
    estimate = estimate_of(lab, arguments)
    trial.figures = {"estimate": estimate, "peak": peak, "error": f"{estimate['total'] / peak['allocated'] - 1:+.1%}"}
    trial.expect(verdict={"outcome": "succeeded"}, peak={"arguments": arguments, "allocated": peak["allocated"]})
