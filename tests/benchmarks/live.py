"""What dstui costs while a job runs."""

import os
import random
import re
import statistics
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

from dstui.rundir.event_file import read_watch
from tests.benchmarks.tools import Pane, cpu_seconds, load
from tests.support.harness import DSTUI, JOBS, RANK, ROOT, Lab, small_job, wait_for
from tests.support.launchers import BIN, deepspeed

NVITOP = ROOT / ".venv-nvitop" / "bin" / "nvitop"
TEN_A_SECOND = """
for step in range(1, 2000):
    print(f"{{'loss': {2 - step / 999:.4f}, 'grad_norm': {step % 7 / 3}, 'learning_rate': 1e-05, 'step': {step}}}")
    time.sleep(0.1)
    assert not Path('do-all').exists() or sys.exit(0)
"""
HALF_A_MEGABYTE_A_SECOND = """
import random
began, step = time.monotonic(), 0
while not Path('do-all').exists():
    while sys.stdout.tell() < 500_000 * (time.monotonic() - began):
        step += 1
        loss, norm = 1 + 999 / (999 + step) + random.random() / 9, random.random()
        print(f"{{'loss': {loss:.4f}, 'grad_norm': {norm}, 'learning_rate': 1e-05, 'step': {step}}}")
    time.sleep(0.02)
"""
FLOOD = """
import sys, time
began, behind = time.monotonic(), 0
for tick in range(2000):
    loss = f"{3 - tick / 1000:.2f}"  # one that stands still is a dead run
    lines = (
        f"step {tick * 1000 + n} loss {loss}{n % 97:02} lr 1e-05 on a line of the usual length\\n" for n in range(1000)
    )
    sys.stdout.write("".join(lines))
    behind = max(behind, time.monotonic() - began - (tick + 1) / 100)
    time.sleep(max(0, began + (tick + 1) / 100 - time.monotonic()))
open("took", "w").write(f"{time.monotonic() - began:.2f} s, at most {behind * 1000:.0f} ms behind")
"""


def new_lab(arguments, name):
    (folder := arguments.folder / name).mkdir()
    source = ROOT / "tests" / "support" / "nvml_stand_in.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    (folder / "gpus").write_text("40000 81920 97 61 310 1\n" * 8)
    os.environ |= {"LD_LIBRARY_PATH": str(folder), "NVML_STAND_IN": str(folder / "gpus")}
    return Lab(folder)


def gpu_readings(pids, chance):
    """The readings of 8 GPUs in a training: memory moves now and then, and the rest all the time."""
    lines = []
    for index in range(8):
        used = 61_000 + 150 * index + chance.choice([0] * 9 + [512])
        busy, celsius, watts = chance.randint(88, 100), 60 + index + chance.randint(0, 1), chance.randint(290, 390)
        pid = pids[index % len(pids)]
        lines.append(f"{used} 81920 {busy} {celsius} {watts} {pid} limit:400 pcie:900000 nvlink:40000000\n")
    return "".join(lines)


@contextmanager
def nvitop_on_busy_gpus(lab, pids):
    """It yields nvitop's pane. A thread changes the GPUs' readings twice a second, and reads what nvitop draws."""
    nvitop, is_over, chance = Pane([NVITOP], lab.folder), threading.Event(), random.Random(0)

    def keep_going():
        while not is_over.is_set():
            lab.write("gpus", gpu_readings(pids, chance))
            nvitop.read(0.5)

    thread = threading.Thread(target=keep_going)
    thread.start()
    try:
        yield nvitop
    finally:
        is_over.set()
        thread.join()
        nvitop.close()


def beside(nvitop, processes, seconds, pane=None):
    """What these processes cost over that time, against nvitop in the same seconds."""
    pids = [nvitop.pid, *processes.values()]
    before, written = list(map(cpu_seconds, pids)), pane and pane.bytes
    _, rss, pss = load(pids[1:], pane.read if pane else time.sleep, seconds)
    peer, *shares = (100 * (cpu_seconds(pid) - then) / seconds for pid, then in zip(pids, before, strict=True))
    parts = ", ".join(f"{name} {share:.2f}" for name, share in zip(processes, shares, strict=True))
    size = f"{(pane.bytes - written) / seconds / 1000:.1f} kB/s" if pane else f"{rss:.0f} MB RSS, {pss:.0f} MB PSS"
    return f"{sum(shares) / peer:.2f} x nvitop's {peer:.2f}%: {sum(shares):.2f}% of a core ({parts}); {size}"


