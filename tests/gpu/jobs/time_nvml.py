"""It times each call that dstui's own reader makes to NVML. It runs in dstui's Python, not in the jobs'."""

import inspect
import json
import time
from collections import defaultdict
from statistics import median

import pynvml

from dstui.probes.gpu.reader import GpuReader
from dstui.probes.gpu.registry import VENDORS

SWEEPS = 20
costs = defaultdict(list)


def timed(name, call):
    def wrapper(*arguments, **options):
        began, cpu = time.perf_counter(), time.process_time()
        try:
            return call(*arguments, **options)
        finally:
            costs[name].append((1000 * (time.perf_counter() - began), 1000 * (time.process_time() - cpu)))

    return wrapper


def summary(calls):
    wall, cpu = zip(*calls, strict=True)
    figures = {"median_ms": median(wall), "most_ms": max(wall), "median_cpu_ms": median(cpu)}
    return {"calls": len(calls)} | {name: round(value, 3) for name, value in figures.items()}


for label, function in inspect.getmembers(pynvml, inspect.isfunction):
    if label.startswith(("nvmlInit", "nvmlDevice", "nvmlEventSet")):
        setattr(pynvml, label, timed(label, function))

reader = GpuReader([VENDORS["nvidia"]])
deadline = time.monotonic() + 60
while not ((sample := reader.read()) and sample.gpus):
    assert time.monotonic() < deadline, sample
    time.sleep(0.25)
for _ in range(SWEEPS):
    time.sleep(0.25)
    timed("all GPUs", reader.read)()
print(json.dumps({name: summary(calls) for name, calls in sorted(costs.items())}))
