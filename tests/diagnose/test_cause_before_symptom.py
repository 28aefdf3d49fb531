"""Messages never seen before, errors that follow from others, and timeouts."""

import pytest

from tests.support.logs import CUDA_OOM, LOST_PEER, diagnosis_of, kills, start, success, torchrun_failure, traceback

SITE = "/env/lib/python3.11/site-packages"
TIME_LIMIT = "slurmstepd: error: *** JOB 77 ON n1 CANCELLED AT 2025-03-01T12:00:09 DUE TO TIME LIMIT ***\n"
CANCELLED = TIME_LIMIT.replace(" DUE TO TIME LIMIT", "")
SIGTERM = "W0301 12:00:09.000000 40 api.py:719] Received 15 death signal, shutting down workers\n"
NCCL = "torch.distributed.DistBackendError: NCCL error in: a.hpp:275, unhandled system error, NCCL version 2.20.5"


def timeout(rank, operation="ALLREDUCE"):
    work = f"WorkNCCL(SeqNum=8, OpType={operation}, Timeout(ms)=600000)"
    return f"[E ProcessGroupNCCL.cpp:563] [Rank {rank}] Watchdog caught collective operation timeout: {work}\n"


@pytest.mark.parametrize(
    ("path", "function", "exception", "cause"),
    [
        ("deepspeed/ops/op_builder/builder.py", "jit_load", "RuntimeError: novel words", "op_build_failed"),
        ("deepspeed/ops/op_builder/builder.py", "load", "FileNotFoundError: 'cc9'", "op_build_failed"),
        ("deepspeed/runtime/config.py", "_initialize_params", "TypeError: novel words", "ds_config_error"),
        ("deepspeed/runtime/engine.py", "_load_zero_checkpoint", "KeyError: 'novel'", "checkpoint_error"),
        ("torch/distributed/rendezvous.py", "_create_c10d_store", "RuntimeError: Broken pipe", "rendezvous_failed"),
        ("transformers/hf_argparser.py", "parse_dict", "ValueError: novel words", "bad_arguments"),
        ("huggingface_hub/file_download.py", "http_get", "ssl.SSLError: novel words", "input_missing"),
        ("somelib/__init__.py", "<module>", "TypeError: novel words", "import_error"),
        (
            "../multiprocessing/synchronize.py",
            "__init__",
            "OSError: [Errno 28] No space left on device",
            "shm_exhausted",
        ),
        ("deepspeed/accelerator/cuda.py", "pin_memory", "RuntimeError: CUDA error: out of memory", "host_oom"),
        ("torch/nn/functional.py", "embedding", "IndexError: novel words", "user_exception"),
    ],
)
def test_frames_place_an_exception(path, function, exception, cause):
    found = diagnosis_of(traceback(exception, 1, [("/work/train.py", "<module>"), (f"{SITE}/{path}", function)]))
    assert (found.cause, found.confidence) == (cause, "likely")
    assert any("/work/train.py:10" in item.note for item in found.evidence)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (traceback(f"{NCCL}\nLast error:\nCuda failure 2 'out of memory'", 0), "gpu_oom"),
        (
            "n1:4:5 [0] a.cc:7 NCCL WARN Error: failed to extend /dev/shm/nccl-a to 9 bytes\n" + traceback(NCCL),
            "shm_exhausted",
        ),
        (
            traceback("DistStoreError: Timed out waiting for clients.", 0) + traceback("ImportError: x", 1),
            "import_error",
        ),
        (SIGTERM + traceback(LOST_PEER, 0) + TIME_LIMIT, "scheduler_kill"),
        (TIME_LIMIT + traceback("ValueError: while shutting down", 0) + torchrun_failure((0, 0, -9)), "scheduler_kill"),
        (traceback(CUDA_OOM, 0) + TIME_LIMIT, "gpu_oom"),
        (timeout(0) + TIME_LIMIT, "collective_timeout"),
        (kills(-11) + CANCELLED, "native_crash"),
        (traceback(LOST_PEER, 0) + SIGTERM, "peer_lost"),
        (SIGTERM + traceback("RuntimeError: can't start new thread", 0), "terminated"),
        (CANCELLED + "slurmstepd: error: Detected 1 oom_kill event in StepId=77.0.\n", "host_oom"),
        (
            timeout(1) + "[rank1]: RuntimeError: CUDA error: uncorrectable ECC error encountered\n" + kills(-6),
            "gpu_hardware",
        ),
    ],
)
def test_the_cause_wins_over_what_follows_from_it(text, cause):
    assert diagnosis_of(text).cause == cause


def test_a_rich_traceback_is_read_and_its_quoted_code_is_not():
    box = [
        "╭──────────── Traceback (most recent call last) ────────────╮",
        "│ /work/train.py:31 in <module>                             │",
        '│   30 │   print("CUDA out of memory. Tried to allocate")   │',
        "│ ❱ 31 │   engine = build()                                 │",
        "╰───────────────────────────────────────────────────────────╯",
        "AssertionError: Check batch related",
        "parameters. 64 != 4 * 2 * 4",
    ]
    found = diagnosis_of("\n".join(box))
    assert (found.cause, found.fixes[1].title[:26]) == ("ds_config_error", "Set train_batch_size to 32")
    assert any("/work/train.py:31" in item.note for item in found.evidence)


