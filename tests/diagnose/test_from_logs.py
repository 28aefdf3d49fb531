"""Verdicts from a log alone."""

from datetime import timedelta

import pytest

from tests.support.logs import (
    CUDA_OOM,
    LOST_PEER,
    NOON,
    diagnosis_of,
    kills,
    start,
    success,
    torchrun_failure,
    traceback,
)

LATER = NOON + timedelta(seconds=30)


@pytest.mark.parametrize(
    ("status", "cause", "confidence"),
    [
        (-7, "shm_exhausted", "likely"),
        (-9, "host_oom", "likely"),
        (-11, "native_crash", "certain"),
        (3, "unknown", "possible"),
    ],
)
def test_a_silent_log_names_a_cause_and_no_rank(status, cause, confidence):
    found = diagnosis_of(start(8) + kills(status, [300] * 8))
    assert (found.cause, found.confidence, found.exit_code) == (cause, confidence, status)
    assert (found.ranks, found.suspects, found.moment) == ((), (), NOON)
    assert "The log cannot tell which rank failed first." in found.notes
    assert any("--local_rank=7" in note for note in found.notes)
    assert found.fixes


@pytest.mark.parametrize(
    ("status", "gaps", "suspects"),
    [(-7, [300, 1, 400, 200], [1]), (-7, [300, 1, 2, 200], []), (-7, [30, 1, 40, 20], []), (1, [300, 1, 400, 200], [])],
)
def test_kill_timing_gives_a_suspect_only_when_it_is_clear(status, gaps, suspects):
    assert [suspect.rank for suspect in diagnosis_of(kills(status, gaps)).suspects] == suspects


def test_a_suspect_on_a_later_node_has_its_global_rank():
    assert diagnosis_of(start(2, nodes=2, node=1) + kills(-9, [300, 1])).suspects[0].rank == 3


def test_a_lone_process_is_rank_0_only_on_a_single_node():
    assert diagnosis_of(kills(-9, [5])).ranks == ()
    assert diagnosis_of(start(1) + kills(-9, [5])).ranks == (0,)


def test_the_one_rank_that_lost_no_peer_is_the_culprit():
    found = diagnosis_of(start(3) + traceback(LOST_PEER, 0) + traceback(LOST_PEER, 2) + kills(-9, [300] * 3))
    assert (found.cause, found.ranks) == ("host_oom", (1,))


def test_an_own_error_beats_an_earlier_victim_and_torchruns_root_cause():
    found = diagnosis_of(
        traceback(LOST_PEER, 1) + traceback("IndexError: x", 0) + torchrun_failure((0, 0, -15), (1, 1, 1))
    )
    assert (found.cause, found.ranks) == ("user_exception", (0,))
    assert "/work/train.py:20" in found.fixes[0].title


def test_a_fatal_signal_in_torchruns_table_beats_its_root_cause():
    found = diagnosis_of(traceback(LOST_PEER, 8) + torchrun_failure((9, 1, -9), (8, 0, 1)))
    assert (found.cause, found.ranks, found.hosts, found.exit_code) == ("host_oom", (9,), ("gpu-7",), -9)


def test_minus_9_never_gets_gpu_advice_even_after_a_survived_cuda_oom():
    found = diagnosis_of(traceback(CUDA_OOM) + kills(-9, script="main.py --zero_stage 0 --lora_dim 8"))
    assert found.cause == "host_oom"
    assert not any(word in str(found.fixes) for word in ("offload", "batch_size", "zero_stage 2", "GPU"))


def test_the_start_of_an_exception_chain_decides():
    chained = traceback(CUDA_OOM, 0) + "[rank0]: During handling of the above exception, another exception occurred:\n"
    assert diagnosis_of(chained + traceback("AttributeError: no engine", 0) + kills(1)).cause == "gpu_oom"


def test_a_wrappers_finished_and_its_later_error_do_not_hide_the_first_failure():
    wrapper = "---=== Finished Step 1 in 0:00:09 ===---\n" + traceback("RuntimeError: no model of step 1")
    found = diagnosis_of(
        {
            "console.log": wrapper,
            "a-reward/training.log": traceback("KeyError: 1", 0) + kills(1, at=LATER),
            "b-actor/training.log": kills(-7),
        }
    )
    assert found.cause == "shm_exhausted"
    assert any('"Finished"' in note for note in found.notes)


@pytest.mark.parametrize(("script", "outcome"), [("train.py --batch_size 1", "succeeded"), ("reward.py", "failed")])
def test_a_later_success_clears_a_failure_only_if_it_is_the_same_work(script, outcome):
    assert diagnosis_of(start(2) + kills(-7) + start(2, LATER) + success(2, script, LATER)).outcome == outcome


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        (traceback("ValueError: caught") + success(1), "succeeded"),
        ("step 1 loss 2\n" + traceback(CUDA_OOM) + "step 9 loss 1\n", "incomplete"),
        ("Exception ignored in: <function f>\n" + traceback("TypeError: x"), "incomplete"),
        ("WARNING: RuntimeError: CUDA out of memory. Retrying with batch 4\n", "incomplete"),
        (start(2) + success(1), "incomplete"),
    ],
)
def test_frightening_lines_in_a_healthy_run_raise_nothing(text, outcome):
    found = diagnosis_of(text)
    assert (found.outcome, found.cause) == (outcome, None)


def test_evidence_quotes_the_line_that_it_names():
    text = "noise\n" * 5 + "x" * 900 + "\r" + traceback(CUDA_OOM, 1) + kills(1)
    quoted = [item for item in diagnosis_of(text).evidence if item.file]
    assert len(quoted) == 2
    assert all(item.text in text.split("\n")[item.line - 1] for item in quoted)


def test_a_fatal_traceback_stands_although_other_ranks_print_more_steps():
    steps = "".join(f"step {n} loss 1.0\n" for n in range(5, 12))
    assert diagnosis_of("step 4 loss 1.0\n" + traceback(CUDA_OOM) + steps + kills(1)).cause == "gpu_oom"


def test_a_retry_may_have_a_log_of_its_own():
    tries = {
        "bs64.log": kills(-9, script="t.py --batch 64"),
        "bs8.log": start(2, LATER) + success(2, "t.py --batch 8", LATER),
    }
    assert diagnosis_of(tries).outcome == "succeeded"
