"""This table says what each of NVIDIA's Xid codes means for a job. It follows the actions in NVIDIA's catalogue."""

import re
from typing import Literal

from dstui.common.frozen import frozen

# "unclear" is every other code: it is worth a warning, and proves nothing.
XidKind = Literal["hardware", "application", "harmless", "unclear"]
Remedy = Literal["restart", "reset", "reboot"]  # of the job, the GPU and the machine


@frozen
class Xid:
    kind: XidKind
    means: str = ""
    remedy: Remedy = "reset"
    only_with: str = ""  # a regex for the kernel's line, without which the code is unclear


_ROWS = {
    (79,): Xid("hardware", "it has fallen off the bus", "reboot"),
    (48, 140, 171, 172): Xid("hardware", "an uncorrectable error in its memory"),
    (94,): Xid("hardware", "a contained error in its memory", "restart"),
    (95,): Xid("hardware", "an uncontained error in its memory"),
    (64,): Xid("hardware", "faulty memory could not be remapped"),
    (74, 136, 155): Xid("hardware", "an NVLink error"),
    (144, 145, 146, 147, 148, 149, 150): Xid("hardware", "an NVLink error", only_with=r"\bFatal\b"),
    (62, 119, 120, 169): Xid("hardware", "its firmware has stopped or does not answer"),
    (46, 109, 158, 167): Xid("hardware", "it has stopped working, through a fault of its own or of the driver"),
    (110,): Xid("hardware", "a security fault"),
    (143,): Xid("hardware", "it could not be initialised"),
    (151,): Xid("hardware", "its keys could not be rotated", "reboot"),
    (154,): Xid("hardware", "the driver asks for its recovery", only_with=r" to 0x[1-9]"),
    (156,): Xid("hardware", "a faulty part of it was retired"),
    (13, 43): Xid("application", "an exception in a kernel"),
    (31, 137): Xid("application", "an access to a bad address"),
    (11, 25, 32, 69, 80): Xid("application", "a bad command"),
    (45,): Xid("harmless", "the clean-up after a process"),
    (63, 92, 121, 160): Xid("harmless", "a corrected error"),
    (14, 37, 38, 44, 66, 67, 93, 106, 107, 108, 141, 152, 153, 157, 161, 162, 163, 164, 165): Xid("harmless"),
}
XIDS = {code: xid for codes, xid in _ROWS.items() for code in codes}
_UNCLEAR = Xid("unclear")
_LINE = r"NVRM: Xid \((?:PCI:)?(?P<pci>[\w:.]+)\): (?P<xid>\d{1,4})\b(?:, pid='?(?P<pid>\d{1,9}))?"


@frozen
class XidLine:
    code: int
    pci: str
    pid: int | None


def xid_of(code: int, line: str | None = None) -> Xid:
    """NVML gives the code alone, and the kernel a whole line."""
    xid = XIDS.get(code, _UNCLEAR)
    return xid if line is None or re.search(xid.only_with, line) else _UNCLEAR


def read_xid_line(text: str) -> XidLine | None:
    found = re.search(_LINE, text)
    return XidLine(int(found["xid"]), found["pci"], int(found["pid"]) if found["pid"] else None) if found else None


def with_xid_codes(regex: str) -> str:
    """A bundled signature writes `(?#hardware Xids)` for the codes of that kind."""
    return re.sub(r"\(\?#(\w+) Xids\)", lambda found: _codes_of(found[1]), regex)


def _codes_of(kind: str) -> str:
    codes = ((code, xid.only_with) for code, xid in XIDS.items() if xid.kind == kind)
    return "|".join(f"{code}(?=.*{only_with})" if only_with else str(code) for code, only_with in codes)
