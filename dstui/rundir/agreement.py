"""The hosts of a job agree through a folder of the run directory. No clocks are compared."""

import os
import tempfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dstui.rundir.run_directory import write_private

_DECISION = "decision"


class Agreement:
    """Each host says what it likes under a name of its own, and the first decision holds. Writing raises OSError."""

    def __init__(self, run: Path, about: Iterable[str]) -> None:
        """Hosts meet only if they give the same words, in any order."""
        self.folder = run / "agreements" / f"{zlib.crc32(ascii(sorted(about)).encode()):08x}"

    def say(self, name: str, text: str = "") -> None:
        self._make_folder()
        write_private(self.folder / name, os.fsencode(text))

    def said(self, name: str) -> str | None:
        """Listing the folder gets past NFS's memory of a missing file."""
        with suppress(OSError):
            if name in os.listdir(self.folder):
                return os.fsdecode((self.folder / name).read_bytes())
        return None

    def decision(self) -> str | None:
        return self.said(_DECISION)

    def decide(self, text: str) -> str:
        """It returns the decision, which is another host's if that came first."""
        self._make_folder()
        with tempfile.NamedTemporaryFile(dir=self.folder, prefix=".") as file:
            file.write(os.fsencode(text))
            file.flush()
            with suppress(FileExistsError):  # a link comes with all its text or not at all, on NFS too
                os.link(file.name, self.folder / _DECISION)
        return os.fsdecode((self.folder / _DECISION).read_bytes())

    def _make_folder(self) -> None:
        for folder in (self.folder.parent, self.folder):
            folder.mkdir(mode=0o700, exist_ok=True)
