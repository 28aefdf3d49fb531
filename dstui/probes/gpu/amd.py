"""This module reads AMD's GPUs from the files of the kernel's drivers, amdgpu and its compute half KFD."""

import errno
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from dstui.common.frozen import frozen
from dstui.common.words import GIB
from dstui.job.launchers.base import devices_in
from dstui.probes.gpu.vendor import Calls, Problem, Vendor, gpu_process
from dstui.records.events import Gpu, GpuProcess

DRM = Path("/sys/class/drm")
KFD = Path("/sys/class/kfd/kfd")
PCI = Path("/sys/bus/pci/devices")
DEVICE_NODES = Path("/dev/dri")

_ERRORS_PAUSE = 5.0  # seconds; each count is a question to the card's firmware
_LARGEST_CARVE_OUT = 2 * GIB  # a firmware's usual setting for an integrated GPU, and less than any card of ROCm's has
_LEAST_SIMDS = 48  # an integrated GPU with fewer is for the display: a Radeon 890M has 32, and a Radeon 8060S 80
_NVIDIA = "0x10de"  # as a PCI vendor
_ASLEEP = Problem("other", "the card is asleep")


class _NoCardError(Exception):
    pass


class _LostError(Exception):
    pass


@frozen
class _Device:
    """A device is what ROCm gives a number: a card, or one partition of it."""

    card: Path  # the PCI device's folder
    node: Path | None = None  # KFD's folder
    properties: Mapping[str, int] | None = None  # the node's

    def property(self, name: str) -> int:
        return (self.properties or {}).get(name, 0)


class Amdgpu:
    def __init__(self) -> None:
        self._devices: list[_Device] = []
        self._errors: dict[Path, tuple[float, int]] = {}  # by card: when the next count is due, and the last

    def start(self) -> None:
        """The list is made once, so that the others keep their numbers when a card is lost."""
        self._devices = _devices()

    def count(self) -> int:
        return len(self._devices)

    def explain(self, error: Exception) -> Problem:
        if isinstance(error, _NoCardError):
            return Problem("no_driver", "")  # most machines have none, which is not worth a word
        if isinstance(error, _LostError):
            return Problem("lost", "the GPU is lost")
        if isinstance(error, OSError) and error.errno in (errno.EPERM, errno.EBUSY):
            return Problem("other", "asleep or being reset")
        if isinstance(error, OSError) and error.errno in (errno.EIO, errno.ETIME, errno.ETIMEDOUT, errno.EREMOTEIO):
            return Problem("query_failed", "its firmware does not answer")
        return Problem("other", "not supported")

    def read(self, index: int, calls: Calls) -> Gpu:
        device = self._devices[index]
        card = device.card
        gpu = Gpu(index, name=calls.once("name", _name, device), uuid=calls.once("uuid", _uuid, card, optional=True))
        is_awake = calls.get("presence", _is_awake, card)
        if is_awake is None:
            return gpu
        processes = calls.get("processes", _processes, device.node, optional=True) if device.node else None
        gpu = _with_memory(replace(gpu, processes=processes), device, calls)
        if not is_awake:  # older kernels wake a card to answer any of the rest
            calls.report("utilisation", _ASLEEP)
            return replace(gpu, ecc_errors=self._errors.get(card, (0, 0))[1])
        return self._with_sensors(gpu, card, calls)

    def _with_sensors(self, gpu: Gpu, card: Path, calls: Calls) -> Gpu:
        """A card's partitions all show its load and its heat. Only the first shows its power, which is summed."""
        busy = calls.get("utilisation", _number, card / "gpu_busy_percent")
        # Instinct cards have no sensor at the edge, only temp2 at the junction, and no average of the power.
        celsius = calls.get("temperature", _sensor, card, 10**3, "temp1_input", "temp2_input")
        gpu = replace(gpu, busy=busy, celsius=celsius, ecc_errors=self._uncorrected(card, calls))
        if any(other.card == card for other in self._devices[: gpu.index]):
            return gpu
        watts = calls.get("power", _sensor, card, 10**6, "power1_average", "power1_input")
        limit = calls.get("power limit", _sensor, card, 10**6, "power1_cap", optional=True)
        return replace(gpu, watts=watts, power_limit=limit or None)

    def _uncorrected(self, card: Path, calls: Calls) -> int:
        due, count = self._errors.get(card, (0, 0))
        if time.monotonic() >= due:
            count = max(count, calls.get("ecc", _uncorrected, card, optional=True) or 0)  # a reset hides the counts
            self._errors[card] = time.monotonic() + _ERRORS_PAUSE, count
        return count


