"""`make test-gpu` takes only free GPUs that it was given, and installs nothing where there is none."""

import shutil
import subprocess
import sys

import pytest

from tests.gpu.cards import Refusal, choose, read_cards
from tests.support.harness import ROOT

FREE = "NVIDIA A10, 570.86.15, Default, [N/A], 23028, 3, 22512, 0, 31, 15.42, 150.00"


@pytest.fixture
def chosen(lab):
    def ask(rows, apps="", **variables):
        gpus = "".join(f"{index}, GPU-{index}{index}ab, {row}\n" for index, row in enumerate(rows))
        script = f"#!/bin/sh\ncase $1 in --query-gpu=*) printf '{gpus}';; *) printf '{apps}';; esac\n"
        lab.write("nvidia-smi", script).chmod(0o755)
        return [card["index"] for card in choose(read_cards({"PATH": str(lab.folder)}), variables)]

    return ask


@pytest.mark.parametrize(
    ("devices", "indexes"), [("2", [2]), ("3, 1,0", [3, 1]), ("GPU-22,GPU-00ab", [2, 0]), ("1,-1,2", [1]), ("1,1", [1])]
)
def test_only_visible_gpus_are_taken(chosen, devices, indexes):
    assert chosen([FREE] * 4, CUDA_VISIBLE_DEVICES=devices) == indexes


def test_a_busy_gpu_is_passed_over(chosen):
    assert chosen([FREE] * 4, "GPU-00ab, 77, [N/A]\n") == [1, 2]


@pytest.mark.parametrize(
    ("rows", "variables", "why"),
    [
        ([], {}, "lists no GPU"),
        ([FREE], {"CUDA_VISIBLE_DEVICES": ""}, "names no whole GPU"),
        ([FREE], {"CUDA_VISIBLE_DEVICES": "MIG-1234"}, "names no whole GPU"),
        ([FREE.replace(" 3,", " 9000,"), FREE], {"CUDA_VISIBLE_DEVICES": "0"}, "GPU 0 is busy: 9000 MiB"),
        ([FREE.replace("[N/A]", "Enabled")], {}, "split by MIG"),
        ([FREE.replace("23028, 3, 22512", "[N/A], [N/A], [N/A]")], {}, "no memory of its own"),
        ([FREE.replace("23028, 3, 22512", "4096, 3, 3900")], {}, "3900 MiB free"),
        ([FREE, FREE.replace("A10", "T4")], {"CUDA_VISIBLE_DEVICES": "0"}, "number them differently"),
    ],
)
def test_a_refusal_gives_its_reason(chosen, rows, variables, why):
    with pytest.raises(Refusal, match=why):
        chosen(rows, **variables)


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_without_a_gpu_make_fails_before_it_installs(tmp_path):
    for name in ("Makefile", "pyproject.toml", "tests"):
        (tmp_path / name).symlink_to(ROOT / name)
    command = [shutil.which("make"), "test-gpu", f"PYTHON={sys.executable}"]
    done = subprocess.run(command, cwd=tmp_path, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode != 0
    assert "there is no NVIDIA GPU here" in done.stderr
    assert list(tmp_path.glob(".venv*")) == []
