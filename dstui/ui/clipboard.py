"""Copy text so that it arrives through SSH and tmux. No terminal confirms a copy, so it is also saved."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from dstui.rundir.run_directory import write_private


def copy_elsewhere(text: str, folder: Path) -> str:
    """Besides the terminal's clipboard. Says where it can be found."""
    places = []
    # By default tmux drops a program's OSC 52, but sends one itself for -w, which it has had since 3.2.
    for flags in (["-w"], []) if os.environ.get("TMUX") else ():
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run(
                ["tmux", "load-buffer", *flags, "-"], input=text.encode(), capture_output=True, timeout=2, check=True
            )
            places.append("in tmux's buffer (prefix, then ])")
            break
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(folder / "copied.txt", f"{text}\n".encode())
        places.append(f"in {folder / 'copied.txt'}")
    sent = (
        "Sent to the terminal's clipboard. A tmux on your side of SSH passes it on only with `set -g set-clipboard on`."
    )
    return f"It is {' and '.join(places)}\n" * bool(places) + sent
