"""NCCL's RAS port, against a stand-in on a port of the test's own."""

import itertools
import subprocess
import sys
import time

import pytest

from dstui.diagnose.causes.collectives import stated
from dstui.diagnose.incidents.collectives import stuck_by_ras
from dstui.probes import ras
from dstui.watcher import thresholds
from dstui.watcher.ras_inquiry import Job, stuck_communicators
from tests.support.harness import unshared
from tests.support.nccl_stand_in import Ras, rank

both_forms = pytest.mark.parametrize("knows_json", [True, False], ids=["json", "text"])
JOB = Job({100: 0, 101: 1}, frozenset({"127.0.0.1"}), world_size=4)


def member(number, place=None, **state):
    """Ranks 2 and 3 are on another host, where they have the same pids as 0 and 1 here."""
    host = "127.0.0.1" if number < 2 else "192.0.2.7"
    return rank(number if place is None else place, 100 + number % 2, host, **state)


def world(*counts):
    return [member(number, AllReduce=count, missing=count is None) for number, count in enumerate(counts)]


@pytest.fixture
def ask(monkeypatch):
    monkeypatch.setattr(thresholds, "RAS_APART", 0)
    monkeypatch.setattr(thresholds, "RAS_PATIENCE", 2)

    def run(*arguments, is_shared=False, **options):
        server = Ras(*arguments, **options)
        try:
            return stuck_by_ras(stuck_communicators(ras.Port("127.0.0.1", server.port, is_shared), JOB), 4)
        finally:
            server.close()

    return run


@both_forms
@pytest.mark.parametrize(
    ("counts", "ranks", "said"),
    [
        ((9, 8, 9, 9), (1,), "rank 1 did not join AllReduce #9, which ranks 0, 2 and 3 called"),
        ((1, 1, 1, 0), (3,), "rank 3 did not join AllReduce #1"),
        ((9, 9, None, 9), (2,), "rank 2 does not answer NCCL"),
        ((9, 8, 8, 8), (), "which rank 0 called"),
    ],
)
def test_counts_that_stay_apart_and_a_missing_rank_are_named(ask, knows_json, counts, ranks, said):
    stuck = ask(lambda: [world(*counts)], knows_json)
    assert (stuck.culprits, said in stated(stuck)) == (ranks, True)


@both_forms
def test_counts_that_move_or_are_even_name_nobody(ask, knows_json):
    assert ask(lambda: [world(9, 9, 9, 9)], knows_json) is None
    steps = itertools.count(5)
    with pytest.raises(ras.RasError, match="still being launched"):
        ask(lambda: [world(step := next(steps), step - 1, step, step)], knows_json)


def test_a_smaller_communicator_leads_to_the_global_rank(ask):
    pair = [member(2, 0, AllGather=4), member(3, 1, AllGather=3)]
    assert ask(lambda: [world(9, 9, 8, 8), pair]).culprits == (3,)
    unknown = ask(lambda: [[member(0, 0, AllGather=4), member(3, 1, AllGather=3)]])
    assert (unknown.culprits, stated(unknown).startswith("pid 101 on 192.0.2.7 did not join")) == ((), True)


@both_forms
def test_another_jobs_answer_is_passed_over(ask, knows_json):
    other = [rank(number, 900 + number, AllReduce=7 - (number == 2)) for number in range(4)]
    with pytest.raises(ras.RasError, match="no process of this job"):
        ask(lambda: [other], knows_json, is_shared=True)
    answers = itertools.cycle([[other], [world(9, 8, 9, 9)]])
    assert ask(lambda: next(answers), knows_json, is_shared=True).culprits == (1,)


def endless(connection):
    while True:
        connection.sendall(bytes(1 << 20))


def dripping(connection):
    while True:
        connection.sendall(b" ")
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("misbehave", "problem"),
    [
        (lambda connection: connection.sendall(b"\xff<html>"), "not NCCL's"),
        (lambda connection: connection.sendall(b'{"communicators": [{"ranks": [7]}]}'), "not NCCL's"),
        (lambda connection: connection.sendall(b'{"a":' + b"[" * 100_000), "not NCCL's"),
        (lambda connection: connection.sendall(b"NCCL version 2.26.2\n"), "not NCCL's"),
        (lambda connection: connection.recv(1), "no answer in time"),
        (dripping, "no answer in time"),
        (endless, "answer of over"),
    ],
)
def test_nonsense_silence_and_an_endless_answer_end_in_a_clause(ask, monkeypatch, misbehave, problem):
    monkeypatch.setattr(ras, "LARGEST_ANSWER", 1 << 20)
    if "time" in problem:
        monkeypatch.setattr(thresholds, "RAS_PATIENCE", 0.3)
    with pytest.raises(ras.RasError, match=problem):
        ask(misbehave=misbehave)


def test_a_port_counts_only_if_a_rank_holds_it():
    server = Ras()
    command = [sys.executable, "-c", "print(flush=True); input()"]
    for held, expected in (([], None), ([server.socket.fileno()], ras.Port("127.0.0.1", server.port, False))):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(
            command, env={"NCCL_RAS_ADDR": f"localhost:{server.port}"}, pass_fds=held, **pipes
        ) as job:
            job.stdout.readline()
            found = ras.port_of([job.pid])
            job.communicate(b"\n")
        assert found == expected
    server.close()
    assert server.clients == 0


def test_a_port_in_another_network_namespace_is_not_asked():
    code = "import socket; held = socket.create_server(('', 28028)); print(flush=True); input()"
    command = [*unshared("--net"), sys.executable, "-c", code]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        with pytest.raises(ras.RasError, match="another network namespace"):
            ras.port_of([job.pid])
        job.communicate(b"\n")
