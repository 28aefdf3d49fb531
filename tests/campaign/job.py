"""The campaign's job. It starts its own ranks, ends as plan.json says, and writes down what really happened."""

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--per_device_train_batch_size", type=int, default=1)
parser.add_argument("--gradient_accumulation_steps", type=int, default=1)
parser.add_argument("-s", "--seed", type=int)
args = parser.parse_args()
plan = json.loads(Path("plan.json").read_text())
ending = "oom" if args.per_device_train_batch_size > 2 else plan["ending"]


def tell(**facts):
    with open("truth.jsonl", "a") as truth:
        truth.write(json.dumps(facts) + "\n")


def launch():
    tell(began=[args.per_device_train_batch_size, args.gradient_accumulation_steps, args.seed])
    ranks = []
    for rank in range(plan["ranks"]):
        variables = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(plan["ranks"])}
        ranks.append(subprocess.Popen([sys.executable, *sys.argv], env=os.environ | variables))
    while None in (statuses := [rank.poll() for rank in ranks]) and not any(statuses):
        time.sleep(plan["poll"])
    for rank in ranks:
        rank.terminate()
    statuses = [rank.wait() for rank in ranks]
    status = plan["status"] if any(statuses) else 0
    tell(ended=ending, statuses=statuses, status=status)
    sys.exit(status)


def train(rank):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCONT):
        signal.signal(number, lambda number, _: tell(signalled=number))
    is_victim = rank == plan["victim"]
    for step in range(1, 1 + (plan["steps"] if is_victim or ending == "success" else 2000)):
        os.write(1, f"rank {rank} step {step} loss {3 / step:.4f}\n".encode())
        time.sleep(0.05)
    if ending == "oom":
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
    if ending == "exception":
        raise KeyError("labels")
    if ending != "success":
        os.kill(os.getpid(), signal.Signals[ending])


if "LOCAL_RANK" in os.environ:
    train(int(os.environ["RANK"]))
else:
    launch()
