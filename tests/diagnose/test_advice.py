"""A fix is offered only where it can apply, and uses what the log says."""

from dataclasses import replace

import pytest

from dstui.common.clues import Frame
from dstui.diagnose.causes.stall import Stall
from dstui.diagnose.causes.surroundings import Surroundings
from dstui.diagnose.choose.on_host import host_verdict
from dstui.diagnose.evidence import Evidence, HostEvidence
from dstui.diagnose.launches.launch import Launch
from dstui.diagnose.pipeline import diagnose
from dstui.job.config import JobConfig
from dstui.session.job_reading import read_job
from tests.support.logs import bar, kills, parse, start, traceback

SITE = "/env/lib/python3.11/site-packages"
TRAINER = "train.py --do_train --output_dir out --report_to none --logging_steps 1"
IN_THE_TRAINER = [
    ("/work/train.py", "<module>"),
    (f"{SITE}/transformers/trainer.py", "train"),
    (f"{SITE}/transformers/trainer.py", "training_step"),
]
STAGE_3 = "[Rank 0] Creating torch.bfloat16 ZeRO stage 3 optimizer\n"


def fixes_for(text):
    """These are the cause's own, without the known errors."""
    host = HostEvidence((parse(text),))
    job = read_job(host_verdict(host).launch, host, log_folders=(), fix_folder=None)
    return diagnose(Evidence((host,), job=job)).fixes


def told(*fixes):
    return " ".join(f"{fix.title} {fix.detail} {fix.command} {fix.diff}" for fix in fixes)


def watchdog(ranks, sequence, operation="ALLREDUCE", elements=1):
    call = f"SeqNum={sequence}, OpType={operation}, NumelIn={elements}, NumelOut=1, Timeout(ms)=1800000"
    return "".join(
        f"\n[Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL({call})\n" for rank in ranks
    )


def state_dict(*lines):
    return traceback("\n".join(["RuntimeError: Error(s) in loading state_dict for Net:", *lines]))


def shapes(name, saved, built):
    return state_dict(
        f"size mismatch for {name}: copying a param with shape torch.Size({saved}) from checkpoint, "
        f"the shape in current model is torch.Size({built})."
    )


