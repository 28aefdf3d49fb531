"""The command that a fix offers, for the forms in which a job's arguments come."""

import shlex

import pytest

from dstui.doctor.collective import launcher_for
from dstui.fixes.activations import checkpointing, smaller_batch
from dstui.fixes.change import with_variables
from dstui.fixes.loader import fewer_workers
from dstui.fixes.port import another_port
from dstui.job.config import JobConfig
from dstui.job.files import Files
from dstui.job.launchers import split_command
from dstui.job.reading import read_config
from dstui.records.diagnosis import Fix

PARSER = "p = argparse.ArgumentParser()\np.add_argument('-j', '--num_workers', '--workers', default=2)\n"
SWITCH = PARSER + "p.add_argument('--persistent-workers', '-p', action='store_true')\n"
TRAINER = "HfArgumentParser(TrainingArguments)"
CLICK = "@click.option('--persistent-workers', is_flag=True)\n@click.option('--note')\ndef main(): pass"
VERBS = """
p = argparse.ArgumentParser()
verbs = p.add_subparsers()
verb = verbs.add_parser('fit')
verb.add_argument('--num_workers', default=2)
verb = verbs.add_parser('score')
"""


def job_of(line, source="", **files):
    typed = tuple(shlex.split(line))
    copies = {"/w/t.py": source} | {f"/w/{name.replace('_', '.')}": text for name, text in files.items()}
    job = JobConfig(split_command(typed), typed, world_size=1, local_size=1, fix_folder="/fixes")
    return read_config(job, Files(["/w"], copies))


def without_workers(line, source):
    return fewer_workers(job_of(line, source), "No workers", "", 0, unattended=True)


@pytest.mark.parametrize(
    ("source", "before", "after"),
    [
        ("", "--num_workers 4 --persistent_workers -b64 -e 3", "--num_workers 0 -b64 -e 3"),
        ("", "--num-workers=4 --persistent-workers True --prefetch_factor 2 -x -1", "--num-workers=0 -x -1"),
        ("", "--num_workers 4 '' -- --num_workers 4", "--num_workers 0 '' -- --num_workers 4"),
        ("", "num_workers=4 persistent_workers=true lr=1", "num_workers=0 lr=1"),
        ("", "--num_workers 4 prefetch_factor=2", "--num_workers 0 prefetch_factor=2"),
        (SWITCH, "-j4 --work 8 --persistent-workers data/", "-j0 --work 0 data/"),
        (SWITCH, "-p cfg.yaml", "cfg.yaml --num_workers 0"),
        (PARSER + "p.add_argument('--note')", "--note num_workers=4", "--note num_workers=4 --num_workers 0"),
        (PARSER + "p.add_argument('-b')", "-b 64 -- other words", "--num_workers 0 -b 64 -- other words"),
        (PARSER + "library.extend(p)", "--config c KEY 1", "--num_workers 0 --config c KEY 1"),
        (
            PARSER + "p.add_argument('--persistent_workers', action='store_false')",
            "--persistent_workers",
            "--persistent_workers --num_workers 0",
        ),
        (VERBS, "fit", "fit --num_workers 0"),
        (TRAINER, "--dataloader_persistent_workers 1 --dataloader_num_workers 4", "--dataloader_num_workers 0"),
        (CLICK, "--num-workers=4 --persistent-workers data/", "--num-workers=0 data/"),
        (CLICK, "--num-workers 4 --note --persistent-workers", "--num-workers 0 --note --persistent-workers"),
    ],
)
def test_only_the_loaders_options_change(source, before, after):
    fix = without_workers(f"python t.py {before}", source)
    assert fix.command == f"python t.py {after}"
    assert fix.rerun.argv == tuple(shlex.split(fix.command))


@pytest.mark.parametrize("start", ["python -m t", "python -um t", "torchrun -m t", "env A=b deepspeed --module t"])
def test_a_modules_declarations_are_read(start):
    assert without_workers(f"{start} -j 4 -p data/", SWITCH).command == f"{start} -j 0 data/"


