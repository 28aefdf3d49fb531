"""Stand-ins for NCCL's RAS port, after its src/ras/client_support.cc, and for the pipe of torch's ProcessGroupNCCL."""

import json
import os
import socket
import threading
import time
from collections import Counter
from contextlib import suppress

OPERATIONS = ("Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce")


def rank(place, pid, host="127.0.0.1", missing=False, **counts):
    return {"rank": place, "host": host, "pid": pid, "missing": missing, "counts": counts}


def as_json(communicators):
    def listed(one):
        head = {"rank": one["rank"], "host": one["host"], "pid": one["pid"], "cuda_dev": 0, "nvml_dev": 0}
        if one["missing"]:
            return head | {"status": {"unresponsive": True, "considered_dead": False}}
        counts = {name: one["counts"].get(name, 0) for name in OPERATIONS}
        return head | {"status": {"init_state": 0, "async_error": 0}, "collective_counts": counts}

    records = [
        {
            "hash": hex(0xABC0 + number),
            "secondary_hash": "0x1:0x2",
            "size": len(ranks),
            "ranks": [listed(one) for one in ranks if not one["missing"]],
            "missing_ranks": [listed(one) for one in ranks if one["missing"]],
        }
        for number, ranks in enumerate(communicators)
    ]
    return json.dumps({"nccl_version": "2.30.7", "communicators": records, "ras": {"timeouts_count": 0}}, indent=2)


def as_text(communicators):
    table = errors = warnings = ""
    for number, ranks in enumerate(communicators):
        size, heading = len(ranks), f"#{number}-0 ({0xABC0 + number:016x})"
        table += f"{number:5d} {1:8d} {1:8d} {size:8d} {size:8d} {size:8d}  RUNNING MISMATCH\n"
        if missing := [one for one in ranks if one["missing"]]:
            errors += f"{heading} INCOMPLETE\n  Missing communicator data from {len(missing)} rank\n"
            errors += "".join(f"  Rank {one['rank']} -- {_process(one)}\n" for one in missing) + "\n"
        present = [one for one in ranks if not one["missing"]]
        if uneven := "".join(_uneven(name, present, size) for name in OPERATIONS):
            warnings += f"{heading} MISMATCH\n{uneven}"
    return (
        "NCCL version 2.26.2 compiled with CUDA 12.4\nCUDA runtime version 12040, driver version 12040\n\n"
        "Job summary\n===========\n\nCommunicators... (0.001s)\n=============\n\n"
        "Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors\n"
        "    #  in group  per comm  per node  per comm  in group\n"
        f"{table}\nErrors\n======\n\n{errors}Warnings\n========\n\n{warnings}"
    )


def _process(one):
    return f"GPU 0 managed by process {one['pid']} on node {one['host']}"


def _uneven(name, ranks, size):
    tallies = Counter(one["counts"].get(name, 0) for one in ranks)
    if len(tallies) < 2:
        return ""
    text = f"  Communicator ranks have different {name} operation counts\n"
    for count, many in tallies.most_common():
        launched = f"launched up to operation {count}" if count else "not launched any operations"
        members = [one for one in ranks if one["counts"].get(name, 0) == count]
        if many == 1:
            text += f"  Rank {members[0]['rank']} has {launched} -- {_process(members[0])}\n"
            continue
        text += f"  {many} ranks have {launched}\n"
        if many < size / 2:
            text += "".join(f"  Rank {one['rank']} -- {_process(one)}\n" for one in members)
    return text + "\n"


class Ras:
    """`status` gives the communicators anew for each query. `misbehave` takes the connection in place of an answer."""

    def __init__(self, status=list, knows_json=True, misbehave=None, port=0):
        self.status, self.knows_json, self.misbehave = status, knows_json, misbehave
        self.socket = socket.create_server(("127.0.0.1", port))
        self.port = self.socket.getsockname()[1]
        self.clients = 0
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()

    def _serve(self):
        with suppress(OSError):
            while True:
                connection, _ = self.socket.accept()
                self.clients += 1
                with suppress(OSError), connection, connection.makefile() as lines:
                    self._talk(connection, lines)

    def _talk(self, connection, lines):
        form = as_text
        for line in map(str.lower, lines):
            if line.startswith("client protocol "):
                connection.sendall(b"SERVER PROTOCOL 2\n")
            elif line.startswith("timeout "):
                connection.sendall(b"OK\n")
            elif line == "set format json\n" and self.knows_json:
                form = as_json
                connection.sendall(b"OK\n")
            elif line == "verbose status\n":
                return (
                    self.misbehave(connection) if self.misbehave else connection.sendall(form(self.status()).encode())
                )
            else:
                connection.sendall(f"ERROR: Unknown command {line}".encode())
        return None


def dump_when_asked(trace):
    """It makes the pipe as torch does, and so raises where that cannot be made."""
    number = os.environ["RANK"]
    pipe = f"{os.environ['TORCH_NCCL_DEBUG_INFO_PIPE_FILE']}{number}.pipe"
    prefix = os.environ.get("TORCH_FR_DUMP_TEMP_FILE") or os.environ["TORCH_NCCL_DEBUG_INFO_TEMP_FILE"]
    os.mkfifo(pipe)
    descriptor = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)

    def monitor():
        while True:
            time.sleep(0.2)
            with suppress(BlockingIOError):
                if os.read(descriptor, 128):
                    trace.write(prefix + number)

    threading.Thread(target=monitor, daemon=True).start()