def _devices() -> list[_Device]:
    """They are in ROCm's order. Without KFD, which has that, they are in the order of the cards' numbers."""
    cards = [card for folder in _numbered(DRM, "card") if _is_amdgpu(card := (folder / "device").resolve())]
    nodes, has_hidden_nodes = _nodes(cards) if cards else ([], False)
    discrete = [card for card in cards if not _is_integrated(card)]
    if not discrete and not _is_for_training(nodes):
        raise _NoCardError
    devices = nodes if nodes or has_hidden_nodes else [_Device(card) for card in discrete]
    # A container sees all of the host's cards in /sys, and only its own in /dev.
    return [device for device in devices if _has_device_node(device)] or devices


def _is_for_training(integrated: list[_Device]) -> bool:
    """Beside a card of NVIDIA's none is, whatever the state of that card's driver."""
    if all(device.property("simd_count") < _LEAST_SIMDS for device in integrated):
        return False
    return all(_optional_text(vendor) != _NVIDIA for vendor in PCI.glob("*/vendor"))


def _numbered(parent: Path, prefix: str) -> list[Path]:
    """It leaves out connectors such as card0-DP-1."""
    found = [path for path in parent.glob(f"{prefix}*") if path.name.removeprefix(prefix).isdecimal()]
    return sorted(found, key=lambda path: int(path.name.removeprefix(prefix)))


def _is_amdgpu(card: Path) -> bool:
    """No other driver has these files, and the platform devices of partitions lack them too."""
    return (card / "mem_info_vram_total").exists() or (card / "gpu_busy_percent").exists()


def _is_integrated(card: Path) -> bool:
    """Only those measure the north bridge's voltage, in1."""
    if any(card.glob("hwmon/*/in1_input")):
        return True
    try:
        return _number(card / "mem_info_vram_total") <= _LARGEST_CARVE_OUT
    except (OSError, ValueError):  # an MI300A has no memory of its own
        return not (card / "mem_info_vram_total").exists()


def _nodes(cards: list[Path]) -> tuple[list[_Device], bool]:
    """It also tells whether a cgroup has denied any. ROCm gives those no number."""
    devices, has_hidden_nodes = [], False
    for node in _numbered(KFD / "topology/nodes", ""):
        try:
            properties = _properties(node / "properties")
        except OSError as error:
            has_hidden_nodes |= isinstance(error, PermissionError)
            continue
        if properties.get("simd_count") and (card := _card_of(properties, cards)):  # a CPU has no SIMDs
            devices.append(_Device(card, node, properties))
    return devices, has_hidden_nodes


def _card_of(properties: Mapping[str, int], cards: list[Path]) -> Path | None:
    card = (DRM / f"renderD{properties.get('drm_render_minor')}/device").resolve()
    if card in cards:
        return card
    # A partition's node has its card's address, with its own number in place of the PCI function.
    location = properties.get("location_id", 0)
    slot = f"{properties.get('domain', 0):04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}."
    return next((card for card in cards if card.name.startswith(slot)), None)


def _has_device_node(device: _Device) -> bool:
    names = [path.name for path in device.card.glob("drm/renderD*")]
    if device.node:
        names = [f"renderD{device.property('drm_render_minor')}"]
    return any(os.access(DEVICE_NODES / name, os.R_OK) for name in names)


def _is_partitioned(card: Path) -> bool:
    return _optional_text(card / "current_compute_partition") in ("DPX", "TPX", "QPX", "CPX")


def _is_awake(card: Path) -> bool:
    if not card.exists():
        raise _LostError
    return _optional_text(card / "power/runtime_status") not in ("suspended", "suspending")


def _name(device: _Device) -> str:
    """Only server cards store their name. For the others it gives the architecture, as in gfx90a or gfx1100."""
    version = device.property("gfx_target_version")
    architecture = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else "GPU"
    name = _optional_text(device.card / "product_name") or f"AMD {architecture}"
    return f"{name} partition" if device.node and _is_partitioned(device.card) else name


