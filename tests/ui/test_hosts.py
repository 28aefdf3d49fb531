import pytest

from dstui.common.words import MIB
from tests.support.screen import Onlooker, monitor, shows
from tests.support.simulation import simulated_hosts


def failed_job(lab, count):
    hosts = simulated_hosts(lab.run_dir, count, ranks=2)
    for host in hosts[:-1]:
        host.train(11, printing=not host.first_rank).lose_peer()
    hosts[-1].train(10, printing=False).train(1, shm=64 * MIB, printing=False).end(1)
    return monitor(lab.run_dir, Onlooker)


@pytest.mark.parametrize("count", [3, 40])
async def test_the_failed_host_comes_first_and_the_first_fix_still_fits(lab, count):
    async with (app := failed_job(lab, count)).run_test(size=(80, 24)):
        lines = (await shows(app, f"Hosts ({count})", "docker run --shm-size", "H Hosts")).splitlines()
        assert f"▶node-{count - 1}" in lines[2] and "shm    100%" in lines[2]


async def test_a_key_opens_another_host_and_goes_back(lab):
    async with (app := failed_job(lab, 3)).run_test(size=(120, 40)) as pilot:
        await shows(app, "Gauges: node-2, held at the failure")
        await pilot.press("H", "down", "enter")
        await shows(app, "Gauges: node-0, ", ">node-0", "3/64 MiB")
        await pilot.press("H", "up", "enter")
        await shows(app, "Gauges: node-2, held at the failure")
