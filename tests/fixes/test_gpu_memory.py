import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from dstui.fixes.gpu_memory import is_fragmented
from dstui.logs.oom_message import OomMessage, read_oom

GIB = 1 << 30
LLAMA_7B = {"hidden_size": 4096, "num_hidden_layers": 32, "vocab_size": 32000, "intermediate_size": 11008}
TRAINER = "HfArgumentParser((ModelArguments, TrainingArguments))"
IN_OPTIMIZER = [("/env/site-packages/deepspeed/runtime/engine.py", "_configure_zero_optimizer")]
OLD = (
    "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB (GPU 1; 40.00 GiB total capacity; {} GiB already "
    "allocated; 1.00 GiB free; {})"
)


def oom(allocated=76.0, cached=0.2, users="Including non-PyTorch memory, this process has 78.00 GiB memory in use."):
    return (
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of "
        f"79.00 GiB of which 1.00 GiB is free. {users} Of the allocated memory {allocated:.2f} GiB is allocated by "
        f"PyTorch, and {cached:.2f} GiB is reserved by PyTorch but unallocated."
    )


def titles(session):
    return [fix.title for fix in session.diagnose().fixes]


def file_after(flag, fix):
    words = shlex.split(fix.command)
    return yaml.safe_load(Path(words[words.index(flag) + 1]).read_text())


@pytest.mark.parametrize(
    "text",
    [
        OLD.format("30.00", "8.00 GiB cached"),
        OLD.format("30.00", "38.00 GiB reserved in total by PyTorch"),
        oom(30, 8),
        oom(30, 8).replace("capacity", "capacty"),
    ],
)
def test_every_wording_gives_the_same_numbers(text):
    message = read_oom(text)
    assert (message.wanted, message.free, message.allocated, message.cached) == (2 * GIB, GIB, 30 * GIB, 8 * GIB)


def test_the_allocator_is_offered_only_when_the_numbers_show_fragmentation(diagnosed):
    assert not any("allocator" in title for title in titles(diagnosed("t.py", oom())))
    new = diagnosed("t.py", oom(60, 16)).diagnose().fixes[0].command
    assert new.startswith(
        "PYTORCH_ALLOC_CONF=expandable_segments:True PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
    )
    old = diagnosed("t.py", OLD.format("30.00", "38.00 GiB reserved in total by PyTorch")).diagnose().fixes[0].command
    assert old.startswith("PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:512 deepspeed")


def test_another_process_is_named_but_not_the_rank_itself_under_its_host_pid(diagnosed):
    alone = diagnosed("t.py", oom(users="Process 4242 has 78.00 GiB memory in use."))
    assert "4242" not in str(alone.diagnose().fixes)
    shared = diagnosed(
        "t.py", oom(20, users="Process 77 has 56.00 GiB memory in use. Process 4242 has 22.00 GiB memory in use.")
    )
    assert shared.diagnose().fixes[0].command == "ps -o pid,user,etime,args -p 77"
    own_rank = oom(50, users="Process 901 has 26.00 GiB memory in use. Process 900 has 52.00 GiB memory in use.")
    assert titles(diagnosed("t.py", own_rank))[0] == "Keep each rank on its own GPU"


def test_the_trainers_flags_change_and_a_literal_in_the_config_follows(lab, diagnosed):
    lab.write("sft.py", TRAINER)
    original = (
        '{"train_micro_batch_size_per_gpu": 8, "gradient_accumulation_steps": "auto", "train_batch_size": "auto"}'
    )
    lab.write("ds.json", original)
    fix = diagnosed("sft.py --deepspeed ds.json --bf16").diagnose().fixes[0]
    assert (
        "--per_device_train_batch_size 4 --per_device_eval_batch_size 4 --gradient_accumulation_steps 2" in fix.command
    )
    assert file_after("--deepspeed", fix) == json.loads(original) | {"train_micro_batch_size_per_gpu": 4}
    assert "- train_micro_batch_size_per_gpu: 8" in fix.diff
    assert (fix.effect, lab.read("ds.json")) == ("speed", original)