def _uuid(card: Path) -> str:
    """It is spelt as in ROCR_VISIBLE_DEVICES."""
    return f"GPU-{int((card / 'unique_id').read_text(), 16):016x}"


def _with_memory(gpu: Gpu, device: _Device, calls: Calls) -> Gpu:
    card = device.card
    if calls.once("integrated", _is_integrated, card):
        calls.report("memory", Problem("other", "shares the host's memory"))
        return replace(gpu, is_unified=True)
    if device.node and calls.once("partitioned", _is_partitioned, card):
        used = None if gpu.processes is None else sum(process.memory or 0 for process in gpu.processes)
        return replace(gpu, used=used, total=calls.once("memory", _partition_size, device.node))
    used = calls.get("memory", _number, card / "mem_info_vram_used")
    return replace(gpu, used=used, total=calls.once("size", _number, card / "mem_info_vram_total", optional=True))


def _partition_size(node: Path) -> int:
    return _properties(node / "mem_banks/0/properties")["size_in_bytes"]


def _processes(node: Path) -> tuple[GpuProcess, ...]:
    """Every process of ROCm's has a file for each GPU, also for those that it does not use. The pids are the host's."""
    name, users = f"vram_{_number(node / 'gpu_id')}", []
    for pid in sorted(int(entry) for entry in os.listdir(KFD / "proc") if entry.isdecimal()):
        with suppress(OSError):  # it has ended, or may not use this GPU
            if memory := _number(KFD / f"proc/{pid}/{name}"):
                users.append(gpu_process(pid, memory))
    return tuple(users)


def _sensor(card: Path, unit: int, *names: str) -> int:
    """It reads the first that answers: some kernels have files for sensors that the card lacks."""
    failure: Exception = FileNotFoundError()
    for path in (path for name in names for path in card.glob(f"hwmon/hwmon*/{name}")):
        try:
            return round(_number(path) / unit)
        except (OSError, ValueError) as error:
            failure = error
    raise failure


def _uncorrected(card: Path) -> int:
    """Each block of the chip has a file with a line such as "ue: 0". Its corrected errors, "ce", are harmless."""
    counts = (re.search(r"^ue: (\d+)", _optional_text(path), re.MULTILINE) for path in card.glob("ras/*_err_count"))
    return sum(int(count[1]) for count in counts if count)


def _properties(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"^(\w+) (\d+)$", path.read_text(), re.MULTILINE)}


def _number(path: Path) -> int:
    return int(path.read_bytes())


def _optional_text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip(" \n\0")
    except OSError:
        return ""


def chosen_devices(asked: list[str] | None, variables: Mapping[str, str]) -> list[str] | None:
    """`asked` is by CUDA_VISIBLE_DEVICES. HIP's variable overrides it, and both count within ROCr's."""
    if variables.keys().isdisjoint(("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")) or not _is_present():
        return asked  # Slurm sets ROCm's on NVIDIA's nodes too
    if "HIP_VISIBLE_DEVICES" in variables:
        asked = devices_in(variables["HIP_VISIBLE_DEVICES"])
    left = devices_in(variables.get("ROCR_VISIBLE_DEVICES"))
    if left is None or asked is None:
        return asked if left is None else left
    numbered = {str(number): device for number, device in enumerate(left)}
    return [numbered.get(name, name) for name in asked if name in numbered or not name.isdecimal()]


@cache
def _is_present() -> bool:
    try:
        return bool(_devices())
    except (_NoCardError, OSError):  # the recorder asks this, also where /sys may not be read
        return False


VENDOR = Vendor(
    name="amd",
    brand="AMD",
    library="amdgpu",
    driver=Amdgpu,
    accelerator="cuda",  # ROCm's torch calls itself so
    devices_variable="HIP_VISIBLE_DEVICES",
    status_command="rocm-smi --showmemuse --showpids",
    list_command="rocm-smi --showproductname",
    errors_command="rocm-smi --showrasinfo",
    container_advice="In a container, start it with `--device /dev/kfd --device /dev/dri`.",
)