def watch(lab, ranks, output):
    """It measures a job with the viewer from its 5th second on, and then without."""
    pane = Pane([DSTUI, "--run-dir", "run", "--", *(small_job(ranks) if ranks > 1 else RANK)], lab.folder)
    try:
        lab.order(0, output)
        with nvitop_on_busy_gpus(lab, [lab.pid(rank) for rank in range(ranks)]) as nvitop:
            pane.read(5)
            started, watching = lab.recording().started, wait_for(lambda: read_watch(lab.attempt().watch).watching)
            helpers = {"recorder": started.recorder.pid, "GPUs": started.helpers[0], "watcher": watching.watcher.pid}
            yield "with the viewer, first minute", beside(nvitop, {"viewer": pane.pid} | helpers, 55, pane)
            yield "with the viewer, later", beside(nvitop, {"viewer": pane.pid} | helpers, 25, pane)
            pane.close()
            yield "unattended", beside(nvitop, helpers, 25)
    finally:
        lab.close()


def single(arguments):
    yield from watch(new_lab(arguments, "single"), 1, TEN_A_SECOND)


def loud(arguments):
    yield from watch(new_lab(arguments, "loud"), 8, HALF_A_MEGABYTE_A_SECOND)


def steady(arguments):
    lab = new_lab(arguments, "steady")
    yield from watch(lab, 8, TEN_A_SECOND)
    pane = Pane([DSTUI, "run"], lab.folder)
    pane.read(8)
    before = pane.bytes
    yield (
        "the viewer on a finished run",
        f"{load([pane.pid], pane.read, 10)[0]:.2f}% of a core, {pane.bytes - before} bytes written",
    )
    pane.close()


def flood(arguments):
    lab = new_lab(arguments, "flood")
    with (lab.folder / "bare.log").open("w") as output:
        subprocess.run([sys.executable, "-u", "-c", FLOOD], cwd=lab.folder, stdout=output, check=True)
    bare = lab.read("took")
    pane, delays = Pane([DSTUI, "--run-dir", "run", "--", sys.executable, "-c", FLOOD], lab.folder), []
    pane.read(4)
    for _ in range(12):
        pane.press("d")
        delays.append(pane.read(5, "shows no failure"))
        pane.press("d")
        pane.read(1)
    wait_for(lambda: pane.read(0.2) and lab.recording().ended)
    pane.close()
    is_whole = lab.attempt().console.read_bytes() == (lab.folder / "bare.log").read_bytes()
    keys = f"keys in {statistics.median(delays) * 1000:.0f} ms, at most {max(delays) * 1000:.0f} ms"
    yield (
        "100,000 lines a second",
        f"{lab.read('took')} (bare: {bare}); {'nothing' if is_whole else 'SOMETHING'} lost; {keys}",
    )


def steps(arguments):
    lab = new_lab(arguments, "steps")
    lab.env |= {
        "PATH": f"{BIN}:{lab.env['PATH']}",
        "DS_ACCELERATOR": "cpu",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    del lab.env["LD_LIBRARY_PATH"]
    times = {False: [], True: []}
    for watched in (False, True, True, False) * 2:
        command = [*[DSTUI, "--"] * watched, *deepspeed(1, str(JOBS / "train.py"), "--timed_steps", "3000")]
        output = subprocess.run(command, env=lab.env, cwd=lab.folder, capture_output=True, text=True).stdout
        times[watched].append(float(re.search(r"median step (\S+)", output)[1]) * 1000)
    bare, watched = (statistics.median(times[side]) for side in (False, True))
    yield (
        "step of a real DeepSpeed job",
        f"{watched:.3f} ms, bare {bare:.3f} ms, {watched / bare - 1:+.1%}; bare runs differ by "
        f"{max(times[False]) / min(times[False]) - 1:.1%}",
    )


ROWS = {row.__name__: row for row in (steady, single, loud, flood, steps)}
