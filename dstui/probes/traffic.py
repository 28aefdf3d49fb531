"""This module reads the byte counters of a host's disks, network cards and InfiniBand ports. Each byte counts once."""

import glob
import os
import re
from functools import lru_cache

from dstui.probes import clock, procfs
from dstui.records.events import PortSeen
from dstui.records.rates import DISK, INFINIBAND, NETWORK, Counters

_SECTOR = 512  # bytes, whatever the disk's own size
_WORD = 4  # bytes in one unit of an InfiniBand counter
_STUCK = 0xFFFFFFFF  # a port without 64-bit counters stops there
_ETHERNET = "1"
_NVME_PATH = re.compile(r"(nvme\d+)c\d+(n\d+)")


def counters(root: str = "") -> dict[str, Counters]:
    """The keys are the rates' names. `root` is the folder that holds proc/ and sys/."""
    return {DISK: _of_disks(root), NETWORK: _of_network_cards(root), INFINIBAND: _of_ports(root)}


def ports(root: str = "") -> list[PortSeen]:
    found = []
    for name, folder in _port_folders(root).items():
        if state := _text(f"{folder}/state"):
            is_roce = _text(f"{folder}/link_layer") == "Ethernet"
            times_down = _number(f"{folder}/counters/link_downed")
            found.append(PortSeen(clock.now(), name, state.endswith(("ACTIVE", "ACTIVE_DEFER")), times_down, is_roce))
    return found


def _of_disks(root: str) -> Counters:
    rows = {row[2]: row for row in map(str.split, _text(f"{root}/proc/diskstats").splitlines()) if len(row) > 9}
    return {name: (int(rows[name][5]) * _SECTOR, int(rows[name][9]) * _SECTOR) for name in _disks(root, tuple(rows))}


@lru_cache(maxsize=1)
def _disks(root: str, names: tuple[str, ...]) -> list[str]:
    """Partitions, RAID, LVM and loop devices have no device of their own. A multipath NVMe counts by its paths."""
    with_paths = {path[1] + path[2] for name in names if (path := _NVME_PATH.fullmatch(name))}
    return [name for name in names if name not in with_paths and os.path.exists(f"{root}/sys/block/{name}/device")]


def _of_network_cards(root: str) -> Counters:
    lines = (line.rpartition(":") for line in _text(f"{root}/proc/net/dev").splitlines())
    rows = {name.strip(): row for name, _, numbers in lines if name and len(row := numbers.split()) > 8}
    return {name: (int(rows[name][0]), int(rows[name][8])) for name in _network_cards(root, tuple(rows))}


@lru_cache(maxsize=1)
def _network_cards(root: str, names: tuple[str, ...]) -> list[str]:
    """Bonds, bridges and VLANs lie on other interfaces. Loopback, tunnels and IP over InfiniBand are no Ethernet."""
    folders = {name: f"{root}/sys/class/net/{name}" for name in names}
    lowest = [
        name
        for name, folder in folders.items()
        if _text(f"{folder}/type") == _ETHERNET and not glob.glob(f"{glob.escape(folder)}/lower_*")
    ]
    cards = [name for name in lowest if os.path.exists(f"{folders[name]}/device")]
    # A container has only virtual ones. Those on a bridge lead to containers within it.
    return cards or [name for name in lowest if not os.path.lexists(f"{folders[name]}/master")]


def _of_ports(root: str) -> Counters:
    found = {}
    for name, folder in _port_folders(root).items():
        received, sent = _number(f"{folder}/counters/port_rcv_data"), _number(f"{folder}/counters/port_xmit_data")
        if received is not None and sent is not None and _STUCK not in (received, sent):
            found[name] = received * _WORD, sent * _WORD
    return found


def _port_folders(root: str) -> dict[str, str]:
    """A port is named as NCCL_IB_HCA names it."""
    folders = sorted(glob.glob(f"{glob.escape(root)}/sys/class/infiniband/*/ports/*"))
    return {f"{folder.split('/')[-3]}:{os.path.basename(folder)}": folder for folder in folders}


def _text(path: str) -> str:
    return (procfs.read(path) or "").strip()


def _number(path: str) -> int | None:
    text = _text(path)
    return int(text) if text.isdecimal() else None
