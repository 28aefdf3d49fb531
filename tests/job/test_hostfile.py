import pytest

from dstui.common.errors import InputError
from dstui.job.hostfile import hosts_of
from dstui.job.launchers import split_command


def hosts(tmp_path, options, text="# ours\na slots=4\n\nb slots=4\nme@c slots=2\n"):
    (tmp_path / "hosts").write_text(text)
    return hosts_of(split_command(["deepspeed", "-H", str(tmp_path / "hosts"), *options.split(), "train.py"]))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", {"a": 4, "b": 4, "me@c": 2}),
        ("--include a:0,1@b", {"a": 2, "b": 4}),
        ("--exclude a@b:3", {"b": 3, "me@c": 2}),
        ("--num_nodes 2 --num_gpus 1", {"a": 1, "b": 1}),
        ("--include b", {}),
        ("--no_ssh --node_rank 0", {}),
    ],
)
def test_the_hosts_that_deepspeed_would_reach(tmp_path, options, expected):
    assert hosts(tmp_path, options) == expected


def test_a_wrong_line_or_host_is_named(tmp_path):
    with pytest.raises(InputError, match="line 2 of"):
        hosts(tmp_path, "", "a slots=1\nb\n")
    with pytest.raises(InputError, match="z is not in"):
        hosts(tmp_path, "--exclude z")
