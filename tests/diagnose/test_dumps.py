"""Flight Recorder dumps beside a log."""

import os
import pickle
import random
import time
from datetime import datetime

import pytest

from dstui.cli.diagnose import read_and_diagnose
from dstui.common.errors import InputError
from dstui.files.plain_pickle import PickleError, load_plain
from dstui.session import dump_reading
from dstui.session.session import Session
from tests.support import logs
from tests.support.dumps import Trace, skipped

ABSENT = "rank 1 did not join all_reduce #5, which ranks 0 and 2 called from step, train.py:31"


def timeout(rank=0, number=5):
    return (
        f"[rank{rank}]:[E301 12:10:00.000000000 ProcessGroupNCCL.cpp:616] [Rank {rank}] Watchdog caught collective "
        f"operation timeout: WorkNCCL(SeqNum={number}, OpType=ALLREDUCE, NumelIn=8, NumelOut=8, Timeout(ms)=600000) "
        "ran for 600020 milliseconds before timing out.\n"
    )


def whole_log(ranks=3, body=None):
    now = time.time()
    began, ended = datetime.fromtimestamp(now - 900), datetime.fromtimestamp(now)
    body = (
        body
        or "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 600000ms for recv operation\n"
    )
    return logs.start(ranks, began) + body + logs.kills(1, (300,) * ranks, at=ended)


def write(folder, traces, prefix="trace_", **options):
    folder.mkdir(parents=True, exist_ok=True)
    for rank, trace in enumerate(traces):
        if trace:
            trace.write(folder / f"{prefix}{rank}", **options)


@pytest.fixture
def diagnose(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))

    def run(traces=(), log=None, paths=None, **options):
        write(tmp_path, traces, **options)
        (tmp_path / "train.log").write_text(log or timeout())
        return read_and_diagnose(Session.open(paths or [tmp_path / "train.log"]))

    return run


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
@pytest.mark.parametrize("prefix", ["trace_", "nccl_trace_rank_", "job4711", "out.log.", "r0"])
def test_the_rank_that_skipped_is_named_with_the_line(diagnose, tmp_path, backend, prefix):
    for paths in (None, [tmp_path], [tmp_path / "train.log", tmp_path / f"{prefix}0"]):
        found = diagnose(skipped(backend=backend), paths=paths, prefix=prefix)
        assert (found.cause, found.ranks, len(found.files)) == ("collective_timeout", (1,), 1)
        assert ABSENT in found.summary
        assert found.fixes[0].title == "Look at /work/train.py:31"
        assert "after train.py:20" in found.fixes[0].detail


@pytest.mark.parametrize(
    ("odd", "said"),
    [
        ({"operation": "broadcast"}, "rank 2 called broadcast from step, train.py:40; ranks 0 and 1 called all_reduce"),
        ({"shape": (2, 3)}, "rank 2 called all_reduce with Float[2, 3] from"),
        ({"dtype": "BFloat16"}, "rank 2 called all_reduce with BFloat16[8] from"),
    ],
)
def test_another_call_is_named_and_no_longer_timeout_is_offered(diagnose, odd, said):
    traces = [Trace().call(times=4).call(done=False, **({"line": 40} | odd if rank == 2 else {})) for rank in range(3)]
    found = diagnose(traces)
    assert (found.ranks, found.confidence, found.fixes[0].title) == ((2,), "certain", "Look at /work/train.py:40")
    assert said in found.summary
    assert not any("timeout" in fix.title.lower() for fix in found.fixes)


def test_a_prefix_whose_digit_could_begin_a_rank(diagnose):
    assert diagnose(skipped(late=3, world=16), prefix="run1").ranks == (3,)


def test_of_two_ranks_that_differ_neither_is_blamed(diagnose):
    found = diagnose([Trace(2).call(times=4).call(name, done=False) for name in ("all_reduce", "broadcast")])
    assert (found.ranks, "the ranks differ in collective 5" in found.summary) == ((), True)


@pytest.mark.parametrize(
    ("operation", "shapes"), [("all_to_all", [(1,), (2,), (3,)]), ("all_reduce", [(8,), (2, 4), (8,)])]
)
def test_shapes_that_may_differ_blame_nobody(diagnose, operation, shapes):
    found = diagnose([Trace().call(times=4).call(operation, done=False, shape=shape) for shape in shapes])
    assert (found.ranks, "though none is missing" in found.summary) == ((), True)
    assert "Check the GPUs and the links between them" in [fix.title for fix in found.fixes]


