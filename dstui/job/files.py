"""The files that a job's command names, as they were recorded or as they are now."""

import os
import stat
from collections.abc import Mapping, Sequence
from dataclasses import field

from dstui.common.frozen import frozen

# What a path may reach: anything for the user's own command, visible files near a log, nothing for a stranger's run.
ANYWHERE, NEAR, COPIES = "anywhere", "near", "copies"
_LARGEST = 1 << 20


@frozen
class Files:
    folders: Sequence[str] = ()  # where a relative path may start. Without any, the disk is not read.
    copies: Mapping[str, str] = field(default_factory=dict)  # by absolute path, from the recording
    reach: str = ANYWHERE

    def text(self, path: str) -> str:
        """Raises OSError."""
        places = [os.path.normpath(os.path.join(folder, os.path.expanduser(path))) for folder in self.folders]
        for place in places if "\0" not in path else ():
            if place in self.copies:
                return self.copies[place]
            if self._may_read(path, place) and os.path.exists(place):
                return read_small(place)
        raise FileNotFoundError("no such file" if self.reach == ANYWHERE else "no such file near the log")

    def _may_read(self, path: str, place: str) -> bool:
        if self.reach != NEAR:
            return self.reach == ANYWHERE
        roots = [*self.folders[:1], *self.folders[-1:]] if os.path.isabs(path) else self.folders
        real = os.path.realpath(place)
        below = (os.path.relpath(real, root) for root in map(os.path.realpath, roots) if root != "/")
        return not path.startswith("~") and any(
            not any(part.startswith(".") for part in one.split("/")) for one in below
        )

    def optional_text(self, path: str) -> str | None:
        try:
            return self.text(path)
        except OSError:
            return None


def read_small(path: str, largest: int = _LARGEST) -> str:
    found = os.stat(path)
    if not stat.S_ISREG(found.st_mode):  # reading a pipe would take the data from the job
        raise OSError("it is no regular file")
    if found.st_size > largest:
        raise OSError("it is too large")
    with open(path, "rb") as file:
        return file.read(largest).decode(errors="replace")
