"""Faults inside the forward pass of any model that has one embedding.

FAULTS="hang@6 kill@14"  Rank $FAULT_RANK (1) commits these in its 6th and 14th training pass. Also segv and raise.
                         A hang ends when the file go-on appears in the job's folder.
FITS=2                   Every rank runs out of memory with a larger micro batch.
FITS_FROM=14             That limit holds from this pass on, and in every later start.
STEP_SECONDS=0.2         Each training pass takes so much longer.
"""

import ctypes
import itertools
import os
import signal
import time
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[1]
OUT_OF_MEMORY = (
    "CUDA out of memory. Tried to allocate 2.00 GiB. GPU {rank} has a total capacity of 23.64 GiB of which 1.12 GiB is "
    "free. Including non-PyTorch memory, this process has 22.51 GiB memory in use. Of the allocated memory 21.87 GiB "
    "is allocated by PyTorch, and 190.42 MiB is reserved by PyTorch but unallocated. If reserved but unallocated "
    "memory is large try setting PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation.  See "
    "documentation for Memory Management  (https://pytorch.org/docs/stable/notes/cuda.html#environment-variables)"
)


def wait_for_vocabulary():
    while not (FOLDER / "go-on").exists():
        time.sleep(0.2)


def commit(fault):
    (FOLDER / f"fault-{fault}").write_text(str(time.time()))
    if fault == "hang":
        wait_for_vocabulary()
    elif fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "segv":
        ctypes.string_at(0)
    else:
        raise ValueError("label 7 is not in the vocabulary")


def before_training_pass(number, micro_batch):
    import torch

    rank = torch.distributed.get_rank()
    if number == 1:
        (FOLDER / f"pid-{rank}").write_text(str(os.getpid()))
    is_limited = number >= int(os.environ.get("FITS_FROM", 1)) or (FOLDER / "fault-memory").exists()
    if is_limited and micro_batch > int(os.environ.get("FITS", micro_batch)):
        (FOLDER / "fault-memory").touch()
        raise torch.OutOfMemoryError(OUT_OF_MEMORY.format(rank=rank))
    time.sleep(float(os.environ.get("STEP_SECONDS", 0)))
    for planned in os.environ.get("FAULTS", "").split():
        fault, at = planned.split("@")
        if (int(at), int(os.environ.get("FAULT_RANK", 1))) == (number, rank):
            commit(fault)


def add_to(embedding):
    embed = embedding.forward
    passes = itertools.count(1)

    def forward(self, tokens):
        if self.training:
            before_training_pass(next(passes), len(tokens))
        return embed(self, tokens)

    embedding.forward = forward
