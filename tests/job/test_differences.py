import json

import pytest

from dstui.job.differences import differences_among
from dstui.job.settings import settings_of
from tests.support.settings import job_in

TRAINER = "from transformers import *\nHfArgumentParser([TrainingArguments]).parse_args_into_dataclasses()\n"
OWN = """import argparse
parser = argparse.ArgumentParser()
parser.add_argument("-b", "--batch-size", default=4)
parser.add_argument("--amp", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("--fast", action="store_true")
parser.add_argument("--config")
"""
ZERO = {"train_micro_batch_size_per_gpu": "auto", "zero_optimization": {"stage": 2}}
FILES = {
    "t.py": TRAINER,
    "own.py": OWN,
    "a.yaml": "learning_rate: 1.0e-3\nbf16: true\neval_strategy: no\nlayers: [q, v]\noutput_dir: a\n",
    "b.yaml": "\ufeffoutput_dir: b\r\nlayers:\r\n- q\r\n- v\r\nbf16: yes\r\nlearning_rate: 3e-4",
    "a.json": '{"learning_rate": 1e-3, "bf16": true, "layers": ["q", "v"]}',
    "ds.json": json.dumps(ZERO),
    "same.json": json.dumps(ZERO | {"train_micro_batch_size_per_gpu": 8, "fp16": {"enabled": False}}),
    "three.json": json.dumps(ZERO | {"zero_optimization": {"stage": 3}}),
    "lr1.json": json.dumps(ZERO | {"optimizer": {"params": {"lr": 0.1}}}),
    "lr2.json": json.dumps(ZERO | {"optimizer": {"params": {"lr": 0.2}}}),
    "acc.yaml": "mixed_precision: bf16\nmain_process_port: 1\ndeepspeed_config:\n  zero_stage: 2\n",
    "acc3.yaml": "mixed_precision: bf16\nmain_process_port: 2\ndeepspeed_config:\n  zero_stage: 3\n",
}


def differences(folder, *lines):
    copies = {str(folder / name): text for name, text in FILES.items()}
    jobs = [settings_of(job_in(folder, line, FILES), copies, (), is_resumed=False) for line in lines]
    return {one.name: [value and value.text for value in one.values] for one in differences_among(jobs)}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("t.py --learning_rate 1e-3 --bf16", "./t.py --bf16 True --learning-rate=0.001"),
        ("t.py", "t.py --seed 42 --weight_decay 0 --fp16 false --num_train_epochs 3.0"),
        ("t.py --data ./d/x --no_remove_unused_columns", "t.py --data d/x/ --remove_unused_columns false"),
        ("t.py --output_dir a --run_name a", "t.py --logging_dir b --resume_from_checkpoint b/c --local_rank 0"),
        ("t.py a.yaml", "t.py a.json"),
        ("t.py a.yaml", "t.py --layers q v --learning_rate 0.001 --bf16"),
        ("t.py --deepspeed ds.json", "t.py --deepspeed same.json"),
        ("""t.py --kwargs '{"a": 1, "b": 2}'""", """t.py --kwargs '{"b":2.0,"a":1}'"""),
        ("own.py -b 4 --amp", "own.py"),
        ("own.py --config a.yaml", "own.py --config a.json --eval_strategy no"),
        ("x.py a.b=1 +c=2", "x.py c=2 a.b=1.0"),
    ],
)
def test_another_spelling_is_no_difference(tmp_path, one, other):
    assert differences(tmp_path, f"python {one}", f"python {other}") == {}


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("t.py a.yaml", "t.py b.yaml", {"learning_rate": ["1.0e-3", "3e-4"]}),
        ("t.py a.json", "t.py b.yaml", {"learning_rate": ["1e-3", "3e-4"]}),
        ("t.py --seed 1", "t.py", {"seed": ["1", "42"]}),
        ("t.py --odd 1", "t.py", {"odd": ["1", ""]}),
        ("t.py --layers q v", "t.py --layers q k", {"layers": ["q v", "q k"]}),
        ("t.py --deepspeed ds.json", "t.py --deepspeed three.json", {"zero_optimization.stage": ["2", "3"]}),
        ("t.py --deepspeed ds.json", "t.py", {"deepspeed": ["ds.json", ""]}),
        (
            "t.py --deepspeed lr1.json --learning_rate 0.1",
            "t.py --deepspeed lr2.json --learning_rate 0.2",
            {"learning_rate": ["0.1", "0.2"]},
        ),
        ("own.py --no-amp --fast", "own.py", {"amp": ["false", "true"], "fast": ["true", "false"]}),
        ("own.py --config a.yaml", "own.py --config gone.yaml -b 4 --bf16", {}),
        ("x.py --data a.json", "x.py --data ds.json", {"data": ["a.json", "ds.json"]}),
        (
            "own.py --deepspeed_config ds.json",
            "own.py --deepspeed_config same.json",
            {"train_micro_batch_size_per_gpu": ["auto", "8"]},
        ),
        ("x.py", "y.py", {"script": ["x.py", "y.py"]}),
    ],
)
def test_only_what_differs_is_named(tmp_path, one, other, expected):
    assert differences(tmp_path, f"python {one}", f"python {other}") == expected


def test_accelerates_options_and_config_are_one(tmp_path):
    launch = "accelerate launch --config_file"
    assert differences(tmp_path, f"{launch} acc.yaml t.py", f"{launch} acc3.yaml t.py") == {"zero_stage": ["2", "3"]}
    assert differences(tmp_path, f"{launch} acc.yaml --zero_stage 3 t.py", f"{launch} acc3.yaml t.py") == {}


def test_a_run_without_a_command_differs_in_nothing(tmp_path):
    assert differences(tmp_path, "python t.py --seed 1", "") == {}
    assert differences(tmp_path, "python t.py --seed 1", "", "python t.py --seed 2") == {"seed": ["1", None, "2"]}


@pytest.mark.parametrize(
    ("line", "text", "is_known"),
    [
        ("python t.py run.yaml", "seed: 2\n", False),
        ("python t.py run.yaml", "deepspeed: three.json\n", False),
        (
            "accelerate launch --config_file run.yaml t.py",
            "deepspeed_config:\n  deepspeed_config_file: ds.json\n",
            False,
        ),
        ("accelerate launch --config_file run.yaml t.py --deepspeed ds.json", "num_processes: 2\n", True),
        ("accelerate launch --config_file run.yaml --deepspeed_config_file ds.json t.py", "num_processes: 2\n", True),
    ],
)
def test_an_edited_file_does_not_say_which_config_the_run_had(tmp_path, line, text, is_known):
    job = job_in(tmp_path, line, FILES | {"run.yaml": text})
    settings = settings_of(job, {}, ["run.yaml"], is_resumed=False)
    assert bool(settings.section("deepspeed").values) is is_known
    assert ("deepspeed" not in settings.unknown) is is_known
