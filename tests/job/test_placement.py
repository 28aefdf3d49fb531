import shlex

import pytest

from dstui.job.launchers.placement import node_rank_in, placed_like, without_placement


@pytest.mark.parametrize(
    "form",
    [
        "torchrun --node_rank {} --master_addr {} train.py",
        "torchrun --node-rank={} --rdzv-endpoint={}:29500 train.py",
        "sh -c 'accelerate launch --machine_rank {} --main_process_ip {} train.py'",
        "env NODE_RANK={} MASTER_ADDR={} llamafactory-cli train a.yaml",
    ],
)
def test_a_command_moves_to_another_machine(form):
    old, new = shlex.split(form.format(0, "a")), shlex.split(form.format(1, "b"))
    assert without_placement(old) == without_placement(new) != without_placement([*new, "--seed=2"])
    assert (node_rank_in(old), node_rank_in(new)) == ("0", "1")
    assert placed_like([*old, "--resume"], new) == (*new, "--resume")
