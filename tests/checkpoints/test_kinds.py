import json
import os
import pickle
import shutil

import pytest

from dstui.checkpoints.folder import Writers
from dstui.checkpoints.judge import judge
from dstui.checkpoints.search import checkpoints_in
from tests.support import checkpoints as write
from tests.support.checkpoints import cut, torch_file

SHARD = "global_step20/zero_pp_rank_1_mp_rank_00_optim_states.pt"
NEEDED = [SHARD, "global_step20/mp_rank_00_model_states.pt", "rng_state_1.pth", "scheduler.pt", "trainer_state.json"]


def verdict(path, *ranks):
    found = judge(str(path), Writers(*ranks))
    return found.state, found.problem


def test_a_whole_one_tells_its_step_its_ranks_and_its_batch(tmp_path):
    found = judge(str(write.trainer(tmp_path, 20)))
    assert (found.state, found.kind, found.step, found.world_size, found.micro_batch) == ("whole", "Trainer", 20, 2, 4)


@pytest.mark.parametrize("name", [*NEEDED, "latest"])
def test_each_needed_file_is_missed(tmp_path, name):
    (write.trainer(tmp_path, 20) / name).unlink()
    assert verdict(tmp_path / "checkpoint-20") == ("torn", f"{name} is missing")


@pytest.mark.parametrize("lost", [1, 30, 10**6])
@pytest.mark.parametrize("name", [*NEEDED, "model.safetensors"])
def test_each_file_is_found_cut_short(tmp_path, name, lost):
    cut(write.trainer(tmp_path, 20) / name, lost)
    state, problem = verdict(tmp_path / "checkpoint-20")
    assert (state, problem.split()[0]) == ("torn", name)


def test_the_last_rank_is_missed_by_the_runs_world_size(tmp_path):
    folder = write.trainer(tmp_path, 20, zero=False)
    assert verdict(folder, 2) == ("whole", None)
    assert verdict(folder, 3) == ("torn", "rng_state_2.pth is missing")
    tag = write.deepspeed(tmp_path, 5, states_ranks=False)
    assert verdict(tag, 3) == ("torn", "zero_pp_rank_2_mp_rank_00_optim_states.pt is missing")


def test_what_a_checkpoint_says_of_its_ranks_comes_first(tmp_path):
    assert verdict(write.trainer(tmp_path, 20), 8) == ("whole", None)


def test_one_hosts_part_is_not_whole(tmp_path):
    folder = write.trainer(tmp_path, 20, ranks=4)
    for file in folder.rglob("*_[23][._]*"):
        file.unlink()
    state, problem = verdict(folder, 4, 2)
    assert (state, "disks of their own" in problem) == ("unreadable", True)
    assert verdict(folder, 4, 4)[0] == "torn"


def test_a_marker_or_a_temporary_name_shows_an_unfinished_save(tmp_path):
    (write.trainer(tmp_path, 10) / "checkpoint-is-incomplete.txt").touch()
    write.trainer(tmp_path, 20).rename(tmp_path / "tmp-checkpoint-20")
    (tmp_path / "checkpoint-30").mkdir()
    assert [(one.step, one.state) for one in checkpoints_in(str(tmp_path))] == [
        (10, "torn"),
        (20, "torn"),
        (30, "torn"),
    ]


def test_sharded_weights_need_their_index_and_every_shard(tmp_path):
    folder = write.trainer(tmp_path, 20, zero=False)
    names = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    (folder / "model.safetensors").rename(folder / names[0])
    assert verdict(folder) == ("torn", "model.safetensors.index.json is missing")
    (folder / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": dict(zip("ab", names, strict=True))})
    )
    assert verdict(folder) == ("torn", f"{names[1]} is missing")
    write.safetensors_file(folder / names[1])
    assert verdict(folder) == ("whole", None)


def test_an_adapter_stands_for_the_weights_and_zero_needs_none(tmp_path):
    folder = write.trainer(tmp_path, 10, zero=False)
    (folder / "model.safetensors").rename(folder / "adapter_model.safetensors")
    (write.trainer(tmp_path, 20) / "model.safetensors").unlink()
    assert [one.state for one in checkpoints_in(str(tmp_path))] == ["whole", "whole"]


def test_fsdp_needs_both_of_its_folders(tmp_path):
    folder = write.trainer(tmp_path, 20, zero=False)
    (folder / "optimizer.pt").unlink()
    write.distributed(folder / "pytorch_model_fsdp_0")
    assert verdict(folder) == ("torn", "optimizer_0 is missing")
    write.distributed(folder / "optimizer_0")
    assert verdict(folder) == ("whole", None)
    (folder / "optimizer_0/__1_0.distcp").unlink()
    assert verdict(folder) == ("torn", "optimizer_0/__1_0.distcp is missing")


