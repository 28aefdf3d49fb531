"""A rank without torch that reports a CUDA out-of-memory error above a micro batch of 2."""

import argparse
import os
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--per_device_train_batch_size", type=int, default=8)
parser.add_argument("--gradient_accumulation_steps", type=int, default=1)
parser.add_argument("--saves")
args = parser.parse_args()
with open("tries", "a") as tries:
    print(args.per_device_train_batch_size, args.gradient_accumulation_steps, os.environ.get("OWN", ""), file=tries)
time.sleep(0.3)  # so that the recorder sees it
while Path("hold").exists():
    time.sleep(0.02)
if args.saves:
    Path(args.saves).mkdir(parents=True)
if args.per_device_train_batch_size > 2:
    raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
