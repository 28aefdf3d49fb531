"""What `dstui profile` costs the machine and the job."""

import statistics
import sys
import time

from tests.benchmarks.tools import cost
from tests.support.harness import DSTUI, JOBS, Lab

RANKS, SECONDS = 8, 20
# A step is a little work and a wait, as for a GPU. Its stack is as deep as one of the Trainer's under DeepSpeed.
STEPS = """
import os, threading, time
rank = os.environ["RANK"]
threading.Thread(target=lambda: time.sleep(999), daemon=True).start()
def step(depth):
    return step(depth - 1) if depth else (sum(range(50_000)), time.sleep(0.02))
open(f"pid-{rank}", "w").write(str(os.getpid()))
with open(f"steps-{rank}", "w", buffering=1) as steps:
    while True:
        step(30)
        print(time.time(), file=steps)
"""


def profile(arguments):
    (folder := arguments.folder / "profile").mkdir()
    lab = Lab(folder)
    lab.write("steps.py", STEPS)
    lab.start([sys.executable, str(JOBS / "launcher.py"), str(RANKS), sys.executable, "steps.py"], ranks=RANKS)

    def milliseconds_a_step(work):
        began = time.time()
        work()
        ended = time.time()
        times = [float(line) for rank in range(RANKS) for line in lab.read(f"steps-{rank}").split("\n")[:-1]]
        return 1000 * RANKS * (ended - began) / sum(began < moment < ended for moment in times)

    bare, sampled, costs = [], [], []
    try:
        for _ in range(3):
            bare.append(milliseconds_a_step(lambda: time.sleep(SECONDS / 2)))
            sampled.append(milliseconds_a_step(lambda: costs.append(cost([DSTUI, "profile", lab.run_dir]))))
    finally:
        lab.close()
    assert all(f"of {RANKS} ranks" in one.output for one in costs), costs[0].output
    share = 100 * statistics.median(one.cpu for one in costs) / SECONDS / RANKS
    yield f"a profile of {RANKS} ranks", f"{share:.2f}% of a core a rank"
    noise = 100 * (max(bare) - min(bare)) / min(bare)
    medians = statistics.median(sampled), statistics.median(bare)
    yield "a step meanwhile", f"{medians[0]:.2f} ms, bare {medians[1]:.2f} ms; bare runs differ by {noise:.1f}%"


ROWS = {"profile": profile}
