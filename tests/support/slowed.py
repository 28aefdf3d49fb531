"""Start the real jobs that are profiled, switch their faults, and read their own timers."""

import json
import shutil

from tests.support.harness import JOBS, wait_for
from tests.support.launchers import deepspeed

CONFIG = {
    "train_micro_batch_size_per_gpu": 4,
    "steps_per_print": 1000,
    "zero_optimization": {"stage": 2, "reduce_bucket_size": 1_000_000},
    "optimizer": {"type": "AdamW", "params": {"torch_adam": True}},
}
TRAINER = (
    "--deepspeed ds.json --output_dir out --per_device_train_batch_size 4 --max_steps 1000000 --use_cpu"
    " --save_steps 1 --save_total_limit 1 --eval_strategy steps --eval_steps 10 --report_to none --ddp_backend gloo"
)


def plain_job(lab, *arguments, config=CONFIG):
    _prepare(lab, "slowed.py", config)
    return deepspeed(2, "slowed.py", "--deepspeed_config", "ds.json", *arguments)


def trainer_job(lab):
    _prepare(lab, "slowed_trainer.py", {key: value for key, value in CONFIG.items() if key != "optimizer"})
    return deepspeed(2, "slowed_trainer.py", *TRAINER.split(), "--optim", "adamw_torch")


def _prepare(lab, script, config):
    for name in (script, "slowing.py"):
        shutil.copy(JOBS / name, lab.folder)
    lab.write("ds.json", json.dumps(config))
    lab.write("fault", "healthy")


def switch(lab, fault, viewer):
    lab.write("fault", fault)
    wait_for(lambda: lab.read("now-0") == lab.read("now-1") == fault or viewer.poll() is not None, 250)
    assert viewer.poll() is None, viewer.output.read_text()


def timed_share(lab, rank, phase, began, seconds):
    """The share of that time which the job's own timers give to the phase."""

    def spans():
        lines = [line.split() for line in lab.read(f"timers-{rank}").split("\n")[:-1]]
        return [(name, float(start), float(end)) for name, start, end in lines]

    wait_for(lambda: spans()[-1][1] > began + seconds)
    overlaps = (min(end, began + seconds) - max(start, began) for name, start, end in spans() if name == phase)
    return sum(max(0, overlap) for overlap in overlaps) / seconds
