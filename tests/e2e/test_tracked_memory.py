"""The estimate of activations is held against torch's MemTracker, on real tensors."""

import itertools
import json
import subprocess

import pytest

from dstui.job.activation_memory import Adapters, Pass, peak_activations
from dstui.job.footprint import ERROR
from dstui.job.models import model_of
from dstui.job.shapes import FAMILIES, LINEAR_LAYERS
from tests.support.harness import JOBS
from tests.support.launchers import BIN

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("torch_environment")]

BYTES = {"bf16": (2, 2), "autocast": (4, 2), "fp32": (4, 4)}
MAIN_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
# The width, the layers, the heads, those for keys, and the MLP's width; then the batch and the length.
SIZES = ((64, 3, 4, 2, 176, 2, 96), (96, 2, 6, 6, 256, 1, 160), (64, 2, 8, 1, 320, 3, 48))
# On a CPU, dropout makes SDPA keep the scores, which it does not on a GPU.
NO_DROPOUT = {"attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0, "dropout": 0}


def case_of(family, size, vocabulary, precision, checkpointing, attention, targets=None):
    hidden, layers, heads, key_heads, inner, batch, length = size
    config = {"model_type": family, "hidden_size": hidden, "num_hidden_layers": layers, "vocab_size": vocabulary}
    config["num_attention_heads"] = heads
    if FAMILIES[family].is_gated:
        config |= {"num_key_value_heads": key_heads, "intermediate_size": inner, "head_dim": hidden // heads}
    else:
        config |= {"intermediate_size": 4 * hidden, "ffn_dim": 4 * hidden, **NO_DROPOUT}
    return {
        "config": config,
        "batch": batch,
        "length": length,
        "precision": precision,
        "checkpointing": checkpointing,
        "attention": "eager" if FAMILIES[family].caps_scores else attention.removeprefix("padded "),
        "padded": attention == "padded sdpa",
        "targets": targets,
        "rank": 8 if targets else None,
    }


def grid():
    """Each combination of the settings is run once, and the families, the sizes and the vocabularies take turns."""
    settings = itertools.product(BYTES, (False, True), ("sdpa", "eager"), (None, "all-linear", ["q_proj", "v_proj"]))
    for index, setting in enumerate(settings):
        family, size = MAIN_FAMILIES[(index + index // 12) % 4], SIZES[(index + index // 3) % 3]
        yield case_of(family, size, (128, 2048)[(index + index // 6) % 2], *setting)
    for family in MAIN_FAMILIES:
        yield case_of(family, SIZES[0], 128, "bf16", False, "padded sdpa")
    for family in FAMILIES:
        if family not in MAIN_FAMILIES:
            yield case_of(family, SIZES[0], 128, "bf16", False, "sdpa")
            yield case_of(family, SIZES[1], 2048, "fp32", True, "eager")


def estimated(case):
    targets = LINEAR_LAYERS if case["targets"] == "all-linear" else frozenset(case["targets"] or ())
    attention = "eager" if case["attention"] == "eager" else "masked" if case["padded"] else "fused"
    run = Pass(
        case["batch"],
        case["length"],
        *BYTES[case["precision"]],
        checkpointing=case["checkpointing"],
        attention=attention,
        adapters=Adapters(targets, case["rank"]) if targets else None,
    )
    return peak_activations(model_of(case["config"], "").shape, run)


@pytest.mark.long
def test_the_estimate_is_close_to_what_torch_tracks(lab):
    cases = list(grid())
    command = [BIN / "python", JOBS / "tracked_memory.py"]
    done = subprocess.run(command, input=json.dumps(cases), env=lab.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    tracked = map(int, done.stdout.split())
    errors = [estimated(case) / size - 1 for case, size in zip(cases, tracked, strict=True)]
    median = sorted(map(abs, errors))[len(errors) // 2]
    print(f"{len(errors)} cases: {min(errors):+.1%} to {max(errors):+.1%}, median {median:.1%}")
    assert [(case, error) for case, error in zip(cases, errors, strict=True) if abs(error) > ERROR] == []