def test_ranks_that_ran_ahead_of_a_collective_that_all_joined_blame_nobody(diagnose):
    found = diagnose([Trace().call(times=4).call(done=False, times=ahead) for ahead in (3, 1, 3)])
    assert (found.ranks, "all_reduce #5" in found.summary, "none is missing" in found.summary) == ((), True, True)


def test_a_rank_that_waits_in_another_group_is_only_a_victim(diagnose):
    traces = [Trace(4, groups={"1": [0, 1]} if rank < 2 else {"2": [2, 3]}).call(times=4) for rank in range(4)]
    traces[0].call(done=False)
    traces[1].call(done=False)
    traces[2].call("all_gather", done=False, group="2")
    found = diagnose(traces)
    assert (found.ranks, "rank 3 did not join" in found.summary) == ((3,), True)


def test_groups_in_another_order_are_a_circle(diagnose):
    traces = [Trace(2, groups={"1": [0, 1]}).call(times=4).call(done=False, group=group) for group in "01"]
    found = diagnose(traces)
    assert (found.ranks, "the ranks wait for each other" in found.summary) == ((), True)


def test_a_call_on_one_rank_alone_makes_that_one_the_suspect(diagnose):
    traces = [Trace(4).call(times=4) for _ in range(4)]
    traces[0].call(done=False)
    found = diagnose(traces)
    assert (found.ranks, found.suspects[0].rank, "Only rank 0" in found.fixes[0].detail) == ((), 0, True)


def test_a_pipeline_is_followed_to_the_rank_that_does_not_send(diagnose):
    traces = [Trace(groups={"1": [0, 1, 2]}).call(times=5) for _ in range(3)]
    traces[2].call("recv 2<-1", done=False, group="1")
    traces[1].call("recv 1<-0", done=False, group="1")
    found = diagnose(traces)
    assert (found.ranks, "rank 0 did not join recv in group 1, which rank 1 called" in found.summary) == ((0,), True)


def test_a_wrapped_ring_is_compared_by_its_numbers(diagnose):
    traces = skipped(groups={"1": [0, 1, 2]})
    assert diagnose(traces, ring=2).ranks == (1,)
    for trace in traces:
        trace.call(group="1", times=3)
        trace.entries.sort(key=lambda entry: not entry["retired"])
    assert diagnose(traces, ring=3).ranks == (1,)  # rank 1 has only its status left of the default group


@pytest.mark.parametrize("place", [2, 3])
def test_a_finished_call_that_gloo_has_not_marked_yet_is_no_wait(diagnose, place):
    traces = skipped(backend="gloo")
    traces[1].entries[place]["retired"] = False
    assert ABSENT in diagnose(traces).summary


def test_a_missing_dump_makes_only_a_suspect(diagnose):
    first, _, last = skipped()
    found = diagnose([first, None, last])
    assert (found.ranks, [one.rank for one in found.suspects]) == ((), [1])
    assert "no dump shows rank 1" in found.summary


def test_a_log_that_names_another_rank_leaves_both_suspects(diagnose):
    barrier = "RuntimeError: [Rank 0]: Ranks 2 failed to pass monitoredBarrier in 5000 ms\n"
    found = diagnose(skipped(), log=barrier)
    assert (found.ranks, {one.rank for one in found.suspects}) == ((), {1, 2})
    assert any("points at rank 1 and the log points at rank 2" in line.note for line in found.evidence)


def test_a_log_that_just_stops_is_a_possible_hang(diagnose, tmp_path):
    found = diagnose(skipped(), log="step 7 loss 0.5\nstep 8 loss 0.4\n")
    assert (found.outcome, found.confidence, found.ranks, ABSENT in found.summary) == ("hung", "possible", (1,), True)
    assert diagnose(skipped(), log=logs.traceback("KeyError: 'x'", rank=2)).ranks == (2,)


def test_dumps_alone_are_diagnosed_if_they_show_a_failure(tmp_path):
    def alone(path):
        return read_and_diagnose(Session([path]))

    write(tmp_path / "uneven", skipped())
    for found in (alone(tmp_path / "uneven"), alone(tmp_path / "uneven/trace_0")):
        assert (found.outcome, found.confidence, found.ranks) == ("hung", "possible", (1,))
        assert ABSENT in found.summary
    write(tmp_path / "even", [Trace().call(times=4) for _ in range(3)])
    with pytest.raises(InputError, match=r"give the job's log.*no rank was behind"):
        alone(tmp_path / "even")