def test_a_config_alone_is_changed_unattended_only_if_the_script_takes_its_batch_from_there(lab, diagnosed):
    lab.write("ds.json", "\ufeff{\n// batches\ntrain_batch_size: 64,\ntrain_micro_batch_size_per_gpu: 8\n}")
    for source, unattended in (("DataLoader(data, 8)", False), ("initialize(training_data=data)", True)):
        lab.write("t.py", source)
        fix = diagnosed("t.py --deepspeed_config ds.json").diagnose().fixes[0]
        assert file_after("--deepspeed_config", fix) == {"train_batch_size": 64, "train_micro_batch_size_per_gpu": 4}
        assert fix.unattended == unattended


def test_a_flag_that_the_script_declares_is_added(lab, diagnosed):
    lab.write("t.py", "p.add_argument('--batch-size', default=6)\np.add_argument('--grad-accum', type=int, default=1)")
    assert diagnosed("t.py").diagnose().fixes[0].command.endswith("t.py --batch-size 3 --grad-accum 2")


def test_llama_factorys_yaml_is_written_anew(lab, diagnosed):
    lab.write("sft.yaml", "finetuning_type: full\nper_device_train_batch_size: 4\nlearning_rate: 1.0e-5\nbf16: true\n")
    session = diagnosed("/src/llamafactory/launcher.py sft.yaml")
    changed = file_after("/src/llamafactory/launcher.py", session.diagnose().fixes[0])
    assert (changed["per_device_train_batch_size"], changed["gradient_accumulation_steps"]) == (2, 2)
    assert changed["learning_rate"] == 1e-5
    assert titles(session)[1] == "Shorten the sequences from 2048 to 1024 tokens"


def test_megatron_keeps_its_global_batch_and_its_pipeline(diagnosed):
    script = (
        "pretrain_gpt.py --num-layers 24 --hidden-size 2048 --micro-batch-size 4 --global-batch-size 64 --deepspeed"
    )
    session = diagnosed(script, gpus=8)
    assert session.diagnose().fixes[0].command.endswith(script.replace("size 4 ", "size 2 "))
    assert round(session.job().model.parameters / 1e8) == 13
    assert not any("stage 2" in title or "to 2" in title for title in titles(session)[1:])


@pytest.mark.parametrize(("gpus", "first"), [(8, "stage from 0 to 1"), (2, "stage from 0 to 3"), (1, "Offload")])
def test_the_lowest_option_that_fits_comes_first(lab, diagnosed, gpus, first):
    lab.write("hf/hub/models--org--big/refs/main", "abc")
    lab.write("hf/hub/models--org--big/snapshots/abc/config.json", json.dumps(LLAMA_7B))
    session = diagnosed("main.py --model_name_or_path org/big --zero_stage 0", oom(), gpus, IN_OPTIMIZER)
    fix = session.diagnose().fixes[0]
    assert first in fix.title
    assert fix.table[0].startswith("Estimates, 6.7B parameters")
    assert not any("batch" in title for title in titles(session))


def test_the_config_and_the_size_are_read_from_the_log(diagnosed):
    printed = json.dumps(
        {"train_micro_batch_size_per_gpu": 2, "zero_optimization": {"stage": 2}, "a": [1, {}]}, indent=4
    )
    printed = printed.replace("\n", "\nanother rank's line\n", 2)
    before = f"[INFO] finished initializing model - num_params = 389, num_elems = 13.02B\n[INFO]   json = {printed}\n"
    session = diagnosed("t.py", oom(), 8, IN_OPTIMIZER, before)
    assert "micro batch 2 x 1 accumulation; fp32; ZeRO-2; 13.0B parameters (from the log)" in " ".join(
        session.diagnose().notes
    )
    assert session.diagnose().fixes[0].diff[1:3] == ("- zero_optimization.stage: 2", "+ zero_optimization.stage: 3")
    assert session.diagnose().fixes[0].command is None


