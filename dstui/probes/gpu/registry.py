"""This module lists the GPU vendors. A machine is read through the first one that finds a GPU."""

from dstui.probes.gpu import amd, nvidia

_ALL = [
    nvidia.VENDOR,
    amd.VENDOR,
]
VENDORS = {vendor.name: vendor for vendor in _ALL}
