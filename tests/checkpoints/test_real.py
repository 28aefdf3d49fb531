"""Checkpoints that torch, DeepSpeed, accelerate and the Trainer have written, with each file lost or cut in turn."""

import re
import subprocess
from pathlib import Path

import pytest

from dstui.checkpoints.folder import Writers
from dstui.checkpoints.judge import judge
from dstui.checkpoints.search import checkpoints_in

EXPECTED = {
    "accelerate/step_7": ("whole", 7, None),
    "trainer/checkpoint-4": ("whole", 4, None),
    "trainer_weights/checkpoint-4": ("weights_only", 4, None),
    "zero0/global_step3": ("whole", 3, None),
    "zero1/best": ("whole", 3, 2),
    "zero2/global_step3": ("whole", 3, 2),
    "zero3/global_step3": ("whole", 3, 2),
    "trainer_zero2/checkpoint-4": ("whole", 4, 2),
    "trainer_scheduled/checkpoint-4": ("whole", 4, 2),
    "experts/global_step3": ("whole", 3, None),
    "pipeline/global_step0": ("whole", 0, 2),
}
NOT_LOADED = r"(generation_)?config\.json|training_args\.bin|.*\.py"
NOT_COUNTED = r"layer_\d+-.*"  # nothing but the script says how many there are


def is_missed(file, folder):
    if file.name == "model.safetensors" and (folder / "latest").exists():
        return False
    return not re.fullmatch(f"{NOT_LOADED}|{NOT_COUNTED}", file.name)


def check_every_file(folder):
    for file in [file for file in folder.rglob("*") if file.is_file()]:
        data = file.read_bytes()
        file.unlink()
        assert judge(str(folder), Writers(2)).state != "whole" or not is_missed(file, folder), file
        for kept in (0, 3, len(data) // 2, len(data) - 2):
            file.write_bytes(data[:kept])
            assert judge(str(folder)).state == "torn" or re.fullmatch(NOT_LOADED, file.name), (file, kept)
        file.write_bytes(data)


def check_all(root):
    found = {str(Path(one.path).relative_to(root)): one for one in checkpoints_in(str(root))}
    assert {name: (found[name].state, found[name].step, found[name].world_size) for name in EXPECTED} == EXPECTED
    for name in EXPECTED:
        check_every_file(root / name)
    for file in (root / "plain/ckpt_20.pt", root / "plain/ckpt_21.pt"):
        data = file.read_bytes()
        for kept in (len(data) - 1, len(data) - 200, 300, 20):
            file.write_bytes(data[:kept])
            assert judge(str(file)).state == "torn", (file, kept)
        file.write_bytes(data)
        assert judge(str(file)).state == "intact"
    assert judge(str(root / "plain/ckpt_22.pt")).problem == "ckpt_22.pt was closed before all its tensors were written"


@pytest.mark.torch
@pytest.mark.long
def test_real_checkpoints(lab, torch_environment):
    kinds = ["plain", *(name.partition("/")[0] for name in EXPECTED)]
    launcher = ["torchrun", "--standalone", "--local_addr", "127.0.0.1", "--nproc_per_node", "2"]
    command = [*launcher, Path(__file__).with_name("write_real.py"), *kinds]
    subprocess.run(command, cwd=lab.folder, env=lab.env | {"TORCHDYNAMO_DISABLE": "1"}, check=True, timeout=280)
    check_all(lab.folder)
