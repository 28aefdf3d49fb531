"""Each framework's way to go on from a checkpoint, and the reasons to refuse."""

import json
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from dstui.diagnose.describe.resuming import with_resuming
from dstui.fixes.activations import smaller_batch
from dstui.fixes.open_files import more_open_files
from dstui.fixes.port import another_port
from dstui.fixes.resume import knows_how
from dstui.job.config import JobConfig
from dstui.job.files import Files
from dstui.job.frameworks import own_command
from dstui.job.launchers import split_command
from dstui.job.reading import read_config
from dstui.job.resuming import Pick
from dstui.records.checkpoints import CheckpointOnDisk, Checkpoints
from dstui.records.diagnosis import Fix
from dstui.session.resuming import saved_by, written_resumption

HEAD = """
import os, shutil, transformers
parser = HfArgumentParser((ModelArguments, TrainingArguments))
model_args, options = parser.parse_args_into_dataclasses()
runner = Trainer(model=model, args=options)
model.train()
"""
PASSES = "runner.train(resume_from_checkpoint=options.resume_from_checkpoint)"
SEARCHES = """
if list(pathlib.Path(options.output_dir).glob("checkpoint-*")):
    runner.train(resume_from_checkpoint=True)
else:
    runner.train()
"""
TRAINER = "deepspeed train.py --output_dir out --per_device_train_batch_size 4"
HALVED = (
    "deepspeed train.py --output_dir out --per_device_train_batch_size 2 --per_device_eval_batch_size 4 "
    "--gradient_accumulation_steps 2 --resume_from_checkpoint ./out/checkpoint-20"
)
NEW = {"transformers": "5.27.1", "trl": "1.20.0"}


class Folder:
    def __init__(self, path):
        self.path = path

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def job(self, line, script=None, versions=NEW, typed=None, wrapper=None):
        if script is not None:
            self.write("train.py", script)
        argv = tuple(shlex.split(line) if isinstance(line, str) else line)
        command = replace(own_command(argv) or split_command(argv), written_in=wrapper)
        job = JobConfig(command, typed or argv, world_size=2, fix_folder=f"{self.path}/run/fixes", versions=versions)
        return read_config(job, Files([str(self.path)]))

    def saved(self, name="out/checkpoint-20", state="whole", step=20, **more):
        self.write(f"{name}/trainer_state.json", json.dumps({"global_step": step, "train_batch_size": 4}))
        self.write(f"{name}/weights", "")
        return CheckpointOnDisk(f"{self.path}/{name}", state, step, 1, step, **{"micro_batch": 4, **more})

    def resumed(self, job, *own, fix=None, others=()):
        return written_resumption(job, Checkpoints(own or (self.saved(),), others), fix)

    def line(self, job, *own, **more):
        """It returns the command, with this folder as a dot, or the refusal."""
        found = self.resumed(job, *own, **more)
        return (found if isinstance(found, str) else shlex.join(found.fix.rerun.argv)).replace(str(self.path), ".")


@pytest.fixture
def here(tmp_path):
    return Folder(tmp_path)


@pytest.mark.parametrize(
    "body",
    [
        PASSES,
        "runner.train(options.resume_from_checkpoint)",
        'runner.train(**{"resume_from_checkpoint": options.resume_from_checkpoint})',
        'more = {}\nmore["resume_from_checkpoint"] = options.resume_from_checkpoint\nrunner.train(**more)',
        'runner.train(getattr(options, "resume_from_checkpoint", None))',
        "runner.train(options.resume_from_checkpoint or get_last_checkpoint(options.output_dir))",
        "def go(start=None):\n    runner.train(start)\ngo(start=options.resume_from_checkpoint)",
        "last = get_last_checkpoint(options.output_dir)\nstart = None\n"
        "if options.resume_from_checkpoint is not None:\n    start = options.resume_from_checkpoint\n"
        "elif last is not None:\n    start = last\nrunner.train(resume_from_checkpoint=start)",
        "start = get_last_checkpoint(options.output_dir)\n"
        "if options.resume_from_checkpoint:\n    start = options.resume_from_checkpoint\nrunner.train(start)",
        f"if not options.resume_from_checkpoint:\n    shutil.rmtree(options.output_dir)\n{PASSES}",
        f"shutil.rmtree(os.path.join(options.output_dir, 'cache'))\n{PASSES}\nshutil.rmtree(options.output_dir)",
    ],
)
def test_a_script_that_passes_the_flag_on_is_given_the_whole_checkpoint(here, body):
    job = here.job(TRAINER, HEAD + body)
    own = here.saved(), here.saved("out/checkpoint-30", "torn", 30)
    assert here.line(job, *own) == f"{TRAINER} --resume_from_checkpoint ./out/checkpoint-20"
    assert (here.resumed(job, *own).assurance, knows_how(job)) == ("likely", True)


