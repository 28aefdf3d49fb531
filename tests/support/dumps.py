"""Flight Recorder dumps in the shape that torch writes. tests/e2e/test_collectives.py holds that against real ones."""

import pickle
import time
from pathlib import Path

C10D = "/env/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py"


class Trace:
    """One rank's recorder. `groups` has the ranks of each further group by its name."""

    def __init__(self, world=3, backend="nccl", groups=None, began=None):
        self.world, self.backend, self.groups = world, backend, groups or {}
        self.began = time.time() if began is None else began
        self.entries, self.counts = [], {}

    def call(self, operation="all_reduce", done=True, group="0", shape=(8,), dtype="Float", line=20, times=1):
        is_p2p = operation.startswith(("send", "recv"))
        for _ in range(times):
            self.counts[group, is_p2p] = self.counts.get((group, is_p2p), 0) + 1
            self.entries.append(
                {
                    "frames": [
                        {"name": operation.split()[0], "filename": C10D, "line": 3245},
                        {"name": "step", "filename": "/work/train.py", "line": line},
                        {"name": "<module>", "filename": "/work/train.py", "line": 90},
                    ],
                    "record_id": len(self.entries),
                    "pg_id": ["0", *self.groups].index(group),
                    "process_group": (group, "default_pg" if group == "0" else "undefined"),
                    "thread_name": "python",
                    "thread_id": "1400",
                    "collective_seq_id": self.counts.get((group, False), 0),
                    "p2p_seq_id": self.counts.get((group, True), 0),
                    "op_id": len(self.entries) + 1,
                    "profiling_name": f"{self.backend}:{operation}",
                    "time_created_ns": int(self.began * 1e9) + len(self.entries),
                    "input_sizes": [list(shape)],
                    "input_dtypes": [dtype],
                    "output_sizes": [list(shape)],
                    "output_dtypes": [dtype],
                    "state": "completed" if done and self.backend == "nccl" else "scheduled",
                    "time_discovered_started_ns": None,
                    "time_discovered_completed_ns": None,
                    "retired": done,
                    "timeout_ms": 600000,
                    "is_p2p": is_p2p,
                }
            )
        return self

    def content(self, ring=2000):
        groups = {"0": list(range(self.world)), **self.groups}
        config = {name: {"name": name, "desc": "", "ranks": str(ranks)} for name, ranks in groups.items()}
        if self.backend == "gloo":
            config = {"": {"name": "", "desc": "", "ranks": "[]" if self.groups else str(groups["0"])}}
        status = {
            str(number): {"last_enqueued_collective": self.counts[name, False]}
            for number, name in enumerate(groups)
            if (name, False) in self.counts
        }
        head = {"version": "2.10", "pg_config": config, "comm_lib_version": "", "pg_status": status}
        return head | {"entries": self.entries[-ring:]}

    def write(self, path, ring=2000):
        Path(path).write_bytes(pickle.dumps(self.content(ring), protocol=2))


def skipped(late=1, world=3, **options):
    """All ranks made four all-reduces, and all but one wait in a fifth."""
    traces = [Trace(world, **options).call(times=4) for _ in range(world)]
    return [trace if rank == late else trace.call(done=False, line=31) for rank, trace in enumerate(traces)]
