"""A plain DeepSpeed loop on CPU and gloo, which is slowed as slowing.py says."""

import argparse
import itertools
import time

import deepspeed
import slowing
import torch
import torch.distributed as dist
from slowing import RANK, timed
from torch.utils.data import DataLoader, Dataset


class Rows(Dataset):
    def __init__(self, width):
        self.width = width

    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        return decode_row(self.width)


def decode_row(width):
    if slowing.fault in ("slow data", "slow workers") or (slowing.fault, RANK) == ("slow data on one rank", 1):
        time.sleep(0.05)
    return torch.ones(width)


def endless(width):
    while True:
        time.sleep(0.08)
        yield torch.ones(4, width)


def rescale_targets(batch):
    if slowing.fault == "sleeping rank" and RANK == 1:
        time.sleep(0.08)
    if slowing.fault == "computing rank" and RANK == 1:
        sum(number * number for number in range(1_500_000))
    return batch


def evaluate(engine, batch):
    with torch.no_grad():
        for _ in range(40):
            engine(batch)


def repeated(step, times):
    """Without a GPU the passes cost more than CPUAdam's step. This gives it the weight that it has beside one."""

    def slow_step(*arguments, **named):
        with timed("optimizer"):
            for _ in range(times):
                step(*arguments, **named)

    return slow_step


def main(args):
    model = torch.nn.Sequential(*(torch.nn.Linear(args.width, args.width) for _ in range(4)))
    engine, *_ = deepspeed.initialize(args=args, model=model, model_parameters=model.parameters())
    engine.basic_optimizer.step = repeated(engine.basic_optimizer.step, args.optimizer_passes)
    rows, large = Rows(args.width), torch.zeros(1 << 23)
    sources = {"slow generator": endless(args.width), "": iter(DataLoader(rows, 4))}
    for step in itertools.count(1):
        slowing.agree_on_the_fault()
        if slowing.fault != "slow workers":
            sources.pop("slow workers", None)
        elif "slow workers" not in sources:
            sources["slow workers"] = iter(DataLoader(rows, 4, num_workers=args.num_workers))
        with timed("data"):
            batch = next(sources.get(slowing.fault, sources[""]))
        with timed("rescale"):
            batch = rescale_targets(batch)
        batch = batch.repeat(args.repeat, 1)
        engine.backward(engine(batch).square().mean())
        engine.step()
        if slowing.fault == "saves" and step % args.save_steps == 0:
            with timed("saving"):
                engine.save_checkpoint("out", "last")
        if slowing.fault == "evaluations" and step % args.eval_steps == 0:
            with timed("evaluation"):
                evaluate(engine, batch)
        if slowing.fault == "large collectives":
            with timed("communication"):
                for _ in range(24):
                    dist.all_reduce(large)


parser = deepspeed.add_config_arguments(argparse.ArgumentParser())
parser.add_argument("--local_rank", type=int)
parser.add_argument("--width", type=int, default=256)
parser.add_argument("--repeat", type=int, default=64)
parser.add_argument("--num_workers", type=int, default=1)
parser.add_argument("--save_steps", type=int, default=1)
parser.add_argument("--eval_steps", type=int, default=5)
parser.add_argument("--optimizer_passes", type=int, default=1)
main(parser.parse_args())
