import json
import os
import shlex
import socket
import sys
from pathlib import Path

import pytest

from tests.support.harness import RANK, sh, wait_for, with_tmpfs

pytestmark = pytest.mark.slow

EIGHT = ["deepspeed", "--num_gpus", "8", "train.py"]
WITH_CONFIG = [*EIGHT, "--deepspeed_config", "ds.json"]


def checks(lab, *command, before=()):
    done = lab.dstui("doctor", "--json", "--", *command, before=before)
    found = {check["id"]: check for check in json.loads(done.stdout)["checks"]}
    assert done.returncode == any(check["status"] == "fail" for check in found.values())
    assert "itself failed" not in done.stdout + done.stderr
    return found


@pytest.mark.parametrize(("size", "status"), [("64m", "warn"), ("256m", "warn"), ("8g", "ok")])
def test_shm_for_eight_ranks(lab, size, status):
    check = checks(lab, *EIGHT, before=with_tmpfs([], size))["shm"]
    assert check["status"] == status
    assert bool(check["fixes"]) == (status != "ok")


def test_shm_fails_only_where_nccl_has_no_other_way(lab):
    command = ("env", "NCCL_P2P_DISABLE=1", "NCCL_CUMEM_HOST_ENABLE=0", *EIGHT)
    assert checks(lab, *command, before=with_tmpfs([], "64m"))["shm"]["status"] == "fail"


def test_a_taken_port_names_its_holder_and_the_fix_passes(lab):
    with socket.create_server(("", 0)) as holder:
        check = checks(lab, "torchrun", f"--master-port={holder.getsockname()[1]}", "train.py")["port"]
        assert check["status"] == "fail"
        assert f"pid {os.getpid()}" in check["detail"]
        assert checks(lab, *shlex.split(check["fixes"][0]["command"]))["port"]["status"] == "ok"


@pytest.mark.parametrize(
    ("config", "status"),
    [
        ({"train_batch_size": 64, "train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 1}, "fail"),
        ({"train_batch_size": 12}, "fail"),
        ({"train_batch_size": -8, "train_micro_batch_size_per_gpu": 1.0}, "fail"),
        ({"gradient_accumulation_steps": 2}, "fail"),
        ({"train_batch_size": 8, "fp16": {"enabled": True}, "bf16": {"enabled": True}}, "fail"),
        ({"train_batch_size": 8, "zero_optimization": {"stage": 2, "offload_param": {"device": "cpu"}}}, "warn"),
    ],
)
def test_a_wrong_config_gets_one_that_passes(lab, config, status):
    lab.write("ds.json", json.dumps(config))
    check = checks(lab, *WITH_CONFIG)["ds_config"]
    assert check["status"] == status
    assert checks(lab, *shlex.split(check["fixes"][0]["command"]))["ds_config"]["status"] == "ok"


def test_comments_suit_deepspeed_but_not_the_trainer(lab):
    lab.write("ds.json", '{\n# mine\n"train_batch_size": "auto"\n}')
    assert checks(lab, *WITH_CONFIG)["ds_config"]["status"] == "ok"
    lab.write("train.py", "HfArgumentParser((ModelArguments, TrainingArguments))")
    check = checks(lab, *EIGHT, "--deepspeed", "ds.json")["ds_config"]
    assert json.loads(Path(check["fixes"][0]["command"].split()[-1]).read_text())["train_batch_size"] == "auto"


@pytest.mark.parametrize(
    ("second", "status", "words"),
    [
        ("0 40960 0 30 50 0", "ok", "2 x Stand-in GPU"),
        ("30000 40960 0 30 50 1", "warn", "pid 1 ("),
        ("0 40960 0 30 50 0 clocks:64", "warn", "GPU 1 is slowed by heat"),
        ("0 40960 0 30 50 0 ecc:2", "fail", "GPU 1 has 2 uncorrected ECC errors"),
        ("0 40960 0 30 50 0 rows:1", "warn", "waits for a reset"),
        (None, "fail", "needs 2 GPUs"),
    ],
)
def test_gpus_present_free_and_healthy(lab, gpus, second, status, words):
    present = ["0 40960 0 30 50 0"]
    if second:
        present.append(second)
    gpus(*present)
    check = checks(lab, "deepspeed", "--num_gpus", "2", "train.py")["gpu"]
    assert check["status"] == status, check
    assert words in check["detail"]


def test_model_states_that_cannot_fit(lab, gpus):
    gpus(*["0 40960 0 30 50 0"] * 8)
    lab.write(
        "big/config.json",
        '{"hidden_size": 4096, "num_hidden_layers": 32, "vocab_size": 32000, "intermediate_size": 11008}',
    )
    check = checks(lab, "deepspeed", "main.py", "--model_name_or_path", "big", "--zero_stage", "0")["gpu_memory"]
    assert check["status"] == "fail"
    assert checks(lab, *shlex.split(check["fixes"][0]["command"]))["gpu_memory"]["status"] == "ok"


def test_a_slow_driver_is_waited_for_and_gives_the_number_of_ranks(lab, gpus):
    gpus("0 40960 0 30 50 0 init~2300", *["0 40960 0 30 50 0 handle~100"] * 7)
    lab.write("ds.json", '{"train_batch_size": 12}')
    found = checks(lab, "deepspeed", "train.py", "--deepspeed_config", "ds.json")
    assert found["gpu"]["detail"] == "8 x Stand-in GPU, free and without errors."
    assert found["ds_config"]["status"] == "fail"


def test_a_job_starts_without_waiting_for_the_driver_or_warning_about_it(lab, gpus):
    gpus("0 40960 0 30 50 0 init=block")
    done = lab.dstui("--", "sh", "-c", "echo started; false && deepspeed --num_gpus 1 t.py; true")
    assert (done.returncode, "started" in done.stdout, "GPU" in done.stderr) == (0, True, False)


def test_nvcc_against_torch(lab):
    lab.write("site/torch/__init__.py", "raise SystemExit('torch must not be imported')")
    lab.write("site/torch/version.py", "cuda: Optional[str] = '12.1'\n")
    lab.env |= {"PYTHONPATH": str(lab.folder / "site"), "CUDA_HOME": str(lab.folder / "cuda")}
    for release, status in (("11.8", "warn"), ("12.4", "ok")):
        script = f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V{release}.89'"
        lab.write("cuda/bin/nvcc", script).chmod(0o755)
        assert checks(lab, sys.executable, "-m", "torch.distributed.run", "t.py")["cuda"]["status"] == status


def test_too_few_files_and_too_little_disk(lab):
    (lab.folder / "out").mkdir()
    before = with_tmpfs(["sh", "-c", 'ulimit -Sn 100 && exec "$@"', "sh"], "512k", "out")
    found = checks(lab, *EIGHT, "--model_name_or_path", "opt-125m", "--output_dir", "out/a", before=before)
    assert (found["limits"]["status"], found["disk"]["status"]) == ("fail", "fail")


def test_a_rank_that_lost_its_launcher_is_a_leftover(lab):
    lab.start(sh(f"(LOCAL_RANK=0 {shlex.join(RANK)} &); sleep 250"))
    pid = lab.pid(0)
    wait_for(lambda: str(pid) in str(checks(lab)["leftovers"]["fixes"]))


def test_a_failed_check_warns_and_the_job_starts_all_the_same(lab):
    done = lab.dstui(
        "--", "sh", "-c", "echo started; false && deepspeed --num_gpus 8 t.py; true", before=with_tmpfs([])
    )
    assert (done.returncode, done.stdout) == (0, "started\n")
    assert "warning: /dev/shm has 64 of 64 MiB free" in done.stderr