def test_running_out_while_evaluating_lowers_only_that_batch(diagnosed):
    script = "main.py --model_name_or_path m --zero_stage 2"
    session = diagnosed(script, frames=[("/w/main.py", "evaluation")], before="step 40 loss 1.2\n")
    assert session.diagnose().fixes[0].command.endswith(f"{script} --per_device_eval_batch_size 8")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "ds.json: no such file"),
        ('{\n"a": [1,\n}', "ds.json:3: "),
        ('{"a": 1,\n"a": 2}', "ds.json:2: the key a"),
        ("[]", "ds.json:1: "),
    ],
)
def test_a_config_that_cannot_be_used_is_named_and_the_diagnosis_goes_on(lab, diagnosed, text, problem):
    if text:
        lab.write("ds.json", text)
    diagnosis = diagnosed("t.py --deepspeed_config ds.json --batch_size 4").diagnose()
    assert problem in " ".join(diagnosis.notes)
    assert diagnosis.fixes[0].title == "Lower the batch per GPU from 4 to 2"


def test_host_memory_says_what_filled_it_and_never_adds_offload(diagnosed):
    script = "main.py --model_name_or_path opt-13b --zero_stage 2 --offload"
    loading = "Loading checkpoint shards:  33%|###   | 1/3 [00:10<00:20, 10.0s/it]\n"
    diagnosis = diagnosed(script, None, 8, before=loading, status=-9).diagnose()
    assert "each of 8 ranks loads the whole model in fp32, that is an estimated 387.4 GiB" in str(diagnosis.evidence)
    assert [line for fix in diagnosis.fixes for line in fix.diff] == ["- --offload"]


@pytest.mark.parametrize(
    ("config", "flag", "expected"),
    [
        ({"train_batch_size": 32}, "--batch_size 16", (32, 8, 2)),
        (
            {"train_batch_size": 64, "train_micro_batch_size_per_gpu": 8, "gradient_accumulation_steps": 4},
            "--train_batch_size 64",
            (64, 4, 8),
        ),
    ],
)
def test_the_new_config_keeps_the_global_batch(lab, diagnosed, config, flag, expected):
    lab.write("ds.json", json.dumps(config))
    fix = diagnosed(f"t.py --deepspeed_config ds.json {flag}").diagnose().fixes[0]
    assert tuple(file_after("--deepspeed_config", fix).values()) == expected


def test_a_parser_of_the_scripts_own_class_takes_no_trainer_flag(lab, diagnosed):
    lab.write("t.py", "class Own:\n  batch_size: int = field(default=4)\nHfArgumentParser(Own)\nTrainingArguments()")
    lab.write("ds.json", '{"gradient_accumulation_steps": "auto"}')
    fixes = diagnosed("t.py --deepspeed ds.json").diagnose().fixes
    assert (fixes[0].diff, fixes[0].effect, fixes[0].unattended) == (("+ --batch_size 2",), "result", False)


def test_trls_recipe_is_read_and_without_it_no_default_is_assumed(lab, diagnosed):
    lab.write("sft.py", "TrlParser((ScriptArguments, SFTConfig))")
    assert diagnosed("sft.py --config r.yaml").diagnose().fixes[0].command is None
    lab.write("r.yaml", "per_device_train_batch_size: 2\ngradient_accumulation_steps: 8\n")
    changed = file_after("--config", diagnosed("sft.py --config r.yaml").diagnose().fixes[0])
    assert (changed["per_device_train_batch_size"], changed["gradient_accumulation_steps"]) == (1, 16)


def test_no_workers_means_no_prefetching(diagnosed):
    error = "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error."
    fix = diagnosed("t.py --dataloader_num_workers 4 --dataloader_prefetch_factor 2", error).diagnose().fixes[2]
    assert fix.command.endswith("t.py --dataloader_num_workers 0")


def test_the_cards_free_memory_is_no_room_beyond_the_processs_own_limit():
    message = OomMessage(wanted=6 << 30, total=16 << 30, free=8 << 30, allocated=5 << 30, cached=3 << 30)
    assert is_fragmented(message)
    assert not is_fragmented(replace(message, allowed=8 << 30))
