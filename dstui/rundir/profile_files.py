"""This module knows the names of kept profiles. The screen's start needs no more of them."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dstui.rundir.run_directory import Attempt

_NAME = re.compile(r"profile-\d{13}\.json")


def file_name(time: float) -> str:
    return f"profile-{time * 1000:013.0f}.json"


def profile_files(attempts: Iterable[Attempt]) -> list[Path]:
    """The latest comes first."""
    found = []
    for attempt in attempts:
        with suppress(OSError):
            found += [attempt.folder / name for name in os.listdir(attempt.folder) if _NAME.fullmatch(name)]
    return sorted(found, key=lambda path: path.name, reverse=True)
