from pathlib import Path

import pytest

from tests.support import checkpoints as write

JOB = "deepspeed --num_gpus 2 train.py --output_dir out"
SCRIPT = """
from transformers import HfArgumentParser, Trainer, TrainingArguments
(args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
Trainer(args=args).train(resume_from_checkpoint={})
"""


@pytest.fixture(autouse=True)
def saved(project):
    project.write("train.py", SCRIPT.format("args.resume_from_checkpoint"))
    project.write("job.yaml", "output_dir: out\ndo_train: true\n")
    write.trainer("out", 10)
    write.trainer("out", 20)


@pytest.mark.parametrize(
    "command",
    [
        f"{JOB} --resume_from_checkpoint out/checkpoint-30",
        f"{JOB} --resume_from_checkpoint out/checkpoint-30/",
        f"{JOB} --resume_from_checkpoint out/checkpoint-31",
        "FORCE_TORCHRUN=1 NPROC_PER_NODE=2 llamafactory-cli train job.yaml",
    ],
)
def test_the_fix_for_a_torn_or_missing_one_names_the_whole_one(project, command):
    (write.trainer("out", 30) / "trainer_state.json").unlink()
    outcome = project.check("checkpoints", command, gpus=2)
    assert (outcome.status, "checkpoint-3" in outcome.detail) == ("warn", True)
    fixed = project.check("checkpoints", outcome.fixes[0].command, gpus=2)
    assert (fixed.status, fixed.detail) == ("ok", "The job goes on from out/checkpoint-20, which is whole.")


def test_a_script_that_takes_the_newest(project):
    project.write("train.py", SCRIPT.format("True"))
    assert project.check("checkpoints", JOB, gpus=2).status == "ok"
    write.cut(write.trainer("out", 30) / "scheduler.pt")
    assert (
        "out/checkpoint-30, which is torn: scheduler.pt is cut short"
        in project.check("checkpoints", JOB, gpus=2).detail
    )


def test_another_world_size(project):
    command = JOB.replace("2", "4") + " --resume_from_checkpoint out/checkpoint-20"
    assert "split among 2 ranks, but it has 4" in project.check("checkpoints", command, gpus=4).detail


def test_weights_alone(project):
    folder = write.trainer("out", 30, zero=False)
    for file in (*folder.glob("*.pt"), *folder.glob("*.pth")):
        file.unlink()
    assert "weights alone" in project.check("checkpoints", f"{JOB} --resume_from_checkpoint {folder}", gpus=2).detail


@pytest.mark.parametrize("flags", ["--save_total_limit 1", "--resume_from_checkpoint out/checkpoint-10"])
def test_each_fix_keeps_the_good_ones(project, flags):
    outcome = project.check("checkpoints", f"{JOB} {flags}", gpus=2)
    assert (outcome.status, "deletes all but 1" in outcome.detail) == ("warn", "limit" in flags)
    assert [project.check("checkpoints", fix.command, gpus=2).status for fix in outcome.fixes] == ["ok", "ok"]


def test_a_framework_that_makes_a_new_folder_overwrites_nothing(project):
    assert project.check("checkpoints", "swift sft --output_dir out").status == "ok"


def test_megatrons_tracker_names_a_torn_one(project):
    project.write("pretrain_gpt.py", "from megatron.training import pretrain")
    write.megatron("saves", 10)
    write.cut(write.megatron("saves", 20) / "mp_rank_01_001/model_optim_rng.pt")
    command = (
        "torchrun --nproc_per_node 4 pretrain_gpt.py --num-layers 2 --micro-batch-size 1 --save saves --load saves"
    )
    outcome = project.check("checkpoints", command, gpus=4)
    assert ("iter_0000020, which is torn" in outcome.detail, outcome.fixes[0].title) == (
        True,
        "Resume from iter_0000010",
    )
    assert Path("saves/latest_checkpointed_iteration.txt").read_text() == "20"
