"""Fixes, proven by running them with real DeepSpeed and a real HF Trainer."""

import itertools
import json
import re
import socket
import subprocess

import pytest

from dstui.job.config import Zero
from dstui.job.memory import Workload, estimate
from dstui.job.models import model_of
from tests.support.harness import JOBS, sh, with_tmpfs
from tests.support.launchers import BIN, deepspeed, torchrun
from tests.support.resuming import attempts, run_resuming
from tests.support.trainer_runs import trainer_job

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("torch_environment")]


def succeeds_on_retry(lab, command, cause, before=()):
    done = lab.dstui("--run-dir", lab.run_dir, "--retry", "2", "--", *command, before=before)
    diagnosis = lab.diagnosis()
    assert (done.returncode, diagnosis["outcome"], lab.attempt().number) == (0, "succeeded", 2), done.stderr
    assert f"Attempt 1 failed ({cause})" in diagnosis["notes"][0]
    return done


@pytest.mark.long
def test_a_loader_that_overflows_shm(lab):
    lab.env |= {"FAULT": "loader", "FAULT_RANK": "0"}
    succeeds_on_retry(lab, deepspeed(1, "train.py", "--num_workers", "2"), "shm_exhausted", before=with_tmpfs([]))


def test_a_taken_port(lab):
    with socket.create_server(("", 0)) as holder:
        succeeds_on_retry(lab, deepspeed(1, "train.py", port=str(holder.getsockname()[1])), "port_in_use")


@pytest.mark.long
def test_a_taken_port_stops_torchrun_before_it_has_a_rank(lab):
    lab.write("ready.py", "print('ready')")
    with socket.create_server(("", 0)) as holder:
        succeeds_on_retry(lab, ["torchrun", "--master_port", str(holder.getsockname()[1]), "ready.py"], "port_in_use")


@pytest.mark.long
def test_too_few_file_descriptors(lab):
    lab.env |= {"FAULT": "files", "FAULT_RANK": "0"}
    lowered = ["sh", "-c", 'ulimit -Sn 256 && exec "$@"', "sh"]
    succeeds_on_retry(lab, deepspeed(1, "train.py"), "resource_limit", before=lowered)


@pytest.mark.long
def test_deepspeed_accepts_the_config_that_adds_up(lab):
    lab.write(
        "ds.json",
        "{\n# as Hjson\ntrain_batch_size: 12\ntrain_micro_batch_size_per_gpu: 4\ngradient_accumulation_steps: 1\n}",
    )
    assert lab.run(deepspeed(1, "train.py", "--deepspeed_config", "ds.json")).returncode == 1
    lab.write("ds.json", "edited since")
    fix = lab.diagnosis()["fixes"][0]
    assert "+ gradient_accumulation_steps: 3" in fix["diff"]
    assert lab.run(sh(fix["command"])).returncode == 0


@pytest.mark.long
def test_the_trainer_accepts_the_suggested_flags(lab):
    lab.env |= {"FITS": "4"}
    flags = [
        "--output_dir",
        "out",
        "--use_cpu",
        "--num_train_epochs",
        "1",
        "--save_strategy",
        "no",
        "--max_seq_length",
        "256",
    ]
    lab.run(torchrun(1, "trainer.py", *flags))
    first, *others = lab.diagnosis()["fixes"][:4]
    further = [line[2:] for fix in others for line in fix["diff"].splitlines() if line.startswith("+")]
    assert further == ["--gradient_checkpointing", "--max_seq_length 128", "--bf16"]
    done = lab.run(sh(" ".join([first["command"], *further])))
    assert (done.returncode, "optimizer steps: 4" in done.stdout) == (0, True), done.stdout


@pytest.mark.long
def test_the_offload_fix_of_one_process_gets_the_launcher_that_deepspeed_needs(lab):
    lab.env |= {"FITS": "4"}
    flags = ["--output_dir", "out", "--use_cpu", "--max_seq_length", "16"]
    lab.run(["python", "trainer.py", *flags])
    (fix,) = [fix for fix in lab.diagnosis()["fixes"] if "stage" in fix["title"]]
    assert fix["title"].startswith("Offload")
    # Parsing the arguments joins the process group. Training would first compile DeepSpeed's optimizer.
    parsing = lab.read("trainer.py").partition("shape =")[0]
    lab.write("trainer.py", f"{parsing}print('ranks:', torch.distributed.get_world_size(), args.deepspeed_plugin)")
    done = lab.run(sh(fix["command"]))
    assert "ranks: 1 DeepSpeedPlugin" in done.stdout, done.stdout


@pytest.mark.long
def test_the_collective_check_runs_through_the_launcher_and_is_diagnosed(lab):
    def collective(command):
        return json.loads(lab.dstui("doctor", "--json", "--collective", "--", *command).stdout)["checks"][-1]

    assert "with gloo and world size 2" in collective(torchrun(2, "absent.py"))["detail"]
    lab.env |= {"GLOO_SOCKET_IFNAME": "absent0"}
    check = collective(deepspeed(1, "absent.py"))
    assert (check["status"], "network_error" in check["detail"]) == ("fail", True)


@pytest.mark.long
def test_estimates_and_parameter_counts_against_the_libraries(lab):
    zeros = [(2, 0), (2, 1), (3, 0), (3, 1), (3, 2)]
    sizes = itertools.product([1_300_000_000, 7_000_000_000], [131_000_000], [1, 8], [1, 4], zeros)
    setups = [(*size[:4], *size[4]) for size in sizes]
    kinds = ["llama", "mistral", "qwen2", "mixtral", "gemma2", "gpt2", "opt", "gpt_neox", "falcon", "phi", "t5"]
    command = [BIN / "python", JOBS / "ground_truth.py", json.dumps([setups, kinds])]
    output = subprocess.run(command, env=lab.env, capture_output=True, text=True, check=True).stdout
    theirs, counts = json.loads(output.splitlines()[-1])
    for (parameters, largest, gpus, nodes, stage, offloaded), (host, gpu) in zip(setups, theirs, strict=True):
        ours = estimate(Workload(parameters, parameters, largest, gpus * nodes, gpus), Zero(stage, offloaded))
        assert ours.peak == pytest.approx(gpu)
        if nodes == 1 or (stage, offloaded) != (2, 1):  # there DeepSpeed charges each node for all nodes' ranks
            assert ours.host == pytest.approx(host)
    ratios = {
        kind: model_of(config, "").parameters / count for kind, (config, count) in zip(kinds, counts, strict=True)
    }
    assert ratios == pytest.approx(dict.fromkeys(kinds, 1), rel=0.01)


def test_a_trainer_that_loses_a_rank_within_a_save_goes_on_with_the_same_losses(lab):
    lab.write("fault", "1 half 20 optim_states")
    assert run_resuming(lab, trainer_job(lab)).returncode == 0
    first, second = (re.findall(r"\{'loss': .*?\}", attempt.console.read_text()) for attempt in attempts(lab))
    assert (len(first), len(second)) == (20, 20) and first[10:] == second[:10]
