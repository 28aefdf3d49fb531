"""dstui's readings of a working GPU, beside nvidia-smi's."""

import json
import subprocess
import sys
import time

from tests.gpu.machine import GIB
from tests.support.gpu_recordings import gauges_beside
from tests.support.harness import wait_for

SECONDS = 6


def test_gauges(trial, lab):
    viewer = lab.start(trial.python("hold.py", "--take", str(2 * GIB), "--work"))
    trial.wait_until_holding(viewer)
    settled = time.time() + 3  # utilisation and power are means over the last second or so
    readings = []

    def has_enough():
        readings.append(trial.card() | {"time": time.time()})
        return readings[-1]["time"] > settled + SECONDS and len(readings) > 3

    wait_for(has_enough)
    trial.keep_nvidia_smi()
    lab.finish()
    assert viewer.wait(60) == 0, viewer.output.read_text()
    readings = [reading for reading in readings if reading["time"] > settled]
    trial.figures = gauges_beside(lab.recording(), readings)
    trial.expect(gauges=readings, verdict={"outcome": "succeeded"})
    assert readings[-1]["memory.used"] >= 2048


def test_cost_of_nvml(trial, lab):
    trial.wait_until_holding(lab.spawn(trial.python("hold.py", "--take", str(GIB), "--work")))
    done = subprocess.run([sys.executable, "time_nvml.py"], cwd=lab.folder, env=lab.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    trial.figures = costs = json.loads(done.stdout)
    assert costs["nvmlDeviceGetMemoryInfo"]["calls"] >= costs["all GPUs"]["calls"]
    assert costs["all GPUs"]["median_ms"] < 1000, "the recorder reads them every second"
    slow = [name for name, cost in costs.items() if name.startswith("nvmlDevice") and cost["most_ms"] > 2000]
    assert slow == [], "dstui takes a call of 2 s for a driver that does not answer"
