"""What dstui costs while a job runs."""

import os
import re
import statistics
import subprocess
import sys
import time

from dstui.rundir.event_file import read_watch
from tests.benchmarks.tools import Pane, load
from tests.support.harness import DSTUI, JOBS, ROOT, Lab, small_job, wait_for
from tests.support.launchers import BIN, deepspeed

TEN_A_SECOND = """
for step in range(1, 2000):
    print(f"{{'loss': {2 - step / 999:.4f}, 'grad_norm': {step % 7 / 3}, 'learning_rate': 1e-05, 'step': {step}}}")
    time.sleep(0.1)
    assert not Path('do-all').exists() or sys.exit(0)
"""
FLOOD = """
import sys, time
began, behind = time.monotonic(), 0
for tick in range(2000):
    lines = (f"step {tick * 1000 + n} loss 1.2345 lr 1e-05 on a line of the usual length\\n" for n in range(1000))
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


def steady(arguments):
    lab = new_lab(arguments, "steady")
    pane = Pane([DSTUI, "--run-dir", "run", "--", *small_job(8)], lab.folder)
    lab.order(0, TEN_A_SECOND)
    pane.read(25)
    started = lab.recording().started
    helpers = [started.recorder.pid, *started.helpers, read_watch(lab.attempt().watch).watching.watcher.pid]
    before = pane.bytes
    share = load([pane.pid, *helpers], pane.read, 30)[0]
    yield "all of dstui at 10 lines a second", f"{share:.1f}% of a core, {(pane.bytes - before) / 30e3:.1f} kB/s"
    pane.close()
    parts = ", ".join(
        f"{name} {load([pid], time.sleep, 5)[0]:.2f}%"
        for name, pid in zip(("recorder", "NVML", "watcher"), helpers, strict=True)
    )
    yield (
        "unattended, 8 ranks and 8 GPUs",
        "{:.2f}% of a core, {:.0f} MB RSS, {:.0f} MB PSS".format(*load(helpers, time.sleep, 30)) + f" ({parts})",
    )
    lab.finish()
    lab.wait_for_end()
    pane = Pane([DSTUI, "run"], lab.folder)
    pane.read(8)
    before = pane.bytes
    yield (
        "the viewer on a finished run",
        f"{load([pane.pid], pane.read, 30)[0]:.2f}% of a core, {pane.bytes - before} bytes written",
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


ROWS = {row.__name__: row for row in (steady, flood, steps)}
