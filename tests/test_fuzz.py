"""Seeded mutations of logs, configs and run directories. FUZZ_ROUNDS=20000 searches longer."""

import json
import os
import random
import re

import pytest

from dstui.common.errors import InputError
from dstui.doctor.plan import make_plan
from dstui.doctor.software import ds_config
from dstui.logs import catalog
from dstui.records.watch import Hung, Stack, StacksTaken, Warned
from dstui.report.as_json import to_json
from dstui.report.document import markdown_report
from dstui.rundir.event_file import append_event
from dstui.session.session import Session
from dstui.ui.pager.annotated import LogAnnotator
from dstui.ui.pager.pager import Pager
from dstui.views.take_snapshot import take_snapshot
from tests.support import logs
from tests.support.simulation import Simulation

pytestmark = pytest.mark.slow

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 120))
ODD = [None, True, 0, -1, 3, 2**70, 1.5, float("nan"), 1e300, "", "auto", "cpu", "\0\ud800", [], {}, [[]], {"a": 1}]
NUMBERS = ["0", "-1", "9" * 30, "1e999", "nan", "٣", ""]
SCRIPTS = [
    "main.py --model_name_or_path opt-1.3b --zero_stage 2 --offload --lora_dim 8",
    "main.py --actor_model_name_or_path a --per_device_training_batch_size 4 --actor_zero_stage 2",
    "t.py --deepspeed ds.json --output_dir o --do_train --save_strategy no --logging_steps 1 --fp16 --learning_rate "
    "1e-4",
    "t.py --deepspeed_config ds.json --batch_size 8 --num_workers 2 --model m",
    "/llamafactory/launcher.py a.yaml",
    "p.py --num-layers 2 --hidden-size 64 --micro-batch-size 4 --tensor-model-parallel-size 2 --deepspeed_config "
    "ds.json",
]
FILES = {
    "ds.json": {
        "train_batch_size": 32,
        "train_micro_batch_size_per_gpu": 8,
        "gradient_accumulation_steps": 2,
        "fp16": {"enabled": True},
        "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}},
    },
    "a.yaml": {"per_device_train_batch_size": 4, "deepspeed": "ds.json", "model_name_or_path": "m", "cutoff_len": 512},
    "m/config.json": {
        "hidden_size": 64,
        "num_hidden_layers": 2,
        "vocab_size": 99,
        "num_attention_heads": 4,
        "model_type": "t5",
    },
}


def mutated(value, chance):
    if chance.random() < 0.06:
        return chance.choice(ODD)
    if isinstance(value, dict):
        return {key: mutated(item, chance) for key, item in value.items() if chance.random() > 0.03}
    return [mutated(item, chance) for item in value] if isinstance(value, list) else value


def garbled(text, chance):
    text = re.sub(r"\d+", lambda found: chance.choice(NUMBERS) if chance.random() < 0.03 else found[0], text)
    lines = text.splitlines(keepends=True)
    for _ in range(chance.randrange(4)):
        line = chance.choice(lines)
        lines.insert(chance.randrange(len(lines)), line[: chance.randrange(len(line) + 1)])
        del lines[chance.randrange(len(lines))]
    return "".join(lines)


def use(path):
    """As every command would. Only a refusal may be raised."""
    try:
        session = Session.open([path], keep_lines=True)
        session.poll()
        session.home.require_logs()
    except InputError:
        return False
    assert json.loads(to_json(session.diagnose()))["summary"]
    timeline = take_snapshot(session).timeline
    take_snapshot(session, (timeline.start + timeline.end) / 2)
    pager = Pager(lambda _: None)
    pager.show(LogAnnotator().annotate(session))
    pager.page()
    return bool(markdown_report(session))


def test_logs_and_configs(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    examples = [example for signature in catalog.bundled().signatures for example in signature.examples]
    used = 0
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        for name, content in FILES.items():
            lab.write(name, json.dumps(mutated(content, chance)))
        error, script = chance.choice([logs.CUDA_OOM, chance.choice(examples)]), chance.choice(SCRIPTS)
        ending = chance.choice(
            [logs.kills(chance.choice([1, -9, -7]), script=script), logs.torchrun_failure((1, 1, -9))]
        )
        progress = "step 3/9 loss 0.5\r 10%|#| 1/10 [00:01<00:09, 1.00it/s]\nSaving checkpoint to a/step-3\n"
        used += use(
            lab.write(
                "a.log",
                garbled(logs.start(2) + progress + logs.traceback(error, chance.choice([None, 1])) + ending, chance),
            )
        )
        if seed % 4 == 0:
            assert ds_config(make_plan(["deepspeed", "--num_gpus", "2", *script.split()], (), None)).detail
    assert used > ROUNDS / 2


@pytest.mark.long
def test_run_directories(lab):
    job = Simulation(lab.run_dir, ranks=2, gpus=2).train(4)
    job.print(logs.traceback(logs.CUDA_OOM, 1))
    stacks = (Stack(0, 4000, "S"), Stack(1, 4001, "T"))
    for event in (Warned(job.time, "a", "b"), StacksTaken(job.time, stacks, job.time), Hung(job.time, job.time, 5)):
        append_event(job.attempt.watch, event)
    job.end(1, status=-9)
    files = {
        path: list(map(json.loads, path.read_text().splitlines())) for path in (job.attempt.events, job.attempt.watch)
    }
    used = 0
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        for path, records in files.items():
            kept = [
                mutated(record, chance) if chance.random() < 0.4 else record
                for record in records
                if chance.random() > 0.03
            ]
            path.write_text("".join(json.dumps(record) + "\n" for record in kept))
        used += use(lab.run_dir)
    assert used > ROUNDS / 2
