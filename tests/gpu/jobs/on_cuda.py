"""All that the jobs do differently on a GPU. They import it as `device`, and on_cpu.py is its stand-in."""

import os
from contextlib import contextmanager

import torch

NAME = "cuda"
BACKEND = "nccl"


def abilities():
    torch.ones(8, 8, device=NAME).square().sum().item()  # it fails if torch has no kernels for this GPU
    return {"nccl": list(torch.cuda.nccl.version()[:3]), "has_bf16": torch.cuda.get_device_capability()[0] >= 8}


@contextmanager
def memory(allowed):
    if allowed:
        torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    yield


def peak():
    return {"allocated": torch.cuda.max_memory_allocated(), "reserved": torch.cuda.max_memory_reserved()}


def free():
    return torch.cuda.mem_get_info()[0]


def take(size):
    return torch.empty(size, dtype=torch.uint8, device=NAME)


def work():
    matrix = torch.ones(4096, 4096, device=NAME)
    (matrix @ matrix).sum().item()


def join():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