@pytest.mark.parametrize("saved_as", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize(
    "body", ["", "print(options.resume_from_checkpoint)", "start = options.resume_from_checkpoint"]
)
def test_a_script_that_ignores_the_flag_is_refused_with_the_line_to_write(here, body, saved_as):
    job = here.job(TRAINER, saved_as(f"{HEAD}{body}\nrunner.train()"))
    assert here.line(job) == f"train.py ignores --resume_from_checkpoint, and would start over: make line 8 `{PASSES}`"
    assert not knows_how(job)


@pytest.mark.parametrize("body", ["library.run(options)", "runner.train(helpers.start_of(options))"])
def test_a_script_that_does_not_show_it_may_resume(here, body):
    assert here.resumed(here.job(TRAINER, HEAD + body)).assurance == "possible"


def test_a_script_that_searches_goes_on_only_if_the_newest_is_whole_and_its_own(here):
    job = here.job(TRAINER, HEAD + SEARCHES)
    assert (job.resuming.pick, here.line(job)) == (Pick("newest", "out"), TRAINER)
    later = here.saved("out/checkpoint-30", "torn", 30)
    for kept in (replace(later, state="unreadable"), replace(later, is_being_written=True)):
        assert here.line(job, here.saved(), kept).startswith("it would pick ./out/checkpoint-30, which is not whole")
    assert "another run's" in here.line(job, others=(replace(later, state="whole"),))
    assert "another run's" in here.line(job, others=(later,))


@pytest.mark.parametrize("way", ["typed", "wrapped", "as it is"])
def test_torn_ones_that_a_script_would_pick_are_renamed(here, way):
    job = wrapped(here, TRAINER, SEARCHES) if way == "wrapped" else here.job(TRAINER, HEAD + SEARCHES)
    own = here.saved(), here.saved("out/checkpoint-30", "torn", 30), here.saved("out/checkpoint-40", "torn", 40)
    found = written_resumption(job, Checkpoints(own), None, as_is=way == "as it is")
    assert (found.checkpoint, found.fix.rerun.argv) == (own[0], job.typed)
    assert len(list(here.path.glob("out/checkpoint-*"))) == 3
    subprocess.run(found.fix.command.rpartition(" && ")[0], shell=True, check=True)
    assert [path.name for path in here.path.glob("out/*checkpoint*")] == ["checkpoint-20"]
    assert [Path(new, "weights").exists() for _, new in found.fix.renames] == [True, True]


def test_a_torn_one_keeps_its_name_where_the_whole_one_can_be_named(here):
    body = "runner.train(options.resume_from_checkpoint or get_last_checkpoint(options.output_dir))"
    found = here.resumed(here.job(TRAINER, HEAD + body), here.saved(), here.saved("out/checkpoint-30", "torn", 30))
    assert found.fix.renames == ()


def test_the_last_one_of_lightning_may_be_a_link(here):
    job = here.job("python train.py", "import lightning\ntrainer = Trainer()\ntrainer.fit(model, ckpt_path='last')")
    whole, torn = here.saved("out/step=20.ckpt"), here.saved("out/step=30.ckpt", "torn", 30)
    assert "would not find" in here.line(job, whole, torn)
    (here.path / "out/last.ckpt").symlink_to("step=20.ckpt")
    assert here.resumed(job, whole, torn).checkpoint == whole


@pytest.mark.parametrize(
    "body",
    [
        "shutil.rmtree(options.output_dir, ignore_errors=True)",
        'if os.path.exists(options.output_dir):\n    os.system(f"rm -rf {options.output_dir}/*")',
        'subprocess.run(["rm", "-rf", options.output_dir])',
    ],
)
def test_a_script_that_clears_its_folder_is_refused(here, body):
    assert "of train.py would delete checkpoint-20" in here.line(here.job(TRAINER, f"{HEAD}{body}\n{PASSES}"))


def test_a_script_that_refuses_a_used_folder(here):
    test = "if os.listdir(options.output_dir){}:\n    raise ValueError('not empty')\n"
    assert "refuses an output folder" in here.line(here.job(TRAINER, HEAD + test.format("") + PASSES))
    lenient = HEAD + test.format(" and not options.overwrite_output_dir") + PASSES
    assert here.line(here.job(TRAINER, lenient)).endswith("checkpoint-20 --overwrite_output_dir")


@pytest.mark.parametrize("old", ["True", "out/checkpoint-10"])
def test_an_older_value_is_replaced(here, old):
    job = here.job(f"{TRAINER} --resume_from_checkpoint {old}", HEAD + PASSES)
    assert here.line(job) == f"{TRAINER} --resume_from_checkpoint ./out/checkpoint-20"


def test_llama_factory_gets_a_copy_of_its_yaml_with_both_changes(here):
    here.write("sft.yaml", "output_dir: out\nper_device_train_batch_size: 4\noverwrite_output_dir: true\n")
    job = here.job("llamafactory-cli train sft.yaml")
    found = here.resumed(job, fix=smaller_batch(job))
    assert yaml.safe_load(Path(found.fix.rerun.argv[-1]).read_text()) == {
        "output_dir": "out",
        "per_device_train_batch_size": 2,
        "per_device_eval_batch_size": 4,
        "gradient_accumulation_steps": 2,
        "overwrite_output_dir": False,
        "resume_from_checkpoint": found.checkpoint.path,
    }
    assert [line for line in found.fix.diff if line.startswith("@")] == ["@ sft.yaml"]
    assert "cannot resume" in here.line(here.job("llamafactory-cli train sft.yaml stage=ppo"))


def test_trls_own_scripts_ignored_the_flag_in_old_versions(here):
    assert here.resumed(here.job("trl sft --output_dir out")).assurance == "certain"
    assert "TRL 0.24.0 ignore" in here.line(here.job("trl sft --output_dir out", versions={"trl": "0.24.0"}))


@pytest.mark.parametrize(
    ("typed", "added"),
    [
        ("swift sft --model m", "--resume_from_checkpoint ./out/checkpoint-20"),
        ("litgpt pretrain m", "--resume ./out/checkpoint-20"),
        (
            "python -m verl.trainer.main_ppo",
            "trainer.resume_from_path=./out/checkpoint-20 trainer.resume_mode=resume_path",
        ),
        ("python train.py fit --trainer.devices 2", "--ckpt_path ./out/checkpoint-20"),
    ],
)
def test_a_frameworks_own_flag(here, typed, added):
    assert here.line(here.job(typed)) == f"{typed} {added}"


def test_an_old_trainer_gets_a_view_with_the_smaller_batch_at_every_later_attempt(here):
    job = here.job(TRAINER, HEAD + PASSES, versions={})
    found = here.resumed(job, fix=smaller_batch(job))
    view = Path(found.fix.rerun.argv[-1])
    assert json.loads((view / "trainer_state.json").read_text()) == {"global_step": 20, "train_batch_size": 2}
    assert (view / "weights").readlink() == Path(found.checkpoint.path, "weights")
    assert json.loads(Path(found.checkpoint.path, "trainer_state.json").read_text())["train_batch_size"] == 4
    again = here.job(found.fix.rerun.argv, versions={})
    assert here.resumed(again).fix.rerun == found.fix.rerun
    assert here.line(again, here.saved("out/checkpoint-30", micro_batch=2)).endswith(" ./out/checkpoint-30")


def test_a_new_trainer_needs_no_view(here):
    job = here.job(TRAINER, HEAD + PASSES)
    assert here.line(job, fix=smaller_batch(job)) == HALVED


def test_it_joins_a_port_and_a_limit(here):
    job = here.job(TRAINER, HEAD + PASSES)
    for fix in (another_port(job, 29500, ()), more_open_files(job, 1024, 4096)):
        expected = f"{shlex.join(fix.rerun.argv)} --resume_from_checkpoint ./out/checkpoint-20"
        assert here.line(job, fix=fix) == expected


def test_another_world_size_is_refused(here):
    assert "ds_to_universal" in here.line(here.job(TRAINER, HEAD + PASSES), here.saved(world_size=8))


def test_openrlhf_and_torchtitan_load_from_their_own_folders(here):
    here.write("out/latest", "global_step20")
    typed = "deepspeed --module openrlhf.cli.train_sft --ckpt.path out"
    assert here.line(here.job(typed), here.saved("out/global_step20")) == f"{typed} --ckpt.load_enable"
    typed = "torchrun -m torchtitan.train --dump_folder out"
    assert here.line(here.job(typed), here.saved("out/checkpoint/step-20")) == f"{typed} --checkpoint.load_step 20"


def test_mmengine_gets_two_keys_of_its_config(here):
    here.write("net.py", "train_dataloader = dict(batch_size=4)")
    job = here.job("python train.py net.py", 'import mmengine\nparser.add_argument("--cfg-options", nargs="+")')
    assert here.line(job) == "python train.py net.py --cfg-options resume=True load_from=./out/checkpoint-20"


MEGATRON = "torchrun pretrain.py --num-layers 2 --micro-batch-size 4 --save out"


def test_megatron_loads_its_own_folder_or_a_view_whose_tracker_names_the_whole_one(here):
    job, whole = here.job(f"{MEGATRON} --load base --finetune --no-load-optim"), here.saved("out/iter_0000020")
    here.write("out/latest_checkpointed_iteration.txt", "20\n")
    assert here.line(job, whole) == f"{MEGATRON} --load ./out"
    here.write("out/latest_checkpointed_iteration.txt", "30\n")
    view = Path(here.resumed(job, whole, here.saved("out/iter_0000030", "torn", 30)).fix.rerun.argv[-1])
    assert (view / "latest_checkpointed_iteration.txt").read_text() == "20"
    assert (view / "iter_0000020").resolve() == Path(whole.path)


PLAIN = """
parser.add_argument("--batch_size", type=int, default=4)
parser.add_argument("--grad_accum", type=int, default=1)
parser.add_argument("--save_dir", default="out")
parser.add_argument("--load_dir")
parser.add_argument("--ckpt_id")
parser.add_argument("--resume", action="store_true")
args = parser.parse_args()
"""


@pytest.mark.parametrize(
    ("body", "added"),
    [
        ("engine.load_checkpoint(args.load_dir, args.ckpt_id)", " --load_dir ./out --ckpt_id global_step20"),
        ("if args.load_dir:\n    engine.load_checkpoint(args.load_dir)", " --load_dir ./out"),
        ("engine.load_checkpoint(args.save_dir, tag=args.ckpt_id)", " --ckpt_id global_step20"),
        ('engine.load_checkpoint(args.save_dir, f"global_step{args.ckpt_id}")', " --ckpt_id 20"),
        ("if args.resume:\n    engine.load_checkpoint(args.save_dir)", " --resume"),
        ("engine.load_checkpoint(args.save_dir)", ""),
        (
            "engine.load_checkpoint(os.path.dirname(args.load_dir), os.path.basename(args.load_dir))",
            " --load_dir ./out/global_step20",
        ),
        *(
            (f"folder, tag = {halves}\nengine.load_checkpoint(folder, tag)", " --load_dir ./out/global_step20")
            for halves in (
                "os.path.split(args.load_dir)",
                "args.load_dir.rsplit('/', 1)",
                "Path(args.load_dir).parent, Path(args.load_dir).name",
            )
        ),
        ("accelerator.load_state(args.load_dir)", " --load_dir ./out/global_step20"),
        ("import lightning\ntrainer.fit(module, ckpt_path=args.load_dir)", " --load_dir ./out/global_step20"),
    ],
)
def test_a_plain_scripts_flag_is_found_by_where_its_value_goes(here, body, added):
    here.write("out/latest", "global_step20")
    job = here.job("deepspeed train.py", PLAIN + body)
    assert here.line(job, here.saved("out/global_step20")) == f"deepspeed train.py{added}"
    assert "place in the data" in here.line(job, here.saved("out/global_step20"), fix=smaller_batch(job))


@pytest.mark.parametrize("option", ["load_optimizer_states=False", "load_module_only=True"])
def test_loading_the_weights_alone_is_no_way(here, option):
    assert not knows_how(here.job("deepspeed train.py", f"{PLAIN}engine.load_checkpoint(args.load_dir, {option})"))


@pytest.mark.parametrize(
    ("test", "assurance"),
    [
        ("os.environ.get('AGAIN')", "possible"),
        ("config['auto_resume']", "possible"),
        ("os.path.exists(os.path.join(args.save_dir, 'latest'))", "likely"),
        ("args.resume", "likely"),
    ],
)
def test_a_load_behind_a_setting_that_is_not_seen_is_only_possible(here, test, assurance):
    here.write("out/latest", "global_step20")
    job = here.job("deepspeed train.py", f"{PLAIN}if {test}:\n    engine.load_checkpoint(args.save_dir)")
    assert here.resumed(job, here.saved("out/global_step20")).assurance == assurance


def test_a_step_that_must_be_positive_is_sure_to_be_loaded(here):
    load = 'if args.ckpt_id > 0:\n    engine.load_checkpoint(args.save_dir, f"global_step{args.ckpt_id}")'
    job = here.job("deepspeed train.py", (PLAIN + load).replace("ckpt_id", "resume_step"))
    found = here.resumed(job, here.saved("out/global_step20"))
    assert (found.fix.rerun.argv[-2:], found.assurance) == (("--resume_step", "20"), "likely")


def test_a_switch_may_be_a_number(here):
    here.write("out/latest", "global_step20")
    script = PLAIN.replace('action="store_true"', "type=int, default=0")
    job = here.job("deepspeed train.py", script + "if args.resume:\n    engine.load_checkpoint(args.save_dir)")
    assert here.line(job, here.saved("out/global_step20")) == "deepspeed train.py --resume 1"


def test_a_pointer_to_a_torn_checkpoint_is_refused(here):
    here.write("out/latest", "global_step30")
    job = here.job("deepspeed train.py", PLAIN + "engine.load_checkpoint(args.save_dir)")
    refusal = here.line(job, here.saved("out/global_step20"), here.saved("out/global_step30", "torn", 30))
    assert refusal.startswith("its file `latest` names ./out/global_step30, which is not whole")


def test_torch_load_counts_only_with_the_optimizer_and_a_flag_that_says_resume(here):
    script = 'parser.add_argument("--{0}")\nstate = torch.load(args.{0})\n{1}.load_state_dict(state)'
    assert knows_how(here.job("python train.py", script.format("resume", "optimizer")))
    assert not knows_how(here.job("python train.py", script.format("resume", "model")))
    assert not knows_how(here.job("python train.py", script.format("checkpoint", "optimizer")))


def test_a_parameter_of_a_function_that_fire_calls_is_a_flag(here):
    script = "import transformers\ndef main(resume=None):\n{}    trainer.train(resume)\nfire.Fire(main)"
    assert here.line(here.job("python train.py", script.format(""))) == "python train.py --resume ./out/checkpoint-20"
    drops = "    if not os.path.exists(resume + '/weights.bin'):\n        resume = False\n"
    assert here.resumed(here.job("python train.py", script.format(drops))).assurance == "possible"


def wrapped(here, text, body=PASSES, typed=("bash", "run.sh")):
    here.write("run.sh", text)
    return here.job(TRAINER, HEAD + body, typed=typed, wrapper="run.sh")


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_wrapper_that_hands_on_its_arguments_gets_the_flag_once(here, end):
    text = f'deepspeed train.py \\{end}  --output_dir out "$@" 2>&1 | tee log{end}'
    expected = "bash run.sh --resume_from_checkpoint ./out/checkpoint-20"
    assert here.line(wrapped(here, text)) == expected
    assert here.line(wrapped(here, text, typed=("bash", "run.sh", "--resume_from_checkpoint", "old"))) == expected


@pytest.mark.parametrize("text", [TRAINER, f'name=${{1:-x}}\n{TRAINER} "$@"', f'{TRAINER} | tee "$@"'])
def test_another_wrapper_is_told_the_words_to_add_and_they_work(here, text):
    words = here.line(wrapped(here, text)).split("`")[1]
    assert words == '${DSTUI_CHECKPOINT:+--resume_from_checkpoint "$DSTUI_CHECKPOINT"}'
    found = here.resumed(wrapped(here, f"printf '%s\\n' {words}"), here.saved("my out/checkpoint-20"))
    assert found.fix.rerun.argv == ("bash", "run.sh")
    pasted = subprocess.run(found.fix.command, shell=True, cwd=here.path, capture_output=True, text=True, check=True)
    assert pasted.stdout.splitlines() == ["--resume_from_checkpoint", found.checkpoint.path]


def test_a_wrapper_runs_again_if_its_job_goes_on_by_itself(here):
    assert here.line(wrapped(here, TRAINER, SEARCHES)) == "bash run.sh"
    assert knows_how(wrapped(here, TRAINER, SEARCHES))
    assert not knows_how(wrapped(here, TRAINER))


@pytest.mark.parametrize(
    ("before", "is_refused"),
    [
        ("rm -rf out", True),
        ('OUT=out\nrm -rf "$OUT"/*', True),
        ("rm -rf ${OUTPUT_DIR}", True),
        ("rm -rf out/logs $TMP/cache\n# rm -rf out", False),
        ('if [ -z "$DSTUI_CHECKPOINT" ]; then\n  rm -rf out\nfi', False),
    ],
)
def test_a_wrapper_that_clears_the_folder_is_refused(here, before, is_refused):
    assert ("would delete checkpoint-20" in here.line(wrapped(here, f'{before}\n{TRAINER} "$@"'))) == is_refused


def test_the_text_of_sh_c_is_edited_in_place(here):
    job = here.job(TRAINER, HEAD + PASSES, typed=("sh", "-c", f"{TRAINER} | tee log"), wrapper="`sh -c`")
    assert here.line(job, fix=smaller_batch(job)) == f"sh -c '{HALVED} | tee log'"
    assert "would delete" in here.line(replace(job, typed=("sh", "-c", f"rm -r out && {TRAINER}")))


def advised(here, job, cause, fixes, *own):
    return with_resuming(fixes, "failed", cause, job, saved_by(job, Checkpoints(own or (here.saved(),))))


@pytest.mark.parametrize(
    ("cause", "titles"),
    [
        ("terminated", ["Resume from checkpoint-20", "Look"]),
        ("user_exception", ["Look", "Resume from checkpoint-20"]),
        ("loss_diverged", ["Start it again", "Look"]),
        ("checkpoint_error", ["Start it again", "Look"]),
    ],
)
def test_the_diagnosis_puts_the_resume_first_only_where_it_is_the_cure(here, cause, titles):
    fixes = advised(here, here.job(TRAINER, HEAD + PASSES), cause, [Fix("Start it again", ""), Fix("Look", "")])
    assert [fix.title for fix in fixes] == titles
    assert not any(fix.unattended for fix in fixes)


def test_another_fix_goes_on_from_the_checkpoint_too_and_can_be_joined_again(here):
    job = here.job(TRAINER, HEAD + PASSES)
    batch = advised(here, job, "gpu_oom", [smaller_batch(job)])[0]
    assert (batch.title, batch.command.replace(str(here.path), ".")) == (smaller_batch(job).title, HALVED)
    assert here.line(job, fix=batch) == HALVED


def test_the_diagnosis_gives_the_line_to_write_or_the_wrappers_command(here):
    assert f"+ {PASSES}" in advised(here, here.job(TRAINER, HEAD + "runner.train()"), "terminated", [])[0].diff
    job = wrapped(here, TRAINER)
    batch, resume = advised(here, job, "gpu_oom", [smaller_batch(job)])
    assert (batch.command.replace(str(here.path), "."), resume.rerun.leaves_out) == (HALVED, "run.sh")
    assert "has to be made in run.sh" in here.line(job, fix=batch)


def test_a_checkpoint_that_failed_to_load_gives_way_to_the_one_before(here):
    job = here.job(f"{TRAINER} --resume_from_checkpoint True", HEAD + PASSES)
    own = here.saved(), here.saved("out/checkpoint-30", step=30)
    fixes = advised(here, job, "checkpoint_error", [Fix("Resume from the checkpoint before it", "")], *own)
    assert [fix.rerun.argv[-1] for fix in fixes] == [own[0].path]


def test_the_fixes_of_a_log_alone_go_on_too_but_are_not_rerun(here):
    job = replace(here.job(TRAINER, HEAD + PASSES), typed=None)
    batch, resume = advised(here, job, "gpu_oom", [smaller_batch(job)])
    assert (batch.command.replace(str(here.path), "."), batch.rerun, resume.rerun) == (HALVED, None, None)


def test_an_output_folder_may_be_a_link(here):
    whole = here.saved("scratch/checkpoint-20")
    (here.path / "out").symlink_to("scratch")
    assert here.line(here.job(TRAINER, HEAD + SEARCHES), whole) == TRAINER
    assert "would delete" in here.line(wrapped(here, f'rm -r out/*\n{TRAINER} "$@"'), whole)
