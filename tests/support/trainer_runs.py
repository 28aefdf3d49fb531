"""Run tests/jobs/resumable.py under DeepSpeed, and read its losses."""

import json
import shutil

from tests.support.harness import JOBS
from tests.support.launchers import deepspeed

STEPS = 30


def trainer_job(lab, stage=2, output="out"):
    shutil.copy(JOBS / "resumable.py", lab.folder)
    automatic = (
        "train_batch_size",
        "train_micro_batch_size_per_gpu",
        "gradient_accumulation_steps",
        "gradient_clipping",
    )
    zero = {"stage": stage, "reduce_bucket_size": 100_000, "allgather_bucket_size": 100_000}
    config = dict.fromkeys(automatic, "auto") | {"zero_allow_untested_optimizer": True, "zero_optimization": zero}
    lab.write("ds.json", json.dumps(config))
    flags = (
        f"--deepspeed ds.json --output_dir {output} --max_steps {STEPS} --save_steps 10 --logging_steps 1 "
        "--per_device_train_batch_size 4 --learning_rate 1e-2 --use_cpu --ddp_backend gloo"
    )
    return deepspeed(2, "resumable.py", *flags.split())


def saved_losses(lab, output="out"):
    state = json.loads(lab.read(f"{output}/checkpoint-{STEPS}/trainer_state.json"))
    return [row["loss"] for row in state["log_history"] if "loss" in row]


def printed_losses(attempt):
    return attempt.console.read_text().count("{'loss'")
