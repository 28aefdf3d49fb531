"""A job of 128 hosts and 1,024 ranks."""

import time

from dstui.common.words import MIB
from tests.benchmarks.tools import Pane, cost, load
from tests.support.harness import DSTUI
from tests.support.simulation import simulated_hosts


def hosts(arguments):
    run, began = arguments.folder / "hosts", time.monotonic()
    everyone = simulated_hosts(run, 128, began=time.time() - 3600, seal=None)
    for host in everyone:
        host.train(3000, every=10).train(600)
    for host in everyone:
        host.train(int(time.monotonic() - began))
    pane = Pane([DSTUI, run])

    def train(seconds):
        """Every host prints a step each second."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for host in everyone:
                host.train(int(time.time() - host.time))
            pane.read(0.2)

    train(20)
    share, megabytes, _ = load([pane.pid], train, 30)
    pane.press("H")
    assert pane.read(5, "node-") < 5
    pane.close()
    yield "128 hosts, followed", f"{share:.0f}% of a core, {megabytes:.0f} MB"
    for host in everyone:
        host.train(2, shm=64 * MIB).end(3) if host is everyone[90] else host.train(2).lose_peer()
    found = cost([DSTUI, "diagnose", run], 3)
    assert "node-90, GPU 3" in found.output and "rank 723" in found.output, found.output
    yield "128 hosts, diagnosed", found


ROWS = {"hosts": hosts}
