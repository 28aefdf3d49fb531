"""The folders here are laid out as the kernel's proc/ and sys/ are."""

import pytest

from dstui.probes import traffic
from dstui.recorder.traffic_sampler import TrafficSampler
from dstui.records.events import Rate, Started
from dstui.records.rates import rate_between
from dstui.records.recording import Recording


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return str(root)


def port(root, name="mlx5_0", state="4: ACTIVE", words=0, times_down=0):
    files = {"state": state, "link_layer": "InfiniBand", "counters/link_downed": times_down}
    files |= {"counters/port_rcv_data": words, "counters/port_xmit_data": words // 2}
    lay_out(root / "sys/class/infiniband" / name / "ports/1", files)


def interfaces(root, kinds):
    """Each has its type, and the names of its further entries."""
    rows = [f"{name:>6}:1000 1 0 0 0 0 0 0 2000 1 0 0 0 0 0 0" for name in kinds]
    files = {"proc/net/dev": "\n".join(["Inter-|   Receive |  Transmit", " face |bytes packets|bytes packets", *rows])}
    for name, (kind, *entries) in kinds.items():
        files |= {f"sys/class/net/{name}/{entry}": kind for entry in ("type", *entries)}
    return traffic.counters(lay_out(root, files))["network"]


def test_a_byte_on_a_disk_counts_once(tmp_path):
    whole = ["sda", "nvme0n1", "nvme1n1", "nvme1c1n1", "nvme1c2n1"]
    names = [*whole, "sda1", "nvme0n1p1", "md0", "dm-0", "loop3", "zram0"]
    files = {"proc/diskstats": "\n".join(f"   8  0 {name} 1 0 10 0 1 0 30 0 0 0 0" for name in names)}
    root = lay_out(tmp_path, files | {f"sys/block/{name}/device": "" for name in whole})
    assert traffic.counters(root)["disk"] == dict.fromkeys(["sda", "nvme0n1", "nvme1c1n1", "nvme1c2n1"], (5120, 15360))


def test_a_byte_on_the_network_counts_once(tmp_path):
    kinds = {"lo": [772], "eno1": [1, "device", "master"], "eno2": [1, "device", "master"], "ib0": [32, "device"]}
    kinds |= {"bond0": [1, "lower_eno1"], "bond0.7": [1, "lower_bond0"], "docker0": [1], "veth3": [1], "wg0": [65534]}
    assert interfaces(tmp_path, kinds) == {"eno1": (1000, 2000), "eno2": (1000, 2000)}


def test_a_container_counts_its_own_interface(tmp_path):
    kinds = {"lo": [772], "eth0": [1], "docker0": [1, "lower_veth3"], "veth3": [1, "master"]}
    assert list(interfaces(tmp_path, kinds)) == ["eth0"]


def test_infiniband_counts_in_words_and_a_stuck_counter_is_unknown(tmp_path):
    port(tmp_path, words=1000)
    port(tmp_path, "mlx4_0", words=0xFFFFFFFF)
    assert traffic.counters(str(tmp_path)) == {"disk": {}, "network": {}, "infiniband": {"mlx5_0:1": (4000, 2000)}}


@pytest.mark.parametrize(
    ("after", "rate"),
    [
        ({"a": (300, 100), "b": (200, 200)}, Rate("disk", 150, 50)),
        ({"a": (300, 100), "new": (10**12, 10**12)}, Rate("disk", 100, 0)),
        ({"a": (300, 100), "b": (5, 200)}, None),
        ({}, None),
    ],
)
def test_a_counter_that_falls_or_appears_makes_no_spike(after, rate):
    assert rate_between("disk", {"a": (100, 100), "b": (100, 100)}, after, 2) == rate


def test_only_changes_of_a_port_are_recorded_and_its_falls_are_counted(tmp_path):
    sampler, recording = TrafficSampler(str(tmp_path)), Recording(Started(0, "node", "", None, 0, "/"))

    def look():
        sampler.read()
        changed = sampler.changed_ports()
        for seen in changed:
            recording.apply(seen)
        return len(changed), [one.falls for one in recording.ports.values()]

    port(tmp_path, times_down=7)
    port(tmp_path, "mlx5_1", "1: DOWN")
    assert look() == (2, [0, 0])
    port(tmp_path, times_down=7, words=1000)
    assert look() == (0, [0, 0])
    assert [rate.name for rate in sampler.rates() if rate.inward > rate.outward > 0] == ["infiniband"]
    port(tmp_path, times_down=9)
    assert look() == (1, [2, 0])
    port(tmp_path, state="1: DOWN", times_down=10)
    assert look() == (1, [3, 0])
