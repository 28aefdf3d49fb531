"""The switch and the timers of the jobs that are profiled. The file `fault` names what slows them now."""

import os
import time
from contextlib import contextmanager
from pathlib import Path

import torch
import torch.distributed as dist

FAULTS = [
    *("healthy", "slow data", "slow data on one rank", "slow workers", "slow generator"),
    *("sleeping rank", "computing rank", "saves", "evaluations", "large collectives"),
]
RANK = int(os.environ["RANK"])
Path(f"pid-{RANK}").write_text(str(os.getpid()))
timers = open(f"timers-{RANK}", "a", buffering=1)  # noqa: SIM115
fault = "healthy"


def agree_on_the_fault():
    """Saves and evaluations need all ranks, so they switch at the same step."""
    global fault
    number = torch.tensor(FAULTS.index(Path("fault").read_text()))
    dist.broadcast(number, 0)
    if fault != FAULTS[number] or not Path(f"now-{RANK}").exists():
        fault = FAULTS[number]
        Path(f"now-{RANK}").write_text(fault)


@contextmanager
def timed(phase):
    began = time.time()
    yield
    timers.write(f"{phase} {began} {time.time()}\n")
