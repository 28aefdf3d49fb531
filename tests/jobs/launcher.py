"""A small launcher for the tests that run without torch: launcher.py RANKS COMMAND..."""

import os
import subprocess
import sys
import time

count, command = int(sys.argv[1]), sys.argv[2:]
first, world = int(os.environ.get("NODE_RANK", 0)) * count, int(os.environ.get("NNODES", 1)) * count
ranks = [
    subprocess.Popen(command, env=os.environ | {"RANK": str(first + n), "LOCAL_RANK": str(n), "WORLD_SIZE": str(world)})
    for n in range(count)
]
while None in (statuses := [rank.poll() for rank in ranks]) and not any(statuses):
    time.sleep(0.1)
for rank in ranks:
    rank.terminate()
for rank in ranks:
    rank.wait()
sys.exit(int(any(statuses)))
