"""A process's CPU use and memory, held against psutil's."""

import subprocess
import sys

import psutil

from dstui.probes import host, procfs

WORKS_THEN_WAITS = """
import sys, time
open("/proc/self/comm", "w").write("a) b (c")
print(flush=True), input()
until = time.process_time() + 0.1
while time.process_time() < until:
    pass
print(flush=True), input()
"""


def test_a_load_has_the_memory_at_once_and_the_cpu_from_the_second_reading_on():
    loads, command = host.Loads(), [sys.executable, "-c", WORKS_THEN_WAITS]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        child.stdout.readline()
        (first,) = loads.read([child.pid])
        child.stdin.write(b"\n")
        child.stdout.readline()
        (second,) = loads.read([child.pid])
        seconds, resident = procfs.usage(child.pid)
        peer = psutil.Process(child.pid)
        assert abs(seconds - sum(peer.cpu_times()[:2])) < 0.03
        assert abs(resident - peer.memory_info().rss) < 1 << 20
        child.stdin.write(b"\n")
    assert first.cpu is None
    assert 0 < second.cpu < 200
    assert loads.read([child.pid]) == ()