@pytest.mark.parametrize(
    ("source", "arguments", "why"),
    [
        ("", "--num_workers 4 --persistent_workers data/", "whether 'data/' is its value or a positional argument"),
        ("", "--num_workers=4 --tags a b --persistent_workers=1 data/", "become a value of '--tags'"),
        ("", "--num_workers 4 8", "may have a list of values"),
        ("", "--note num_workers=4", "may be a setting or a value of '--note'"),
        (SWITCH + "p.add_argument('--tags', nargs='+')", "--tags a -p data/", "become a value of '--tags'"),
        (SWITCH + "p.add_argument('-v', action='count')", "-vp", "shares the word '-vp'"),
        (PARSER + "library.extend(p)", "--num_w 4", "'--num_w' may be short for it"),
        (PARSER.replace("()", "(fromfile_prefix_chars='@')"), "@more", "may also stand in '@more'"),
        (VERBS, "score", "does not show that this subcommand takes it"),
    ],
)
def test_no_command_is_offered_where_a_words_role_is_unknown(source, arguments, why):
    fix = without_workers(f"python t.py {arguments}", source)
    assert (fix.command, fix.rerun) == (None, None)
    assert why in fix.detail


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("deepspeed t.py --master_port 1", "deepspeed --master_port 29501 t.py --master_port 1"),
        ("torchrun --master-p=29500 --nproc 2 t.py", "torchrun --master-p=29501 --nproc 2 t.py"),
        ("torchrun --nnodes 1 -- t.py", "torchrun --master_port 29501 --nnodes 1 -- t.py"),
        ("python -um torch.distributed.run t.py", "python -um torch.distributed.run --master_port 29501 t.py"),
        ("conda run -n ds torchrun t.py", "conda run -n ds torchrun --master_port 29501 t.py"),
        ("wrap --master_port 1 -- deepspeed t.py", "wrap --master_port 1 -- deepspeed --master_port 29501 t.py"),
        ("srun --exclusive deepspeed --new t.py", "srun --exclusive deepspeed --new --master_port 29501 t.py"),
        ("accelerate launch --downcast_bf16 t.py", "accelerate launch --downcast_bf16 --main_process_port 29501 t.py"),
    ],
)
def test_the_port_goes_to_the_launcher(before, after):
    assert another_port(job_of(before), 29500, ()).command == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("env A=1 B=1 python t.py A=1", "env A=2 B=1 python t.py A=1"),
        ("env -i -u C A=1 python t.py", "env -i -u C A=2 python t.py"),
        ("python t.py A=1", "env A=2 python t.py A=1"),
    ],
)
def test_a_variable_leaves_the_scripts_words_alone(before, after):
    assert shlex.join(with_variables(Fix("", ""), job_of(before), A="2").rerun.argv) == after


def test_two_names_of_one_option_are_one_setting():
    source = PARSER + "p.add_argument('--micro_batch_size', '--batch_size', default=8)\n"
    source += "p.add_argument('--eval_batch_size', '--val_batch_size', default=8)"
    fix = smaller_batch(job_of("python t.py --batch_size 8", source))
    assert fix.command == "python t.py --batch_size 4 --eval_batch_size 4"
    assert not fix.unattended  # nothing keeps the global batch


def test_a_trainers_switch_is_turned_on_in_place():
    fix = checkpointing(job_of("python t.py --gradient_checkpointing 0 --bf16", TRAINER))
    assert fix.command == "python t.py --gradient_checkpointing True --bf16"


def test_a_new_arguments_file_replaces_only_the_old_one():
    job = job_of("python t.py --config=a.yaml --run_name a.yaml", TRAINER, a_yaml="per_device_train_batch_size: 4")
    fix = smaller_batch(job)
    assert fix.command == f"python t.py --config={fix.files[0][0]} --run_name a.yaml"


@pytest.mark.parametrize(
    ("arguments", "refused", "left"),
    [
        ("--old 3 -b 64", "--old 3", "-b 64"),
        ("--old data/ -b 64", "--old", "data/ -b 64"),
        ("--old 3 data/", "--old data/", None),
    ],
)
def test_a_refused_flag_goes_with_the_words_that_were_refused(diagnosed, arguments, refused, left):
    said = f"usage: t.py [-h]\nt.py: error: unrecognized arguments: {refused}\n"
    fix = diagnosed(["t.py", *arguments.split()], error=None, before=said, status=2).diagnose().fixes[0]
    assert fix.title == "Correct or drop --old"
    assert (fix.command and fix.command.partition("t.py ")[2]) == left


def test_the_all_reduce_keeps_the_launchers_other_options():
    command = shlex.split("python -m torch.distributed.run -m --nnodes 1 t --module")
    assert shlex.join(launcher_for(command)) == "python -m torch.distributed.run --nnodes 1"
