"""Write the recording of a job that never ran, for sizes and lengths that no test can wait for."""

import math
import os
from dataclasses import replace
from itertools import dropwhile

from dstui.common.words import GIB, MIB
from dstui.probes import procfs
from dstui.recorder.journal import Journal
from dstui.records import events
from dstui.rundir.event_file import EventWriter
from dstui.rundir.run_directory import Attempt, new_attempt
from dstui.rundir.seal import make_seal
from tests.support import logs

BEGAN = 1_740_816_000
COMMAND = ("deepspeed", "main.py", "--model_name_or_path", "opt-1.3b", "--zero_stage", "2")


class Simulation:
    def __init__(self, run, ranks=8, gpus=8, host="node-0", first_rank=0, world=None, began=BEGAN, **started):
        """`started` overrides fields of the first event."""
        if not run.exists():
            new_attempt(run).folder.rmdir()
        self.attempt = Attempt(run / "hosts" / host / str(1 + len(list(run.glob(f"hosts/{host}/*")))))
        self.attempt.folder.mkdir(parents=True)
        self.events, self.time, self.step = EventWriter(self.attempt.events), began, 0
        self.journal = Journal(self.attempt, self.events, began)
        self.first_rank = first_rank
        self.gpu_readings = {}  # by a GPU's index, the fields that differ from the usual
        self.cpu = 35
        self.rates = ()
        self.pids, self.gpus = range(4000, 4000 + ranks), gpus
        self._console = self.attempt.console.open("ab", buffering=0)
        write = self.events.write
        recorder, seal = procfs.identify(os.getpid()), make_seal(self.attempt.folder)
        write(
            replace(events.Started(began, host, procfs.machine(), recorder, 0, "/work", COMMAND, seal=seal), **started)
        )
        write(events.Seen(began, events.ProcessId(3999, 1), "job", 1, COMMAND))
        write(events.LogFound(began, 0, "console.log"))
        write(events.Placed(began, "docker"))
        for number, pid in enumerate(self.pids):
            identity = {"rank": first_rank + number, "local_rank": number, "world_size": world or ranks}
            write(
                events.Seen(
                    began + 1,
                    events.ProcessId(pid, 1),
                    "rank",
                    3999,
                    ("python", *dropwhile(lambda word: not word.endswith(".py"), COMMAND)),
                    device=str(number),
                    **identity,
                )
            )

    def with_rates(self):
        sizes = {"disk": 120 * MIB, "network": 3 * MIB, "infiniband": 11 * GIB, "pcie": 2 * GIB, "nvlink": 410 * GIB}
        self.rates = tuple(events.Rate(name, size, size // 2) for name, size in sizes.items())
        return self

    def print(self, text):
        self._console.write(text.encode())
        self.journal.write(events.LogMark(self.time, 0, self._console.tell()))

    def train(self, seconds, shm=3 * MIB, printing=True, every=1):
        for _ in range(seconds // every):
            self.time, self.step = self.time + every, self.step + 1
            if printing:
                self.print(f"step {self.step}/900 loss {1 + 2 * math.exp(-self.step / 30):.4f} lr 2e-05\n")
            used = [(40 + index + min(self.step, 200) // 20) * GIB for index in range(self.gpus)]
            users = [
                (events.GpuProcess(4000 + index, own - 9 * GIB * (index == 1)), events.GpuProcess(77, 9 * GIB))[
                    : 1 + (index == 1)
                ]
                for index, own in enumerate(used)
            ]
            gpus = tuple(
                events.Gpu(index, "A100", f"GPU-{index:036}", used[index], 80 * GIB, 97, 61, 310, users[index])
                for index in range(self.gpus)
            )
            gpus = tuple(replace(gpu, **{"power_limit": 400} | self.gpu_readings.get(gpu.index, {})) for gpu in gpus)
            loads = tuple(events.Load(pid, (13 if pid == 4005 else 6) * GIB, 100) for pid in self.pids)
            memory, disks = events.Usage(60 * GIB, 256 * GIB, 60 * GIB), (events.Disk("/work", 700 * GIB, 900 * GIB),)
            sample = events.Sample(self.time, events.Usage(shm, 64 * MIB, shm), memory, disks, gpus, loads)
            self.journal.write(replace(sample, cpu=self.cpu, rates=self.rates))
        return self

    def end(self, local_rank=None, status=-7, others=-15):
        """With that rank first, and the others as the launcher ends them."""
        self.time += 0.5
        for pid in sorted(self.pids, key=lambda pid: pid - 4000 != local_rank):
            first = pid - 4000 == local_rank
            self.events.write(events.Exited(self.time + (not first), pid, status if first else others))
        self.time += 2
        self.events.write(events.Exited(self.time, 3999, int(bool(others))))
        self.journal.close()
        self.events.write(events.Ended(self.time))
        self._console.close()
        return self

    def lose_peer(self, message=logs.LOST_PEER):
        self.time += 1
        for number in range(len(self.pids)):
            self.print(logs.traceback(message, self.first_rank + number))
        return self.end(others=1)


def simulated_hosts(run, count, ranks=8, began=BEGAN, **started):
    """Machines of their own, whose clocks NTP holds to 5 ms."""
    return [
        Simulation(
            run,
            ranks,
            ranks,
            f"node-{n}",
            n * ranks,
            count * ranks,
            began,
            machine=f"boot-{n}",
            **{"clock_error": 0.005} | started,
        )
        for n in range(count)
    ]
