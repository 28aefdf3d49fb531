"""This module finds the logs at and below the paths that a user names."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from dstui.common.errors import InputError, reason
from dstui.common.patterns import lazy_pattern
from dstui.files.decoding import looks_like_text
from dstui.files.dump_files import is_dump
from dstui.rundir.run_directory import is_run_directory

_LOG_NAME = lazy_pattern(
    r"\.(?:log|out|err|[oe]\d+)(?:[._-]|$)|^(?:std(?:out|err)|logs?|dmesg)(?:[._-]|$)", re.IGNORECASE
)
_NEVER_A_LOG = lazy_pattern(
    r"\.(?:pyc?|ipynb|sh|sbatch|slurm|jsonl?|ya?ml|toml|cfg|ini|md|rst|html?|css|js|[ct]sv|cu|cc|cpp|c|h|lock|jinja"
    r"|pth?|bin|safetensors|ckpt|pkl|npy|npz|arrow|parquet|model|so|whl|zip|tar|png|jpe?g|pdf|wandb|saved)(?:\.gz)?$"
    r"|^(?:vocab|merges|requirements|readme|license|makefile|dockerfile|hostfile|latest$|events\.out\.tfevents)",
    re.IGNORECASE,
)
_SKIPPED_FOLDERS = frozenset({"__pycache__", "node_modules", "site-packages"})
_MOST_ENTRIES = 100_000  # a data set beside the logs must not stall the search
_MOST_GUESSES = 2_000
_MOST_LOGS = 10_000


def check_readable(path: Path) -> None:
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            os.scandir(path).close()
        elif not stat.S_ISREG(mode):
            raise InputError(f"{path} is neither a file nor a folder")
        elif not looks_like_text(path) and not is_dump(path):
            raise InputError(f"{path} is a binary file, not a log")
    except OSError as error:
        raise InputError(f"cannot read {path}: {reason(error)}") from error


def find_logs(paths: Sequence[Path]) -> list[Path]:
    found = []
    for path in paths:
        if os.path.isdir(path):
            found += _logs_below(path)
        elif not is_dump(path):
            found.append(path)
    return list(dict.fromkeys(found))


def _logs_below(folder: Path) -> list[Path]:
    named = []
    guessed = []
    for file in files_below(folder, _may_be_a_log):
        if _LOG_NAME.search(file.name):
            named.append(file)
        else:
            guessed.append(file)
    if len(named) > _MOST_LOGS:
        raise InputError(f"{folder} holds over {_MOST_LOGS:,} logs: name the folder or the files of one run")
    if named:
        # Beside real logs, another text file is more likely data, unless its name says otherwise.
        guessed = [file for file in guessed if re.search(r"log|out|err|rank|slurm|kern", file.name.lower())]
    return sorted(filter(_is_readable_text, named + guessed[:_MOST_GUESSES]))


def files_below(root: Path, keeps: Callable[[os.DirEntry[str]], bool]) -> Iterator[Path]:
    folders = [root]  # it grows while it is walked, so shallow files come first
    entries = 0
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as listing:
            for entry in listing:
                entries += 1
                if entries > _MOST_ENTRIES:
                    return
                if entry.name.startswith("."):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    if _may_hold_logs(Path(entry.path)):
                        folders.append(Path(entry.path))
                elif keeps(entry):
                    yield Path(entry.path)


def _may_hold_logs(folder: Path) -> bool:
    if folder.name in _SKIPPED_FOLDERS:
        return False
    return not is_run_directory(folder) and not os.path.exists(folder / "pyvenv.cfg")


def _may_be_a_log(entry: os.DirEntry[str]) -> bool:
    if _NEVER_A_LOG.search(entry.name):
        return False
    if entry.is_symlink():
        return os.path.isfile(entry)  # unlike is_file(), it raises nothing for a link that cannot be followed
    return entry.is_file()


def _is_readable_text(path: Path) -> bool:
    try:
        return looks_like_text(path) and not is_dump(path)
    except OSError:
        return False
