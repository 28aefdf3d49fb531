"""A seal tells a folder that this user recorded into from a stranger's, also one that this user has unpacked.

The seal is the change time of an empty file. No archive, copy or other user can choose that.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path


def make_seal(folder: Path) -> int | None:
    with suppress(OSError):
        os.close(os.open(folder / "seal", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    return _seal_of(folder)


def is_sealed(folder: Path, seal: int | None) -> bool:
    return seal is not None and seal == _seal_of(folder)


def _seal_of(folder: Path) -> int | None:
    with suppress(OSError):
        found = (folder / "seal").lstat()
        if stat.S_ISREG(found.st_mode) and _is_ours(folder / "seal", found):
            return found.st_ctime_ns
    return None


def _is_ours(path: Path, found: os.stat_result) -> bool:
    if found.st_uid == os.geteuid():
        return True
    # A mount may show all files as somebody else's. Then only the mode can say that they are private.
    return os.geteuid() != 0 and not found.st_mode & 0o077 and os.access(path, os.W_OK)
