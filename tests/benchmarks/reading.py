"""Reading logs and recordings."""

import random
import shutil
import statistics
import sys

from dstui.logs import catalog
from tests.benchmarks.tools import Pane, cost, load
from tests.support import logs
from tests.support.harness import DSTUI
from tests.support.simulation import Simulation

ENDING = logs.traceback(logs.CUDA_OOM, 3) + logs.kills(1, [300] * 8)
BARE_APP = (
    "from textual.app import App\nfrom textual.widgets import Label\nclass A(App):\n def compose(s): yield "
    "Label('ready')\nA().run()"
)


def training_text(first, steps):
    return "".join(
        f"\r 12%|{'█' * 5:40}| {step}/9000000 [1:02:03<9:59:11,  2.{step % 97:02}it/s]"
        + f"\r{{'loss': {1 + random.random():.4f}, 'grad_norm': {random.random()}, 'epoch': 0.1}}\n"
        + logs.launcher_line(f"[Rank 0] step={step}, skipped=0, lr=[1e-05]", place="logging.py:96:log_dist")
        for step in range(first, first + steps)
    )


def large_log(arguments):
    if not arguments.log:
        arguments.log = arguments.folder / "large.log"
        with arguments.log.open("w") as file:
            while file.tell() < 1e9:
                file.write(training_text(file.tell() // 200, 10_000))
            file.write(ENDING)
    return arguments.log


def scan(arguments):
    log, phrases = large_log(arguments), arguments.phrases or arguments.folder / "phrases"
    if not arguments.phrases:
        literals = sorted({literal for one in catalog.bundled().signatures for literal in one.literal})
        phrases.write_text("\n".join(random.Random(1).sample(literals, 293)) + "\n")
    ours = cost([DSTUI, "diagnose", log], 5)
    assert "ran out of memory" in ours.output
    peer = cost(["rg", "-cF", "-f", phrases, log], 5) if shutil.which("rg") else None
    yield (
        "diagnose of 1 GB",
        f"{ours}" + (f"; rg {peer.cpu:.2f} CPU s, ratio {ours.cpu / peer.cpu:.2f}" if peer else ""),
    )
    (arguments.folder / "hyperscan.py").write_text("raise ImportError")
    yield "the same without hyperscan", cost(["env", f"PYTHONPATH={arguments.folder}", DSTUI, "diagnose", log])


def ten(arguments):
    log, larger = large_log(arguments), arguments.folder / "larger.log"
    with larger.open("wb") as file:
        for _ in range(10):
            with log.open("rb") as part:
                shutil.copyfileobj(part, file, 1 << 24)
    one, all_ten = cost([DSTUI, "diagnose", log], 3), cost([DSTUI, "diagnose", larger], 3)
    larger.unlink()
    yield (
        "diagnose of 10 GB",
        f"{all_ten}; {all_ten.cpu / one.cpu:.1f} times the CPU of 1 GB, which took {one.megabytes:.0f} MB",
    )


def small(arguments):
    (log := arguments.folder / "small.log").write_text(logs.start(8) + training_text(0, 50) + ENDING)
    yield (
        "diagnose of a small log",
        f"{cost([DSTUI, 'diagnose', log], 11)}; python -c pass {cost([sys.executable, '-c', ''], 11).wall:.2f} s",
    )


def folder(arguments):
    (ranks := arguments.folder / "ranks").mkdir()
    for rank in range(1024):
        (ranks / f"rank{rank}.log").write_text(
            training_text(0, 200) + logs.traceback(logs.LOST_PEER if rank != 700 else logs.CUDA_OOM, rank)
        )
    found = cost(["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh", DSTUI, "diagnose", ranks], 3)
    assert "rank 700" in found.output
    yield "1,024 rank logs of 50 kB", found


def first_screen(command, text):
    pane = Pane(command)
    seconds = pane.read(15, text)
    pane.close()
    return seconds


def screen(arguments):
    log = large_log(arguments)
    programs = {"dstui": ([DSTUI, log], "ran out of memory"), "bare": ([sys.executable, "-c", BARE_APP], "ready")}
    # toolong draws its frame before any line, and that is what counts for it.
    programs |= {name: ([name, log], text) for name, text in (("tl", "Help"), ("lnav", "loss")) if shutil.which(name)}
    # In turns, so that a machine whose speed drifts treats them alike.
    rounds = [{name: first_screen(*program) for name, program in programs.items()} for _ in range(15)]
    medians = {name: statistics.median(one[name] for one in rounds) for name in programs}
    ours, bare = medians.pop("dstui"), medians.pop("bare")
    peers = "".join(f"; {name} {seconds:.2f} s" for name, seconds in medians.items())
    yield (
        "first screen of 1 GB, with a verdict",
        f"{ours:.2f} s; bare Textual {bare:.2f} s, ratio {ours / bare:.2f}{peers}",
    )


def month(arguments):
    run = arguments.folder / "month"
    # A sample every 20 s stands for one a second: what is kept of old ones does not depend on that.
    job = Simulation(run).with_rates().train(30 * 86_400 - 600, every=20).train(600).end(2)
    size = sum(path.stat().st_size for path in job.attempt.folder.glob("*.jsonl")) / 30e6
    pane = Pane([DSTUI, run])
    opened = pane.read(30, "held at the failure")
    pane.read(3)
    yield (
        "30 days, 8 GPUs",
        f"{size:.2f} MB a day; opens in {opened:.2f} s; viewer {load([pane.pid], pane.read, 1)[1]:.0f} MB",
    )
    pane.close()


ROWS = {row.__name__: row for row in (scan, ten, small, folder, screen, month)}
