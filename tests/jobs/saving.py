"""A job without torch that saves as the Trainer does.

One rank runs the file at-STEP once, and always-STEP each time. Every rank runs each-STEP.
"""

import argparse
import json
import os
import random
import shutil
import signal  # noqa: F401  for the code in those files
import struct
import time
import zipfile
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--output_dir", default="out")
parser.add_argument("--resume_from_checkpoint")
parser.add_argument("--max_steps", type=int, default=40)
parser.add_argument("--save_steps", type=int, default=10)
parser.add_argument("--keep", type=int, default=100)
parser.add_argument("--seconds", type=float, default=0.02)
parser.add_argument("--quirk", action="append", default=[])
args = parser.parse_args()
is_first_rank = os.environ.get("RANK", "0") == "0"


def load(path):
    if "forgets" in args.quirk:
        return 0
    return json.loads(Path(path, "trainer_state.json").read_text())["global_step"]


def run_order(name):
    if Path(f"each-{name}").exists():
        exec(Path(f"each-{name}").read_text())
    for order in (Path(f"at-{name}"), Path(f"always-{name}")):
        if order.exists() and os.environ.get("RANK", "0") == os.environ.get("FAULT_RANK", "0"):
            code = order.read_text()
            if order.name.startswith("at-"):
                order.unlink()
            exec(code)


def save(step):
    folder = Path(args.output_dir, f"checkpoint-{step}")
    folder.mkdir(parents=True, exist_ok=True)
    header = json.dumps({"w": {"dtype": "U8", "shape": [8], "data_offsets": [0, 8]}}).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + os.urandom(8))
    run_order(f"save-{step}")
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    states = [f"rng_state_{rank}.pth" for rank in range(ranks)] if ranks > 1 else ["rng_state.pth"]
    for name in ("training_args.bin", "optimizer.pt", "scheduler.pt", *states):
        with zipfile.ZipFile(folder / name, "w") as archive:
            archive.writestr("archive/data.pkl", os.urandom(8))
    state = {"global_step": step, "max_steps": args.max_steps, "log_history": []}
    (folder / "trainer_state.json").write_text(json.dumps(state))
    for old in sorted(Path(args.output_dir).glob("checkpoint-*"), key=os.path.getmtime)[: -args.keep]:
        shutil.rmtree(old)


with open("starts", "a") as starts:
    print(os.getpid(), os.environ.get("DSTUI_CHECKPOINT", "-"), file=starts)
first = load(args.resume_from_checkpoint) if args.resume_from_checkpoint else 0
for step in range(first + 1, args.max_steps + 1):
    time.sleep(args.seconds)
    shown = step - first if "counts anew" in args.quirk else step
    loss = 1 + 9 / (1 + step / 4) + (random.random() / 10 if "noisy" in args.quirk else 0)
    if is_first_rank:
        print(f"step {shown}/{args.max_steps} loss {loss:.4f}")
    run_order(step)
    if is_first_rank and step % args.save_steps == 0:
        save(step)
