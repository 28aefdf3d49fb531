"""A GPU's recorded faults decide the verdict, in simulated recordings."""

import pytest

from dstui.common.words import GIB
from dstui.control.resuming.restartable import why_it_would_recur
from dstui.records.events import Context, Gpu, GpuProcess, GpuSlice, KernelLine, Sample
from dstui.records.gpu_signs import GpuSigns
from dstui.records.watch import Hung, StoppingHang
from dstui.rundir.event_file import append_event
from dstui.session.session import Session
from dstui.ui.widgets.ranks import _in_words
from dstui.views.take_snapshot import take_snapshot
from tests.support import logs, simulation
from tests.support.simulation import Simulation, simulated_hosts

LAUNCH_FAILURE = "RuntimeError: CUDA error: unspecified launch failure"
TIMEOUT = "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 1800000ms for recv operation"
LOST = {"problem": "lost", "used": None, "total": None, "processes": None}


def opened(lab):
    session = Session.open([lab.run_dir], keep_lines=True)
    session.poll()
    return session


def breaks(job, gpu, reading, seconds=2):
    job.gpu_readings[gpu] = reading
    return job.train(seconds, printing=False)


def raises(job, rank=2, message=LAUNCH_FAILURE):
    job.print(logs.traceback(message, job.first_rank + rank))
    job.end(rank, status=1)


def started(lab, ranks=4, gpus=4):
    return Simulation(lab.run_dir, ranks, gpus).train(20)


@pytest.mark.parametrize(
    ("reading", "confidence", "restarts"),
    [
        (LOST, "certain", True),  # the GPU is looked at again before the start
        ({"xids": (95,)}, "certain", False),
        ({"xids": (31, 109)}, "certain", False),
        ({"xids": (94,), "ecc_errors": 1}, "certain", True),
        ({"xids": (145,)}, "likely", False),
        ({"ecc_errors": 1}, "certain", False),
        ({"problem": "faulty"}, "likely", True),
    ],
)
def test_a_fault_under_the_failing_rank(lab, reading, confidence, restarts):
    raises(breaks(started(lab), 2, reading))
    session = opened(lab)
    found = session.diagnose()
    assert (found.cause, found.ranks, found.confidence) == ("gpu_hardware", (2,), confidence)
    assert found.summary.startswith("GPU 2 ")
    assert any("deepspeed --include localhost:0,1,3 main.py" in (fix.command or "") for fix in found.fixes)
    assert not any(fix.unattended for fix in found.fixes)
    assert (why_it_would_recur(session, None) is None) == restarts


@pytest.mark.parametrize("code", [13, 31, 43, 45, 63, 121, 999])
def test_other_xids_do_not_blame_the_hardware(lab, code):
    raises(breaks(started(lab), 2, {"xids": (code,)}))
    found = opened(lab).diagnose()
    assert found.cause == "cuda_kernel_error"
    assert any("application's" in line.note for line in found.evidence) == (code in (13, 31, 43))


def test_a_fault_on_a_gpu_that_the_job_does_not_use(lab):
    job = breaks(started(lab, 3, 4), 3, LOST | {"xids": (79,)})
    job.events.write(KernelLine(job.time, "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."))
    raises(job)
    assert opened(lab).diagnose().cause == "cuda_kernel_error"


@pytest.mark.parametrize("reading", [{"ecc_errors": 3}, LOST])
def test_a_fault_from_before_the_job(lab, reading):
    raises(breaks(Simulation(lab.run_dir, 4, 4), 2, reading, seconds=5))
    assert opened(lab).diagnose().cause == "cuda_kernel_error"


def test_a_fault_that_the_job_has_survived(lab):
    raises(breaks(started(lab), 2, {"xids": (94,), "ecc_errors": 1}).train(40))
    assert opened(lab).diagnose().cause == "cuda_kernel_error"


@pytest.mark.parametrize(("again", "cause"), [(1000, "cuda_kernel_error"), (2000, "gpu_hardware")])
def test_an_xid_that_was_survived_counts_when_it_comes_again(lab, again, cause):
    job = breaks(started(lab), 2, {"xids": (94,), "xid_times": (1000,)}).train(900, every=5)
    raises(breaks(job, 2, {"xids": (94,), "xid_times": (again,)}))
    found = opened(lab).diagnose()
    assert found.cause == cause
    assert "08:15:" in found.summary


def test_of_an_xid_that_keeps_coming_the_first_and_the_last_are_kept():
    signs = GpuSigns()
    for time in range(10, 5000, 10):
        signs.add(Sample(time, gpus=(Gpu(0, xids=(119,), xid_times=(time,)),)))
    assert (len(signs.all), signs.all[0].time, signs.all[-1].time) == (100, 10, 4990)


