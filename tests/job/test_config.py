import shlex

import pytest

from dstui.fixes.model_states import Hardware, state_fixes
from dstui.job.config import JobConfig, Zero
from dstui.job.edits import with_batch, with_zero
from dstui.job.files import Files
from dstui.job.frameworks import is_pipeline_step, own_command
from dstui.job.launchers import asked_port, asked_ranks, split_command
from dstui.job.memory import Workload, estimate
from dstui.job.reading import read_config

GIB = 1 << 30


def job_of(line, ranks=2, **files):
    copies = {f"/w/{name.replace('_', '.')}": text for name, text in files.items()}
    job = JobConfig(split_command(shlex.split(line)), world_size=ranks, local_size=ranks)
    return read_config(job, Files(["/w"], copies))


@pytest.mark.parametrize(
    ("line", "ranks", "port"),
    [
        ("deepspeed --num_gpus=8 t.py --num_gpus 2", (8, 1), 29500),
        ("env A=1 deepspeed --no_local_rank -i a:0,1@b:2,3 --master_port 9 t.py", (2, 2), 9),
        ("python -m torch.distributed.run --standalone --nproc-per-node 4 t.py", (4, 1), None),
        ("torchrun --nnodes 1:2 --rdzv_endpoint=n0:400 t.py", (1, 2), 400),
        ("accelerate launch --multi_gpu --num_processes 8 --num_machines 2 t.py", (4, 2), 29500),
        ("bash -c 'cd x && deepspeed --num_gpus 3 t.py 2>&1 | tee log'", (3, 1), 29500),
        ("python t.py --launcher deepspeed", (None, None), None),
    ],
)
def test_a_typed_command_is_taken_apart(line, ranks, port):
    command = split_command(shlex.split(line))
    assert (command.script[0], asked_ranks(command), asked_port(command)) == ("t.py", ranks, port)


@pytest.mark.parametrize(("stage", "gigabytes"), [(0, 120), (1, 31.4), (2, 16.6), (3, 1.9)])
def test_the_zero_papers_table(stage, gigabytes):
    work = Workload(7_500_000_000, 7_500_000_000, 0, gpus=64, local_gpus=8)
    assert round(estimate(work, Zero(stage)).least / 1e9, 1) == gigabytes


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("facebook/opt-1.3b", 1.3),
        ("bloom-7b1", 7.1),
        ("Mixtral-8x7B-v0.1", 46.2),
        ("/m/opt-350m/", 0.35),
        ("bert-4bit", None),
    ],
)
def test_a_size_is_guessed_from_a_name(name, billions):
    model = job_of(f"deepspeed t.py --model_name_or_path {name}").model
    assert (model and round(model.parameters / 1e9, 2)) == billions


def test_offload_that_the_host_cannot_hold_is_not_offered():
    job = job_of("deepspeed main.py --model_name_or_path opt-13b --zero_stage 0", ranks=1)
    assert "--offload" in state_fixes(job, Hardware(40 * GIB, 512 * GIB))[0].command
    (fix,) = state_fixes(job, Hardware(40 * GIB, 64 * GIB))
    assert fix.command is None
    assert all(row.endswith("too much for the host") for row in fix.table[2:])


def test_accelerates_yaml_holds_the_stage_and_the_accumulation():
    config = "mixed_precision: bf16\ndeepspeed_config:\n  zero_stage: 2\n  gradient_accumulation_steps: 4\n"
    job = job_of("accelerate launch --config_file a.yaml t.py --batch_size 8", a_yaml=config)
    assert (job.zero, job.micro_batch, job.accumulation, job.precision) == (Zero(2), 8, 4, "bf16")
    edited, kept = with_batch(with_zero(job, Zero(3, 1)), 4, 8)
    assert kept
    assert (edited.zero, edited.micro_batch, edited.accumulation) == (Zero(3, 1), 4, 8)


@pytest.mark.parametrize(
    ("flag", "batch"),
    [
        ("--per_device_train_batch_size 4", "--per_device_mini_train_batch_size"),
        ("", "--per_device_training_batch_size"),
    ],
)
def test_chats_third_step_has_two_generations_of_flags(flag, batch):
    assert job_of(f"deepspeed main.py --actor_model_name_or_path a {flag}").framework.batch_flag == batch


def test_a_yaml_that_grows_without_end_is_refused():
    job = job_of("llamafactory-cli train a.yaml", a_yaml="a: &a [*a]")
    assert job.problems == ("a.yaml:1: it is nested too deeply",)


@pytest.mark.parametrize(
    ("flags", "folders"),
    [("--resume_from_checkpoint a --output_dir b", ("a", "b")), ("--load a --save b", ("a", "b")), ("", (None, None))],
)
def test_a_frameworks_folder_flags_are_read_in_any_script(flags, folders):
    job = job_of(f"deepspeed t.py {flags}")
    assert (job.resume_folder, job.output_folder) == folders


def test_a_program_that_starts_its_own_launcher_is_the_script():
    command = own_command(("env", "A=1", "bin/lmf", "train", "a.yaml"))
    assert (command.launcher, command.script) == (("env", "A=1"), ("bin/lmf", "train", "a.yaml"))
    assert own_command(("deepspeed", "t.py")) is None


def test_a_pipelines_step_is_known_by_the_pipelines_own_log():
    assert is_pipeline_step("actor/training.log", [b"---=== Running Step 2 ===---"])
    assert not is_pipeline_step("actor/training.log", [b"step 2"])
