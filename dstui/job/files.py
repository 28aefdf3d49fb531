"""The files that a job's command names, as they were recorded or as they are now."""

import os
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

_LARGEST = 1 << 20


@dataclass(frozen=True)
class Files:
    folders: Sequence[str] = ()  # where a relative path may start. Without any, the disk is not read.
    copies: Mapping[str, str] = field(default_factory=dict)  # by absolute path, from the recording

    def text(self, path: str) -> str:
        """Raises OSError."""
        places = [os.path.normpath(os.path.join(folder, os.path.expanduser(path))) for folder in self.folders]
        for place in places if "\0" not in path else ():
            if place in self.copies:
                return self.copies[place]
            if os.path.exists(place):
                return read_small(place)
        raise FileNotFoundError("no such file")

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