def test_an_error_that_has_passed(lab):
    raises(breaks(breaks(started(lab), 2, {"problem": "faulty"}), 2, {}))
    assert opened(lab).diagnose().cause == "cuda_kernel_error"


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("KeyError: 'cuda'", "user_exception"),
        (logs.CUDA_OOM, "gpu_oom"),
        ("RuntimeError: CUDA error: device-side assert triggered", "cuda_kernel_error"),
        ("RuntimeError: my_kernels: cudaError 719 in fused_step", "gpu_hardware"),
    ],
)
def test_only_what_a_gpu_can_cause_is_overruled(lab, message, cause):
    raises(breaks(started(lab), 2, {"xids": (48,)}), message=message)
    assert opened(lab).diagnose().cause == cause


def test_a_stray_context_does_not_move_a_rank_off_its_lost_gpu(lab):
    job = Simulation(lab.run_dir, 4, 4)
    job.gpu_readings[0] = {"processes": (GpuProcess(4000, 40 * GIB), GpuProcess(4002, GIB // 2))}
    raises(breaks(job.train(20), 2, LOST), rank=0)
    assert opened(lab).diagnose().ranks == (2,)


@pytest.mark.parametrize(
    ("text", "reading", "verdict"),
    [
        ("119, pid=4001, name=python, Timeout waiting for RPC from GSP", {}, ("gpu_hardware", (1,))),
        ("79, pid='<unknown>', GPU has fallen off the bus.", {}, ("gpu_hardware", (2,))),
        ("145, RLW_RXPIPE Fatal XC0 i0 Link 03", {"xids": (145,)}, ("gpu_hardware", (3,))),
        ("145, RLW_RXPIPE Nonfatal XC0 i0 Link 03", {"xids": (145,)}, ("cuda_kernel_error", (2,))),
        ("31, pid=4002, name=python, MMU Fault", {}, ("cuda_kernel_error", (2,))),
    ],
)
def test_the_kernels_lines(lab, text, reading, verdict):
    job = breaks(started(lab), 3, reading)
    job.events.write(KernelLine(job.time, f"NVRM: Xid (PCI:0000:3b:00): {text}"))
    raises(job)
    found = opened(lab).diagnose()
    assert (found.cause, found.ranks) == verdict


def test_a_hang(lab):
    job = started(lab)
    since = job.time
    breaks(job, 1, {"xids": (119,)}, seconds=120)
    append_event(job.attempt.watch, Hung(job.time, since, 100, 20))
    append_event(job.attempt.watch, StoppingHang(job.time))
    job.end()
    found = opened(lab).diagnose()
    assert (found.outcome, found.cause, found.ranks) == ("hung", "gpu_hardware", (1,))


def test_a_timeout_long_after_a_fault_on_another_host(lab):
    hosts = [host.train(20, printing=not host.first_rank) for host in simulated_hosts(lab.run_dir, 3, 2)]
    hosts[2].gpu_readings[1] = {"ecc_errors": 2}
    for host in hosts:
        host.train(1800, printing=False, every=5)
    hosts[0].lose_peer(TIMEOUT)
    for host in hosts[1:]:
        host.train(5, printing=False).end()
    found = opened(lab).diagnose()
    assert (found.cause, found.ranks, found.hosts) == ("gpu_hardware", (5,), ("node-2",))
    assert found.summary.startswith("node-2: GPU 1 ")
    assert "deepspeed --exclude node-2:1 main.py" in found.fixes[0].command


@pytest.mark.parametrize(
    ("launcher", "fixed"),
    [
        ("deepspeed --num_gpus 4", "deepspeed --include localhost:0,1,3 train.py"),
        ("deepspeed --include=localhost:0,1,2,3", "deepspeed --include=localhost:0,1,3 train.py"),
        ("torchrun --nproc-per-node=4", "CUDA_VISIBLE_DEVICES=0,1,3 torchrun --nproc-per-node=3 train.py"),
        ("accelerate launch --num_processes 4", "accelerate launch --num_processes 3 --gpu_ids 0,1,3 train.py"),
    ],
)
def test_the_command_without_the_gpu(lab, monkeypatch, launcher, fixed):
    monkeypatch.setattr(simulation, "COMMAND", (*launcher.split(), "train.py"))
    raises(breaks(started(lab), 2, LOST))
    assert opened(lab).diagnose().fixes[0].command.endswith(fixed)


def test_a_job_with_one_gpu_moves_to_an_idle_one(lab):
    job = Simulation(lab.run_dir, 1, 3)
    job.gpu_readings[2] = {"used": 0, "processes": ()}
    raises(breaks(job.train(20), 0, {"xids": (48,)}), rank=0)
    assert opened(lab).diagnose().fixes[0].command.startswith("deepspeed --include localhost:2 main.py")


def test_a_gpu_with_a_query_that_always_fails_can_still_be_lost(lab):
    job = Simulation(lab.run_dir, 4, 4)
    job.gpu_readings[2] = {"problem": "query_failed"}
    raises(breaks(job.train(20), 2, LOST))
    assert opened(lab).diagnose().cause == "gpu_hardware"


def test_a_stray_context_is_not_the_gpu_that_ran_out(lab):
    job = Simulation(lab.run_dir, 4, 4)
    job.gpu_readings[0] = {"processes": (GpuProcess(4000, 70 * GIB), GpuProcess(4002, GIB // 2))}
    raises(job.train(20), message=logs.CUDA_OOM)
    found = opened(lab).diagnose()
    assert found.cause == "gpu_oom" and not any("Rank 0" in line.note for line in found.evidence)


@pytest.mark.parametrize(("pids", "is_blamed"), [([(4002, 77), ()], True), ([(4002,), (77,)], False)])
def test_only_a_process_on_the_same_slice_is_a_neighbour(lab, pids, is_blamed):
    job = Simulation(lab.run_dir, 4, 4)
    slices = tuple(GpuSlice(f"MIG-{number}", pids=users) for number, users in enumerate(pids))
    job.gpu_readings[2] = {"processes": (GpuProcess(4002, 9 * GIB), GpuProcess(77, 30 * GIB)), "slices": slices}
    raises(job.train(20), message=logs.CUDA_OOM)
    assert any("pid 77" in line.note for line in opened(lab).diagnose().evidence) == is_blamed


@pytest.mark.parametrize("is_unified", [True, False])
def test_sigkill_rules_out_gpu_memory_unless_it_is_the_hosts(lab, is_unified):
    reading = {"is_unified": True, "used": None, "total": None} if is_unified else {}
    breaks(started(lab, 1, 1), 0, reading).end(0, status=-9)
    found = opened(lab).diagnose()
    assert ("gpu_oom" in [other.cause for other in found.ruled_out]) != is_unified
    assert ("gpu_oom" in [other.cause for other in found.alternatives]) == is_unified


def without_ranks(lab, monkeypatch, command, **variables):
    """NVML shows none of its pids, as in a container."""
    monkeypatch.setattr(simulation, "COMMAND", tuple(command.split()))
    job = Simulation(lab.run_dir, 0, variables.pop("gpus", 3))
    job.events.write(Context(job.time, variables))
    return job


@pytest.mark.parametrize(
    ("visible", "broken", "cause"),
    [
        ("1", 1, "gpu_hardware"),
        (f"GPU-{1:036}", 1, "gpu_hardware"),
        ("1", 0, "cuda_kernel_error"),
        ("0,1", 1, "cuda_kernel_error"),
    ],
)
def test_a_plain_script_is_on_the_only_gpu_that_it_sees(lab, monkeypatch, visible, broken, cause):
    job = without_ranks(lab, monkeypatch, "python train.py", CUDA_VISIBLE_DEVICES=visible)
    job.gpu_readings[2] = {"used": 0, "processes": ()}
    breaks(job.train(20), broken, {"xids": (48,)}).print(logs.traceback(LAUNCH_FAILURE))
    job.end()
    session = opened(lab)
    found = session.diagnose()
    assert found.cause == cause
    assert found.fixes[0].command.endswith("CUDA_VISIBLE_DEVICES=2 python train.py") == (cause == "gpu_hardware")
    assert session.recording.gpus_in(session.recording.samples[-1]) == ({"0", "1"} if "," in visible else {"1"})


@pytest.mark.parametrize(
    ("client", "cause"),
    [
        ("docker run image", "gpu_hardware"),
        ("docker -H ssh://box run image", "cuda_kernel_error"),
        ("docker --context box run image", "cuda_kernel_error"),
        ("env DOCKER_HOST=ssh://box docker run image", "cuda_kernel_error"),
        ("ssh box", "cuda_kernel_error"),
        ("kubectl exec pod --", "cuda_kernel_error"),
    ],
)
def test_this_machines_gpu_counts_only_behind_a_client_that_runs_the_job_here(lab, monkeypatch, client, cause):
    job = without_ranks(lab, monkeypatch, f"{client} python train.py", gpus=1)
    breaks(job.train(20), 0, LOST).print(logs.traceback(LAUNCH_FAILURE))
    job.end()
    assert opened(lab).diagnose().cause == cause


@pytest.mark.parametrize("stage", [0, 2])
def test_fewer_ranks_cannot_load_the_shards_of_zero(lab, monkeypatch, stage):
    monkeypatch.setattr(simulation, "COMMAND", (*simulation.COMMAND[:-1], str(stage)))
    raises(breaks(started(lab), 2, LOST))
    assert ("ds_to_universal" in opened(lab).diagnose().fixes[0].detail) == bool(stage)


def test_a_process_without_a_rank_on_a_narrow_screen(lab, monkeypatch):
    job = without_ranks(lab, monkeypatch, "python train.py", CUDA_VISIBLE_DEVICES="1")
    job.train(20).end()
    (row,) = take_snapshot(opened(lab)).ranks
    assert "process: " in _in_words(row).plain and "None" not in _in_words(row).plain