TIMEOUTS = {
    "preprocessing": (
        "Map:  10%|#   | 100/1000 [30:00<4:30:00, 1.00 examples/s]" + watchdog([1], 2) + kills(-6, script=TRAINER),
        "--ddp_timeout 36000",
        "P2P",
    ),
    "finished preprocessing": (
        start(2) + "Map: 100%|####| 10/10 [00:01<00:00, 9.00 examples/s]" + watchdog([0, 1], 1),
        "NCCL_P2P_DISABLE=1",
        "Raise the timeout",
    ),
    "first collective of two nodes": (start(2, nodes=2) + watchdog([0, 1], 1), "NCCL_SOCKET_IFNAME", "batches"),
    "late collective": (watchdog([1], 9127, elements=64), "same number of batches", "P2P"),
    "save": (bar(7, 90) + "\nSaving current state to out\n" + watchdog([1], 900), "save on every rank", "P2P"),
    "silent save": (
        bar(50, 900) + watchdog([1], 900) + kills(-6, script=f"{TRAINER} --save_steps 50"),
        "save is only slow",
        "P2P",
    ),
    "evaluation": (bar(7, 90) + "\nRunning Evaluation\n" + watchdog([1], 900), "Evaluate on every rank", "P2P"),
    "experts": (
        STAGE_3 + "Model config Qwen2MoeConfig {\n" + watchdog([0, 1], 900, "_ALLGATHER_BASE"),
        "set_z3_leaf_modules",
        "Raise the timeout",
    ),
    "images": (STAGE_3 + "Model config LlavaConfig {\n" + watchdog([0], 900), "dummy image", "Raise the timeout"),
    "other sizes": (watchdog([0], 900, elements=8) + watchdog([1], 900), "same collectives", "Raise the timeout"),
    "the Trainer's even shards": (
        bar(7, 90) + watchdog([1], 900) + kills(-6, script=TRAINER),
        "same collectives",
        "number of batches",
    ),
    "end of the data": (bar(99, 100) + watchdog([1], 900), "same number of batches", "Raise the timeout"),
    "lock": ("Using /cache/ops as PyTorch extensions root..." + watchdog([1], 3), "find /cache/ops -name lock", "P2P"),
    "gloo": (
        traceback(
            "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 5000ms for recv operation"
        ),
        "GLOO_SOCKET_IFNAME",
        "NCCL",
    ),
}
CHECKPOINTS = {
    "wrapper": (
        state_dict('Missing key(s) in state_dict: "a.w".', 'Unexpected key(s) in state_dict: "module.a.w".'),
        'Strip "module."',
        "checkpoint before",
    ),
    "shards": (shapes("a.weight", [0], [8, 8]), "zero_to_fp32.py", "ignore_mismatched"),
    "partitioned model": (shapes("a.weight", [8, 8], [0]), "before ZeRO-3 partitions", "ignore_mismatched"),
    "vocabulary": (shapes("lm_head.weight", [33, 8], [32, 8]), "resize_token_embeddings", "checkpoint before"),
    "other shapes": (shapes("a.weight", [4, 8], [8, 8]), "[4, 8] in the checkpoint", "zero_to_fp32"),
    "download": (
        traceback("SafetensorError: HeaderTooLarge", frames=[(f"{SITE}/transformers/m.py", "from_pretrained")]),
        "Download or copy",
        "checkpoint before",
    ),
    "torn": (
        traceback("RuntimeError: PytorchStreamReader failed", frames=[("/work/train.py", "load_checkpoint")]),
        "checkpoint before",
        "Download",
    ),
}
MESSAGES = {
    "pip on a further line": (
        traceback("ImportError: This needs a newer helper.\nPlease run `pip install -U 'helper[fast]>=1.2'`."),
        "python -m pip install -U 'helper[fast]>=1.2'",
        "pip check",
    ),
    "an argument to set": (
        traceback(f"ValueError: {'The sizes differ. ' * 12}To go on, set `allow_odd=True`.", frames=IN_THE_TRAINER),
        "allow_odd=True",
        "Look at",
    ),
    "valid values": (traceback("ValueError: Bad mode x. Must be one of ['up', 'down']"), "['up', 'down']", "pip"),
    "no remedy": (
        traceback("RuntimeError: tile 17 of /data/me/a.bin has no owner. Please report a bug.", frames=IN_THE_TRAINER),
        "issues of transformers for: RuntimeError tile of has no owner",
        "Look at",
    ),
    "a report of what was found": (traceback("ValueError: Expected 3 axes, got 4 instead."), "Look at", "Do what"),
    "choices": (
        "t.py: error: argument --mode: invalid choice: 'lorra' (choose from 'full', 'lora')\n",
        "is lora",
        "help",
    ),
    "nearest flag": (
        "usage: t.py [--warmup_steps N]\nt.py: error: unrecognized arguments: --warmup_step 5\n"
        + kills(2, script="t.py --warmup_step 5"),
        "t.py --warmup_steps 5",
        "stray",
    ),
    "listed keys": (
        traceback(
            "ValueError: Please correct the following DeepSpeed config values that mismatch TrainingArguments values:\n"
            "- ds gradient_clipping=2.0 vs hf max_grad_norm=1.0"
        ),
        '+ gradient_clipping: "auto"',
        "Correct the",
    ),
    "a key on a further line": (
        traceback(
            "ValidationError: 1 validation error for DeepSpeedZeroConfig\nreduce_bucket_size\n"
            "  Input should be a valid integer [type=int_from_float, input_value=1234567.5, input_type=float]"
        ),
        "integer 1234567 for reduce_bucket_size",
        "Correct the",
    ),
    "linker": (
        "/usr/bin/ld: cannot find -laio\n/usr/bin/ld: cannot find -lcurand\n"
        + traceback("RuntimeError: Error building extension 'mine'"),
        "libcurand.so",
        "ds_report",
    ),
    "no compiler line": (traceback("RuntimeError: Error building extension 'mine'"), "nvcc --version", "ds_report"),
    "older library": (
        traceback("ImportError: cannot import name 'x' from 'torch.a'", frames=[(f"{SITE}/peft/b.py", "<module>")]),
        "pip install -U peft",
        "-U torch",
    ),
    "own package": (
        traceback("ModuleNotFoundError: No module named 'kit'", frames=[("/work/kit/run/train.py", "<module>")]),
        "PYTHONPATH=/work",
        "pip install kit",
    ),
    "folder to save in": (
        traceback("RuntimeError: Parent directory /out/a does not exist."),
        "mkdir -p -- /out/a",
        "ls",
    ),
}
SET_UPS = {
    "AMD": (traceback("RuntimeError: No HIP GPUs are available"), "/dev/kfd", "nvidia"),
    "AMD's kernel": (traceback("RuntimeError: HIP error: an illegal memory access"), "AMD_SERIALIZE_KERNEL", "CUDA_"),
    "gloo's link": (traceback("RuntimeError: Gloo connectFullMesh failed"), "GLOO_SOCKET_IFNAME", "NCCL"),
    "no DeepSpeed": (traceback("RuntimeError: CUDA error: invalid device ordinal"), "no more ranks", "deepspeed"),
    "no ops": (kills(-11), "PYTHONFAULTHANDLER", "TORCH_EXTENSIONS_DIR"),
    "hostfile": (traceback("ValueError: Hostfile is empty"), "slots=N", "ssh"),
    "offline already": (traceback("OfflineModeIsEnabled: Offline mode is enabled."), "local copy", "HF_HUB_OFFLINE=1"),
}
CASES = TIMEOUTS | CHECKPOINTS | MESSAGES | SET_UPS