def test_identical_tracebacks_fold():
    found = diagnosis_of("".join(traceback("KeyError: 'x'", rank) for rank in range(7)))
    assert found.summary.startswith("Ranks 0-6 raised KeyError")


def test_in_a_timeout_the_missing_rank_is_named_only_in_a_whole_log():
    waiters = timeout(0) + timeout(1) + timeout(3)
    assert diagnosis_of(start(4) + waiters + kills(-6, [300] * 4)).ranks == (2,)
    cut = diagnosis_of(waiters)
    assert (cut.ranks, [suspect.rank for suspect in cut.suspects]) == ((), [2])


def test_in_a_timeout_the_rank_that_is_behind_is_named():
    line = "[PG ID 0 PG GUID 0(default_pg) Rank {}] Timeout at NCCL work: 808, last enqueued NCCL work: {}, last\n"
    assert diagnosis_of("".join(line.format(rank, 807 if rank == 1 else 811) for rank in range(4))).ranks == (1,)


def test_ranks_in_different_collectives_are_not_told_to_wait_longer():
    assert "same collectives" in diagnosis_of(timeout(0) + timeout(1, "BROADCAST")).fixes[0].title


def test_victims_alone_say_where_to_look():
    found = diagnosis_of(start(2, nodes=2) + traceback(LOST_PEER, 0) + traceback(LOST_PEER, 1) + kills(1))
    assert (found.cause, found.ranks) == ("peer_lost", ())
    assert "node1" in found.fixes[0].title


@pytest.mark.parametrize(
    ("error", "command"),
    [
        (
            "t.py: error: unrecognized arguments: --local_rank=1",
            "deepspeed --num_gpus 2 --no_local_rank t.py --lr 1e-4 --x 1",
        ),
        ("t.py: error: unrecognized arguments: --x 1", "deepspeed --num_gpus 2 t.py --lr 1e-4"),
        ("ModuleNotFoundError: No module named 'peft'", "/env/bin/python -m pip install peft"),
        ("ModuleNotFoundError: No module named 'utils'", "/env/bin/python -c 'import utils'"),
        ("ValueError: loss is NaN", "deepspeed --num_gpus 2 t.py --lr 5e-05 --x 1"),
        ("FileNotFoundError: No such file or directory: '/a b/$(x)/f'", "ls -l -- '/a b/$(x)'"),
    ],
)
def test_fixes_are_in_the_jobs_own_values(error, command):
    assert diagnosis_of(f"{error}\n" + kills(1, script="t.py --lr 1e-4 --x 1")).fixes[0].command == command


@pytest.mark.parametrize(
    ("exception", "frame"),
    [
        ("OSError: [Errno 98] Address already in use", ("/env/lib/python3.11/socketserver.py", "server_bind")),
        ("ConnectionResetError: [Errno 104] Connection reset by peer", ("/env/lib/python3.11/http/client.py", "begin")),
        ("_pickle.UnpicklingError: pickle data was truncated", ("/work/data.py", "__getitem__")),
    ],
)
def test_pythons_own_errors_count_only_where_they_come_from(exception, frame):
    found = diagnosis_of(start(2) + traceback(exception, 1, [("/work/train.py", "<module>"), frame]) + kills(1))
    assert (found.cause, found.ranks) == ("user_exception", (1,))


def test_a_restart_that_trains_to_the_end_has_succeeded():
    report = torchrun_failure((1, 1, 1)).splitlines()[0]
    log = f"{traceback('KeyError: 3', 1)}{report}\n{{'loss': 1.5}}\n{{'train_runtime': 8.1}}\n"
    assert diagnosis_of(log).outcome == "succeeded"


def test_lsfs_report_above_the_output_is_the_ending():
    report = "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit.\nThe output (if any) follows:\n"
    steps = "".join(f"step {step} loss 1.{step}\n" for step in range(9))
    assert diagnosis_of(report + start(2) + steps).cause == "host_oom"


def test_another_programs_traceback_and_a_printed_sample_are_no_failure():
    spawned = "".join(success(2).splitlines(keepends=True)[:2])
    sandbox = traceback("NameError: name 'f' is not defined", frames=[("/tmp/answer.py", "<module>")])
    assert diagnosis_of(spawned + sandbox).outcome == "incomplete"
    assert diagnosis_of(f"{spawned}{CUDA_OOM}\nstep 4 loss 1.2\n").outcome == "incomplete"


def test_no_break_spaces_of_a_web_page_change_nothing():
    log = start(2) + traceback(LOST_PEER, 0) + traceback("KeyError: 3", 1) + kills(1)
    found = diagnosis_of(log.replace(" ", "\xa0"))
    assert (found.cause, found.ranks) == ("user_exception", (1,))
