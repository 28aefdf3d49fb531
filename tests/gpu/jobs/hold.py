"""It holds memory on the GPU until the test is over, and for three minutes at most."""

import argparse
import time
from pathlib import Path

import device

parser = argparse.ArgumentParser()
parser.add_argument("--take", type=int, help="bytes")
parser.add_argument("--leave", type=int, help="take all but so many bytes")
parser.add_argument("--work", action="store_true", help="keep the GPU busy too")
args = parser.parse_args()

held = device.take(args.take or device.free() - args.leave)
deadline = time.monotonic() + 180
if args.work:
    device.work()  # the first call takes memory of its own
Path("holding").write_text("yes")
while not Path("do-all").exists() and time.monotonic() < deadline:
    if args.work:
        device.work()
    else:
        time.sleep(0.1)
