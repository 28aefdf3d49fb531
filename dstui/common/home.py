"""dstui keeps its own files in the user's home, or in a temporary folder for a user who has none."""

import itertools
import os
import stat
import tempfile
from pathlib import Path


def state_folder() -> Path:
    if named := _named_by("XDG_STATE_HOME"):
        return named
    folder = _in_home(".local/state")
    return folder if folder and may_write(folder) else spare_folder()


def configuration_folder() -> Path:
    folder = _named_by("XDG_CONFIG_HOME") or _in_home(".config")
    return folder if folder and _may_enter(folder) else spare_folder() / "config"


def spare_folder() -> Path:
    """Every process of this user gets the same one. A name that somebody else has taken is passed over."""
    name = f"dstui-{os.geteuid()}"
    for number in itertools.count():
        folder = Path(tempfile.gettempdir(), f"{name}-{number}" if number else name)
        try:
            found = folder.lstat()
        except OSError:
            break
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid():
            break
    return folder


def may_write(folder: Path) -> bool:
    """Root could write into another user's home, but would leave folders there that lock their owner out."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK | os.X_OK):
        return False
    return os.geteuid() != 0 or nearest.stat().st_uid == 0


def _named_by(variable: str) -> Path | None:
    base = os.environ.get(variable, "")
    return Path(base, "dstui") if os.path.isabs(base) else None


def _in_home(below: str) -> Path | None:
    home = os.path.expanduser("~")  # it stays "~" for a user without HOME and without a passwd entry
    if os.environ.get("HOME") == "" or not os.path.isabs(home) or not os.path.isdir(home):
        return None
    return Path(home, below, "dstui")


def _may_enter(folder: Path) -> bool:
    try:
        os.stat(f"{folder}/.")
    except PermissionError:
        return False
    except OSError:
        pass  # a folder that is not there yet is the right one all the same
    return True
