"""A silent rank without torch. It writes `pid-RANK`, then runs the Python code in `do-RANK` or `do-all`."""

import ctypes
import mmap
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

RANK = os.environ.get("RANK", "0")


def segfault():
    ctypes.string_at(0)


def map_shm(mib, hold=0.0):
    with tempfile.TemporaryFile(dir="/dev/shm") as file:
        file.truncate(mib << 20)
        with mmap.mmap(file.fileno(), 0) as view:
            for _ in range(mib):
                view.write(bytes(1 << 20))
            time.sleep(hold)


def start_worker():
    """As a DataLoader does: the same command line and the same variables."""
    if not (pid := os.fork()):
        time.sleep(250)
        os._exit(0)
    publish(f"worker-{RANK}", pid)


def publish(name, value):
    Path(f".{name}").write_text(str(value))
    os.replace(f".{name}", name)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if "--worker" in sys.argv:
        start_worker()
    publish(f"pid-{RANK}", os.getpid())
    deadline = time.monotonic() + 250
    while time.monotonic() < deadline:
        if (order := Path(f"do-{RANK}")).exists():
            code = order.read_text()
            order.unlink()
            exec(code)
        elif Path("do-all").exists():
            exec(Path("do-all").read_text())
        time.sleep(0.02)