def test_weights_alone(tmp_path):
    folder = write.trainer(tmp_path, 20, zero=False)
    for file in (*folder.glob("*.pt"), *folder.glob("*.pth")):
        file.unlink()
    write.safetensors_file(tmp_path / "own/step_5/model.safetensors")
    write.megatron(tmp_path / "megatron", 30, no_save_optim=True)
    assert [one.state for one in checkpoints_in(str(tmp_path))] == ["weights_only"] * 3


def test_a_tag_is_finished_once_latest_names_it(tmp_path):
    older = write.deepspeed(tmp_path, 10)
    newer = write.deepspeed(tmp_path, 20)
    assert verdict(older) == verdict(newer) == ("whole", None)
    (tmp_path / "latest").write_text("global_step10")
    assert verdict(newer) == ("whole", None)  # the user has stepped back
    write.shift(tmp_path / "latest", -60)
    assert verdict(newer) == ("torn", "latest still names global_step10")
    (tmp_path / "latest").unlink()
    assert verdict(newer)[0] == "intact"


@pytest.mark.parametrize(
    ("is_distributed", "name"),
    [
        (False, "mp_rank_01_001"),
        (False, "mp_rank_01_000/distrib_optim.pt"),
        (True, "__1_0.distcp"),
        (True, ".metadata"),
    ],
)
def test_megatron_needs_every_part(tmp_path, is_distributed, name):
    folder = write.megatron(tmp_path, 20, is_distributed, use_distributed_optimizer=True)
    assert verdict(folder) == ("whole", None)
    (folder / name).rename(tmp_path / "away")
    assert verdict(folder) == ("torn", f"{name} is missing")


def test_megatron_needs_its_tracker(tmp_path):
    folder, tracker = write.megatron(tmp_path, 20), tmp_path / "latest_checkpointed_iteration.txt"
    tracker.write_text("20\r\n")
    assert verdict(folder) == ("whole", None)
    tracker.write_text("10")
    write.shift(tracker, -60)
    assert verdict(folder) == ("torn", f"{tracker.name} still names 10")


def test_lightnings_folders(tmp_path):
    tag = write.deepspeed(tmp_path / "a.ckpt", 4)
    tag.rename(tag.with_name("checkpoint"))
    (tmp_path / "a.ckpt/latest").write_text("checkpoint")
    write.distributed(tmp_path / "b.ckpt")
    assert (verdict(tmp_path / "a.ckpt"), verdict(tmp_path / "b.ckpt")) == (
        ("whole", None),
        ("torn", "meta.pt is missing"),
    )
    torch_file(tmp_path / "b.ckpt/meta.pt", {"global_step": 70000})
    assert [(one.kind, one.state) for one in checkpoints_in(str(tmp_path))] == [("Lightning", "whole")] * 2
    assert judge(str(tmp_path / "b.ckpt")).step == 70000


def test_an_unknown_kind_is_at_most_intact(tmp_path):
    torch_file(tmp_path / "ckpt_20.pt")
    cut(torch_file(tmp_path / "ckpt_30.pt"))
    torch_file(tmp_path / "tokens.pt")
    assert [(one.step, one.state) for one in checkpoints_in(str(tmp_path))] == [(20, "intact"), (30, "torn")]


def test_nothing_is_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch_file(tmp_path / "last.ckpt", {"pytorch-lightning_version": Trap(), "optimizer_states": []})
    (tmp_path / "ckpt_1.pkl").write_bytes(pickle.dumps(Trap()))
    assert [one.state for one in checkpoints_in(str(tmp_path))] == ["whole", "intact"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", [*NEEDED, "latest", "model.safetensors", "training_args.bin"])
@pytest.mark.parametrize(
    "make", [os.mkfifo, lambda path: path.symlink_to(path.name), lambda path: path.symlink_to("/dev/zero")]
)
def test_what_is_no_file_is_unreadable(tmp_path, name, make):
    path = write.trainer(tmp_path, 20) / name
    path.unlink()
    make(path)
    (found,) = checkpoints_in(str(tmp_path))
    assert (found.state, found.problem.split()[0]) == ("unreadable", name)


@pytest.mark.parametrize(
    "text",
    ["[" * 100_000, "[]", '{"global_step": "x"}', '{"global_step": 1e999}', "9" * 5000, "\ufeff{}", "\0"],
    ids=len,
)
@pytest.mark.parametrize("name", ["trainer_state.json", "model.safetensors.index.json", "latest"])
def test_a_damaged_text_is_named(tmp_path, name, text):
    (write.trainer(tmp_path, 20) / name).write_text(text)
    state, problem = verdict(tmp_path / "checkpoint-20")
    assert (state in ("torn", "unreadable"), problem.split()[0], len(problem) < 150) == (True, name, True)


def test_a_loop_of_folders_ends(tmp_path):
    shutil.move(write.trainer(tmp_path, 20), tmp_path / "checkpoint-21")
    (tmp_path / "checkpoint-21/loop").symlink_to(".")
    (tmp_path / "last-checkpoint").symlink_to("checkpoint-21")
    (tmp_path / "knot").symlink_to("knot")
    assert [(one.step, one.state) for one in checkpoints_in(str(tmp_path))] == [(20, "whole")]
