"""Three gloo ranks, of which rank 1 skips an all-reduce. Gloo writes no dump by itself, so each rank writes its own."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist


def log_the_loss():
    return dist.all_reduce(torch.ones(4), async_op=True)


def run(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/.store", rank=rank, world_size=3)
    pair = dist.new_group([0, 2])
    for _ in range(3):
        dist.all_reduce(torch.ones(8))
        if rank != 1:
            dist.broadcast(torch.ones(2), 0, group=pair)
    dist.barrier()
    if rank != 1:
        log_the_loss()
    Path(folder, f"trace_{rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace())
    store = dist.FileStore(f"{folder}/.done", 3)
    store.set(str(rank), "")
    store.wait(["0", "1", "2"])
    os._exit(0)


children = []
for rank in range(3):
    if not (child := os.fork()):
        run(rank, sys.argv[1])
    children.append(child)
for child in children:
    os.waitpid(child, 0)
