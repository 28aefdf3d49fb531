"""This runs in the virtual machine. It leaves recordings and readings in /mnt, for the tests to judge."""

import json
import os
import shutil
import subprocess
import sys
import time
import traceback
from pathlib import Path

from dstui.probes import procfs
from dstui.probes.cgroup import cgroup_of

CGROUPS = Path("/sys/fs/cgroup")
DSTUI = [str(Path(sys.executable).with_name("dstui"))]
GROW = """
import glob, os, time
while not any('"Sample"' in open(path).read() for path in glob.glob(os.environ["RUN"] + "/hosts/*/*/events.jsonl")):
    time.sleep(0.5)
kept = []
for step in range(1, 1000):
    print(f"step {step} loss 1.0", flush=True)
    kept.append(b"x" * (4 << 20))
    time.sleep(0.2)
"""
# sysfs remembers the names that it does not have.
FILL_CACHES = """
import os, sys
for number in range(60_000):
    os.access(f"/sys/absent-{number}", os.F_OK)
print(flush=True)
sys.stdin.read()
"""


def cgroup(name, settings):
    folder = CGROUPS / name
    folder.mkdir()
    for file, value in settings.items():
        (folder / file).write_text(value)
    return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(folder / "cgroup.procs")]


def start(name, outside=(), inside=(), **variables):
    run = f"/run/{name}"
    command = [*outside, *DSTUI, "--run-dir", run, "--", *inside, sys.executable, "-S", "-c", GROW]
    with open(f"/mnt/{name}.out", "wb") as output:
        options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, "cwd": "/run"}
        return subprocess.Popen(command, env=os.environ | {"RUN": run} | variables, **options)


def keep(name, viewer):
    status = viewer.wait()
    shutil.copytree(f"/run/{name}", f"/mnt/{name}")
    save(name, {"status": status, "events": procfs.counters(f"{CGROUPS}/{name}/memory.events")})


def save(name, value):
    Path(f"/mnt/{name}.json").write_text(json.dumps(value))


def one_process():
    keep("one", start("one", inside=cgroup("one", {"memory.max": "100M"})))


def whole_container():
    inside = cgroup("whole", {"memory.max": "320M", "memory.oom.group": "1"})
    pod = [*inside, "unshare", "--cgroup", "--pid", "--fork", "--mount-proc"]
    own_view = ["sh", "-c", 'umount /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && exec "$@"', "sh"]
    keep("whole", start("whole", outside=[*pod, *own_view], KUBERNETES_SERVICE_HOST="unused"))


def throttled():
    viewer = start("high", inside=cgroup("high", {"memory.high": "40M", "memory.max": "200M"}))
    while viewer.poll() is None:
        if any("memory_high" in path.read_text() for path in Path("/run/high").glob("hosts/*/*/watch.jsonl")):
            break
        time.sleep(1)
    (CGROUPS / "high" / "cgroup.kill").write_text("1")
    keep("high", viewer)


def caches_and_quota():
    inside = cgroup("slab", {"memory.max": "100M", "cpu.max": "50000 100000"})
    command = [*inside, sys.executable, "-S", "-c", FILL_CACHES]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        group, quota = cgroup_of(child.pid), cgroup_of(child.pid, controller="cpu").quota()
        before = {"used": group.used(group.folder), "stat": procfs.counters(f"{group.folder}/memory.stat")}
        # What dstui calls used is what the kernel cannot give back.
        Path(group.folder, "memory.high").write_text("1M")
        left = int(Path(group.folder, "memory.current").read_text())
        save("slab", before | {"left": left, "cores": quota.cores, "periods": quota.periods()})
        child.kill()


if __name__ == "__main__":
    (CGROUPS / "cgroup.subtree_control").write_text("+memory +cpu")
    for case in (caches_and_quota, throttled, one_process, whole_container):
        print(case.__name__, time.monotonic(), flush=True)
        try:
            case()
        except Exception:  # a boot is dear, so the other cases still run
            traceback.print_exc()
    print("all cases ran", flush=True)
