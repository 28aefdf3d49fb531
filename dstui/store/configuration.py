"""The user's configuration folder."""

import os
from pathlib import Path


def configuration_folder() -> Path:
    base = os.environ.get("XDG_CONFIG_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.config"), "dstui")
