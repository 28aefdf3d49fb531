import subprocess
import sys

import pytest

from dstui.job.launchers import asked_gpus, asked_port, asked_ranks, launcher_of, spans_nodes, split_command
from dstui.job.launchers.registry import LAUNCHERS
from dstui.probes import roles

READ_LAUNCHERS = [launcher for launcher in LAUNCHERS if not launcher.is_wrapper]
VARIABLES = [names for launcher in LAUNCHERS for names in launcher.rank_variables]


def test_no_program_or_module_belongs_to_two_launchers():
    names = [name for launcher in LAUNCHERS for name in (*launcher.programs, *launcher.modules)]
    assert len(names) == len(set(names))


@pytest.mark.parametrize("launcher", READ_LAUNCHERS, ids=lambda launcher: launcher.name)
def test_a_launcher_is_found_by_each_of_its_names_even_behind_a_wrapper(launcher):
    starts = [[f"/opt/bin/{program}"] for program in launcher.programs]
    starts += [["python", "-u", "-m", module] for module in launcher.modules]
    assert starts
    for start in starts:
        command = split_command(["mpirun", "-n", "2", *start, "train.py", "--lr", "1"])
        assert launcher_of(command) == launcher.name
        assert command.script == ("train.py", "--lr", "1")


@pytest.mark.parametrize("names", VARIABLES, ids=lambda names: names.local_rank)
def test_a_rank_is_a_process_that_was_given_a_launchers_variables(names):
    own = {names.local_rank: "1", names.rank: "5", names.world_size: "8"}
    assert roles.rank_identity(own, {}, False) == roles.RankIdentity(1, 5, 8, "1")
    assert roles.rank_identity(own, own, False) is None


@pytest.mark.parametrize(
    ("line", "ranks", "gpus", "port", "spans"),
    [
        ("deepspeed", (None, 1), ["6", "7"], 29500, False),
        ("deepspeed --num_gpus 2 --master_port 1234", (2, 1), None, 1234, False),
        ("deepspeed --include a:2,3@b", (2, 2), ["2", "3"], 29500, True),
        ("deepspeed -H hosts --no_ssh", (None, None), ["6", "7"], 29500, True),
        ("torchrun --standalone", (1, 1), ["6", "7"], None, False),
        ("torchrun --nnodes 1:4 --nproc-per-node gpu --rdzv-endpoint a:1234", (None, 4), ["6", "7"], 1234, True),
        ("accelerate launch --num_processes 4 --num_machines 2 --gpu_ids 0,1", (2, 2), ["0", "1"], 29500, True),
        ("accelerate launch --gpu_ids all --main_process_port 0", (None, 1), ["6", "7"], None, False),
        ("mpirun -n 2 python", (None, None), ["6", "7"], None, False),
    ],
)
def test_what_the_options_say(line, ranks, gpus, port, spans):
    words = [*line.split(), "train.py"]
    command = split_command(words)
    assert asked_ranks(command) == ranks
    assert asked_gpus(command, "6, 7") == gpus
    assert asked_port(command) == port
    assert spans_nodes(words) == spans


def test_the_recorder_knows_the_launchers_without_building_their_grammars():
    code = (
        "import sys, dstui.recorder.daemon; from dstui.job.launchers.base import grammar; "
        "print(grammar.cache_info().currsize, 'dstui.job.launchers.registry' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["0", "True"]
