"""A tiny real DeepSpeed job on CPU and gloo, which hangs in the way that its argument names."""

import argparse
import os
import time
from pathlib import Path

import deepspeed
import torch
import torch.distributed as dist

RANK = int(os.environ["RANK"])


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = torch.nn.ModuleList(torch.nn.Linear(8, 8, bias=False) for _ in range(2))
        self.head = torch.nn.Linear(8, 8, bias=False)

    def forward(self, batch, experts=2):
        for expert in self.experts[:experts]:
            batch = expert(batch)
        return self.head(batch)

    @torch.no_grad()
    def generate(self, batch):
        for _ in range(20):
            batch = self(batch)


def save_weights(model):
    while not Path("go").exists():  # a slow disk
        time.sleep(0.1)
    torch.save(model.state_dict(), "weights.pt")


def prepare_data():
    while not Path("go").exists():
        time.sleep(0.1)


def start(way):
    if way == "first":  # each waits for the other, as over a link that carries nothing
        dist.broadcast(torch.ones(1), src=1 - RANK)
    if way == "slow start" and RANK == 0:
        prepare_data()
    dist.barrier()


def on_rank_0(engine, way):
    if way == "save":
        engine.save_checkpoint("out")
    if way == "generate":
        engine.module.generate(torch.ones(2, 8))
    if way == "slow save":
        save_weights(engine.module)


def train(way, config):
    start(way)
    model = Net()
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)
    for step in range(1, 9):
        loss = engine(torch.ones(2, 8), experts=2 - RANK if way == "modules" and step == 5 else 2).square().mean()
        engine.backward(loss)
        engine.step()
        if RANK == 0:
            print(f"step {step} loss {loss.item():.4f}")
        time.sleep(0.3)
        if step == 4 and RANK == 0:
            on_rank_0(engine, way)
        if way in ("generate", "slow save"):
            dist.barrier()


parser = argparse.ArgumentParser()
parser.add_argument("way")
parser.add_argument("--deepspeed_config")
args = parser.parse_args()
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = args.way == "lock"  # it takes minutes to compile
deepspeed.init_distributed("gloo")
train(args.way, args.deepspeed_config)
