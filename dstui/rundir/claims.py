"""A claim lets one host of a job send a notification for all. Only the shared file system's clock is compared."""

import os
import zlib

from dstui.rundir.run_directory import Attempt, open_private

_SAME_NEWS = 600  # seconds in which another host's hang or warning of a kind is taken for the same


def claim(attempt: Attempt, news: str, recurs: bool) -> bool:
    """It returns False if another host has sent this since the attempt began. In doubt, both hosts send it."""
    folder = attempt.run / "claims"
    kind = f"{zlib.crc32(news.encode(errors='replace')):08x}"
    own = f"{attempt.folder.parent.name}/{attempt.folder.name}"
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        count = sum(name.startswith(kind) for name in os.listdir(folder))
        last = folder / f"{kind}-{count}"
        if count and last.read_text() != own:
            since = attempt.events.stat().st_mtime - _SAME_NEWS if recurs else 0
            if last.stat().st_mtime >= max(since, (attempt.folder / "seal").stat().st_mtime):
                return False
        with open(open_private(folder / f"{kind}-{count + 1}", os.O_WRONLY | os.O_EXCL), "w") as file:
            file.write(own)
    except FileExistsError:
        return False
    except (OSError, ValueError):
        pass
    return True
