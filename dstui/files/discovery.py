"""Find the logs at and below the paths that a user names."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from dstui.common.errors import InputError, reason
from dstui.files.decoding import looks_like_text
from dstui.rundir.run_directory import is_run_directory

_LOG_NAME = re.compile(
    r"\.(?:log|out|err|[oe]\d+)(?:[._-]|$)|^(?:std(?:out|err)|logs?|dmesg)(?:[._-]|$)", re.IGNORECASE
)
_NEVER_A_LOG = re.compile(
    r"\.(?:pyc?|ipynb|sh|sbatch|slurm|jsonl?|ya?ml|toml|cfg|ini|md|rst|html?|css|js|[ct]sv|cu|cc|cpp|c|h|lock|jinja"
    r"|pth?|bin|safetensors|ckpt|pkl|npy|npz|arrow|parquet|model|so|whl|zip|tar|png|jpe?g|pdf|wandb|saved)(?:\.gz)?$"
    r"|^(?:vocab|merges|requirements|readme|license|makefile|dockerfile|hostfile|latest$|events\.out\.tfevents)",
    re.IGNORECASE,
)
_SKIPPED_FOLDERS = frozenset({"__pycache__", "node_modules", "site-packages"})
_MOST_ENTRIES = 100_000  # a data set beside the logs must not stall the search
_MOST_GUESSES, _MOST_LOGS = 2_000, 10_000


def check_readable(path: Path) -> None:
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            os.scandir(path).close()
        elif not stat.S_ISREG(mode):
            raise InputError(f"{path} is neither a file nor a folder")
        elif not looks_like_text(path):
            raise InputError(f"{path} is a binary file, not a log")
    except OSError as error:
        raise InputError(f"cannot read {path}: {reason(error)}") from error


def find_logs(paths: Sequence[Path]) -> list[Path]:
    found: dict[Path, None] = {}
    for path in paths:
        if not os.path.isdir(path):
            found[path] = None
            continue
        named: list[Path] = []
        guessed: list[Path] = []
        for file in _files_below(path):
            (named if _LOG_NAME.search(file.name) else guessed).append(file)
        if len(named) > _MOST_LOGS:
            raise InputError(f"{path} holds over {_MOST_LOGS:,} logs: name the folder or the files of one run")
        if named:
            # Beside real logs, another text file is more likely data, unless its name says otherwise.
            guessed = [file for file in guessed if re.search(r"log|out|err|rank|slurm|kern", file.name.lower())]
        found |= dict.fromkeys(sorted(filter(_is_readable_text, named + guessed[:_MOST_GUESSES])))
    return list(found)


def _files_below(root: Path) -> Iterator[Path]:
    folders, entries = [root], 0
    for folder in folders:
        try:
            with os.scandir(folder) as listing:
                for entry in listing:
                    entries += 1
                    if entries > _MOST_ENTRIES:
                        return
                    if entry.name.startswith("."):
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        if entry.name not in _SKIPPED_FOLDERS and not _is_foreign(Path(entry.path)):
                            folders.append(Path(entry.path))
                    elif not _NEVER_A_LOG.search(entry.name) and (
                        os.path.isfile(entry) if entry.is_symlink() else entry.is_file()
                    ):
                        yield Path(entry.path)
        except OSError:
            continue


def _is_foreign(folder: Path) -> bool:
    return is_run_directory(folder) or os.path.exists(folder / "pyvenv.cfg")


def _is_readable_text(path: Path) -> bool:
    try:
        return looks_like_text(path)
    except OSError:
        return False
