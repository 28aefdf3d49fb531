"""A small real ZeRO-2 job, whose rank 1 may die or hang. torch's own optimizer leaves nothing to compile."""

import argparse
import os
import signal
import time
from datetime import timedelta

import deepspeed
import device
import torch
import torch.distributed as dist

RANK = int(os.environ["RANK"])
CONFIG = {
    "train_micro_batch_size_per_gpu": 4,
    "zero_optimization": {"stage": 2, "reduce_bucket_size": 100_000, "allgather_bucket_size": 100_000},
}


def misbehave(fault):
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "hang":
        time.sleep(150)


def mean_of_all(loss):
    """NCCL's call returns at once, and the rank waits in item(). async_op gives gloo's stack that look too."""
    total = loss.detach().clone()
    pending = dist.all_reduce(total, async_op=True)
    pending.wait()
    return total.item() / dist.get_world_size()


parser = argparse.ArgumentParser()
parser.add_argument("--fault", choices=("kill", "hang"))
parser.add_argument("--timeout", type=int, default=120)
args = parser.parse_args()

device.join()
deepspeed.init_distributed(device.BACKEND, timeout=timedelta(seconds=args.timeout))
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64))
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=CONFIG)
for step in range(1, 13):
    loss = engine(torch.randn(4, 64, device=engine.device)).square().mean()
    engine.backward(loss)
    engine.step()
    if step == 10 and RANK == 1:
        misbehave(args.fault)
    mean = mean_of_all(loss)
    if RANK == 0:
        print(f"step {step} loss {mean:.4f}", flush=True)
    time.sleep(0.3)  # so that the recorder sees the ranks at work
dist.destroy_process_group()