@pytest.mark.parametrize(("log", "first", "never"), CASES.values(), ids=CASES)
def test_the_first_fix_fits_and_none_is_wrong(log, first, never):
    fixes = fixes_for(log)
    assert first in told(fixes[0])
    assert never not in told(*(replace(fix, diff=()) for fix in fixes))


def test_a_command_in_a_message_stays_text():
    [fix, *_] = fixes_for(traceback("ImportError: Please run `pip install helper; rm -r ~`"))
    assert fix.command == "python -m pip install helper"


def test_the_users_own_line_is_named_unless_it_only_starts_the_framework():
    frames = [*IN_THE_TRAINER, ("/work/model.py", "forward"), (f"{SITE}/torch/nn/functional.py", "linear")]
    assert fixes_for(traceback("RuntimeError: odd shapes", frames=frames))[0].title == "Look at /work/model.py:40"


@pytest.mark.parametrize(
    ("late", "waiting", "reason"),
    [
        (["torch/utils/file_baton.py:FileBaton.wait"], [], "lock"),
        (["torch/utils/file_baton.py:wait"], ["torch/utils/cpp_extension.py:_run_ninja_build"], None),
        (["datasets/arrow_dataset.py:map"], [], "slow start"),
        (["deepspeed/runtime/engine.py:save_checkpoint"], [], "saving"),
        (["kit/loop.py:evaluate"], [], "evaluating"),
        (["kit/loop.py:evaluate", "kit/data.py:read"], ["kit/loop.py:evaluate"], None),
    ],
)
def test_the_stacks_of_a_hang_tell_why_the_ranks_wait(late, waiting, reason):
    def frames(places):
        return [Frame(f"{SITE}/{place.split(':')[0]}", 1, place.split(":")[1]) for place in places]

    around = Surroundings(JobConfig(), Launch(), (), frames=frames(late + waiting))
    assert Stall(around, None, None, late_frames=frames(late)).reason == reason


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("Using /cache/ops as PyTorch extensions root...\n", "find /cache/ops -name lock -delete"),
        ("box:7:9 [0] NCCL INFO comm 0x1 rank 0 nranks 2 cudaDev 0 - Init COMPLETE\n", "NCCL_P2P_DISABLE=1"),
        ("Using /cache/ops as PyTorch extensions root...\nBuilding extension module adam...\n", "pgrep"),
        ("NCCL version 2.21.5+cuda12.4\nReading the corpus\n", "pgrep"),
    ],
)
def test_a_log_that_stops_at_the_start_gets_a_guess_only_by_its_last_line(text, command):
    assert command in fixes_for(text)[0].command
