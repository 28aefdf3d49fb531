"""The rehearsal's nvidia-smi. It reads the same file as the stand-in for NVML."""

import os
import sys
from pathlib import Path


def fields_of(index, line):
    used, total, busy, celsius, watts, pid = map(int, line.split()[:6])
    uuid = f"GPU-{index:08d}"
    gpu = {"index": index, "uuid": uuid, "name": "Stand-in GPU", "compute_mode": "Default"}
    gpu |= {"memory.total": total, "memory.used": used, "memory.free": total - used, "utilization.gpu": busy}
    gpu |= {"temperature.gpu": celsius, "power.draw": f"{watts}.00", "enforced.power.limit": "300.00"}
    return gpu | {"gpu_uuid": uuid, "pid": pid, "used_memory": used}


if len(sys.argv) == 1:
    print("This is a rehearsal. There is no GPU.")
    sys.exit()
question, names = sys.argv[1].split("=")
for number, text in enumerate(Path(os.environ["NVML_STAND_IN"]).read_text().splitlines()):
    fields = fields_of(number, text)
    if question == "--query-gpu" or fields["pid"]:
        print(", ".join(str(fields.get(name, "[N/A]")) for name in names.split(",")))
