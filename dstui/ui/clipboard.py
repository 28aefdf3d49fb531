"""This module copies text so that it arrives through SSH and tmux. No terminal confirms a copy, so it is also saved."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from dstui.rundir.run_directory import write_private


def copy_elsewhere(text: str, folder: Path) -> str:
    """It copies to the places besides the terminal's clipboard, and returns a message that names them."""
    places = ["the clipboard"]
    if os.environ.get("TMUX") and _copy_to_tmux(text):
        places.append("tmux's buffer")
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(folder / "copied.txt", f"{text}\n".encode())
        places.append(str(folder / "copied.txt"))
    return f"Sent to {', '.join(places)}"


def _copy_to_tmux(text: str) -> bool:
    """By default tmux drops a program's OSC 52, but sends one itself for -w, which it has had since 3.2."""
    for command in (["tmux", "load-buffer", "-w", "-"], ["tmux", "load-buffer", "-"]):
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run(command, input=text.encode(), capture_output=True, timeout=2, check=True)
            return True
    return False