def test_beside_a_job_that_was_killed_they_are_a_note(diagnose):
    killed = f"slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT {datetime.now():%FT%T} DUE TO TIME LIMIT ***\n"
    found = diagnose(skipped(), log=killed)
    assert (found.cause, found.ranks, any(ABSENT in note for note in found.notes)) == ("scheduler_kill", (), True)


def test_dumps_of_another_run_are_not_used(diagnose):
    for traces, log in (
        (skipped(began=time.time() - 7200), whole_log()),
        (skipped(), whole_log(ranks=4)),
        (skipped(), timeout(number=900)),
    ):
        found = diagnose(traces, log=log)
        assert (found.ranks, any("another run's" in note for note in found.notes)) == ((), True)


def test_one_ranks_dump_from_an_earlier_run_does_not_blame_it(diagnose):
    traces = skipped()
    traces[1] = skipped(began=time.time() - 7200)[1]
    assert diagnose(traces).ranks == ()


def test_the_default_place_counts_only_with_this_runs_times_and_size(diagnose, tmp_path):
    for options, log, ranks in (
        ({}, whole_log(), (1,)),
        ({"began": time.time() - 7200}, whole_log(), ()),
        ({"world": 4}, whole_log(), ()),
        ({}, timeout(), ()),
    ):
        write(tmp_path / ".cache/torch", skipped(**options), "comm_lib_trace_rank_")
        assert diagnose(log=log).ranks == ranks


def test_a_path_in_the_log_leads_to_every_ranks_dump(diagnose, tmp_path):
    write(tmp_path / "far", skipped())
    named = f"[rank0]:[I301 12:10:01.0 FlightRecorder.cpp:40] Finished writing Flight Recorder debug info to {tmp_path}"
    assert diagnose(log=f"{timeout()}{named}/far/trace_0\n").ranks == (1,)


START = b"\x80\x02}X\x07\0\0\0entries"


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (pickle.dumps(Trace().call().content(), 2)[:300], "cut short"),
        (b"", "cut short"),
        (START + b"cos\nmkdir\n(Vmade\ntRs.", "names code"),
        (START + b"Nr\xff\xff\xff\xffs.", "no list"),
        (START + b"\x8a\xff" + b"\x01" * 255 + b"s.", "too large"),
        (START + b"X\xff\xff\xff\x7fs.", "cut short"),
        (START + b"]" + b")" + b"\x85" * 100_000 + b"as.", "form"),
        (START + b"Ns)" + b"q\0h\0\x86" * 200 + b"Ns.", "no list"),
        (START + b"]q\0h\0as.", "form"),
    ],
    ids=range(9),
)
def test_a_torn_or_hostile_dump_costs_a_note(diagnose, tmp_path, monkeypatch, data, problem):
    monkeypatch.chdir(tmp_path)
    traces = skipped(world=4)
    (tmp_path / "trace_3").write_bytes(data)
    found = diagnose(traces[:3])
    assert (found.ranks, os.path.exists("made")) == ((1,), False)
    assert any("trace_3 is not used" in note and problem in note for note in found.notes)


def test_a_pipe_and_a_huge_file_cost_a_note(diagnose, tmp_path):
    os.mkfifo(tmp_path / "trace_3")
    with (tmp_path / "trace_4").open("wb") as file:
        file.truncate(dump_reading.LARGEST + 1)
    notes = " ".join(diagnose(skipped(world=5)[:3]).notes)
    assert ("no regular file" in notes, "larger than 32" in notes) == (True, True)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_data_is_read_as_python_reads_it(protocol):
    content = skipped()[0].content() | {"more": [-5, 1 << 40, 1.5, (), (1,), (1, 2, 3), (1, 2, 3, 4), "é" * 300, 700]}
    assert load_plain(pickle.dumps(content, protocol)) == content
    with pytest.raises(PickleError, match="names code"):
        load_plain(pickle.dumps(datetime.now, protocol))


def test_values_of_any_type_never_raise(diagnose, tmp_path):
    chance = random.Random(1)
    junk = [None, -1, 1 << 62, 1.5, "\x1b[2J", "", [], [[None]], {}, {"a": {}}, (), True, [["x"] * 3]]
    for _ in range(30):
        content = skipped()[0].content()
        entry = content["entries"][-1]
        for part in chance.sample([entry, entry, entry["frames"][1], content, content["pg_config"]["0"]], 2):
            part[chance.choice(list(part))] = chance.choice(junk)
        (tmp_path / "trace_0").write_bytes(pickle.dumps(content, 2))
        found = diagnose([None, *skipped()[1:]])
        assert (found.cause, "\x1b" in found.summary) == ("collective_timeout", False)
