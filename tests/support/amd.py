"""This module writes the files of amdgpu and KFD, shaped as the kernel's sources and real cards have them."""

import os
import shlex

from tests.support.harness import unshared

GIB = 1 << 30
_AT_THE_EDGE = {"temp1_input": 54000, "temp2_input": 71000, "temp3_input": 66000, "power1_average": 212_400_000}
_INSTINCT = {"temp2_input": 63000, "temp3_input": 51000, "power1_input": 548_000_000, "power1_cap": 750_000_000}
_NO_ERRORS = {f"ras/{block}_err_count": "ue: 0\nce: 0" for block in ("umc", "gfx", "sdma", "xgmi_wafl")}
# For each model: its memory, SIMDs, architecture, sensors and other files.
MODELS = {
    "mi300x": (192 * GIB, 1216, 90402, _INSTINCT, {"product_name": "AMD Instinct MI300X", **_NO_ERRORS}),
    "mi300a": (None, 912, 90402, _INSTINCT, {"product_name": "AMD Instinct MI300A"}),
    "mi210": (64 * GIB, 416, 90010, _AT_THE_EDGE, {"product_name": "", **_NO_ERRORS}),
    "radeon": (24 * GIB, 192, 110000, _AT_THE_EDGE | {"power1_cap": 303_000_000}, {}),
    "display": (GIB // 2, 4, 100306, {"temp1_input": 41000, "in1_input": 1010, "power1_input": 9_000_000}, {}),
    "halo": (96 * GIB, 80, 110501, {"temp1_input": 48000, "in1_input": 0, "power1_input": 61_000_000}, {}),
}


def write(folder, files):
    for name, value in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{value}\n")


class Machine:
    """Its folder stands for the root, with sys/ and dev/ below it."""

    def __init__(self, root):
        self.root, self.drm, self.kfd = root, root / "sys/class/drm", root / "sys/class/kfd/kfd"
        self.pci, self.dri = root / "sys/bus/pci/devices", root / "dev/dri"
        for folder in (self.drm, self.pci, self.dri):
            folder.mkdir(parents=True)
        write(self.drm, {"version": "drm 1.1.0 20060810"})

    def other(self, number, bus, vendor):
        """It is a card of another driver's, such as a BMC's."""
        device = self.pci / f"0000:{bus:02x}:00.0"
        write(device, {"vendor": vendor, "class": "0x030000"})
        self._link(f"card{number}", device)
        self._link(f"card{number}-VGA-1", self.drm / f"card{number}")
        return device

    def card(self, number, bus, model, used=GIB):
        total, _, _, sensors, files = MODELS[model]
        device = self.other(number, bus, "0x1002")
        self._link(f"renderD{128 + number}", device)
        (device / f"drm/renderD{128 + number}").mkdir(parents=True)
        write(device, {"gpu_busy_percent": 97, "power/runtime_status": "active", "unique_id": f"{bus:x}e1f0", **files})
        if total:
            write(device, {"mem_info_vram_total": total, "mem_info_vram_used": used})
        write(device / f"hwmon/hwmon{number + 3}", {"name": "amdgpu", **sensors})
        os.mkfifo(device / "pcie_bw")  # the real one blocks for a second, and this one for ever
        return device

    def platform_device(self, number):
        """An MI300 has seven, for partitions, whether or not it is split."""
        device = self.root / f"sys/devices/platform/amdgpu_xcp_{number}"
        write(device, {"uevent": f"MODALIAS=platform:amdgpu_xcp_{number}"})
        self._link(f"card{number}", device)
        self._link(f"renderD{128 + number}", device)

    def node(self, node, number, bus, model, partition=0, size=None):
        """It is KFD's node for the DRM device of this number. Its GPU id is 1000 more than `node`."""
        total, simds, architecture, _, _ = MODELS[model]
        properties = f"simd_count {simds}\ngfx_target_version {architecture}\nlocation_id {bus << 8 | partition}\n"
        properties += f"domain 0\ndrm_render_minor {128 + number}"
        write(self.kfd / "topology/nodes/0", {"gpu_id": 0, "properties": "simd_count 0\ndrm_render_minor 0"})
        files = {"gpu_id": 1000 + node, "properties": properties}
        files["mem_banks/0/properties"] = f"heap_type 1\nsize_in_bytes {size or total or 0}"
        write(self.kfd / f"topology/nodes/{node}", files)
        (self.kfd / "proc").mkdir(exist_ok=True)

    def process(self, pid, memory_by_node):
        write(self.kfd / f"proc/{pid}", {f"vram_{1000 + node}": memory for node, memory in memory_by_node.items()})

    def mounted(self):
        """It returns the start of a command that sees this machine's /sys/class."""
        script = f'mount --bind {shlex.quote(str(self.drm.parent))} /sys/class && exec "$@"'
        return [*unshared(), "sh", "-c", script, "sh"]

    def _link(self, name, device):
        (self.drm / name).mkdir()
        (self.drm / name / "device").symlink_to(device)
