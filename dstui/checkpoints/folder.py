"""A Folder is one look at a checkpoint's folder. Its `need` methods raise a Flaw at the first thing that is wrong."""

import json
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

from dstui.checkpoints import formats
from dstui.checkpoints.pickles import Pickle, pickle_in
from dstui.checkpoints.reading import start_of
from dstui.common import words
from dstui.common.frozen import frozen
from dstui.records.checkpoints import CheckpointState

MOST_ENTRIES = 100_000  # also the most ranks that a file is believed about
_LONGEST_TEXT = 128 << 20  # a state with a million logged steps
_BYTE_ORDER_MARKS = (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")


class Flaw(Exception):
    def __init__(self, problem: str, state: CheckpointState = "torn") -> None:
        self.problem, self.state = problem, state


@frozen
class Writers:
    """These are the ranks that wrote a checkpoint, as far as its run shows them."""

    world_size: int | None = None
    local_size: int | None = None


@dataclass
class Facts:
    """This is what has been learned so far. It stands even if a flaw ends the check."""

    step: int | None = None
    kind: str | None = None
    world_size: int | None = None
    micro_batch: int | None = None
    total_steps: int | None = None
    losses: tuple[tuple[int, float], ...] = ()
    times: list[float] = field(default_factory=list)  # of the files that are needed
    has_all_hosts: bool = False  # a file of every rank has been seen


class Folder:
    def __init__(self, path: str, writers: Writers | None = None, facts: Facts | None = None, shown: str = "") -> None:
        self.path, self.name = path, os.path.basename(path)
        self.writers, self.facts = writers or Writers(), facts or Facts()
        self._shown = shown  # its path from the checkpoint's top, for messages

    @cached_property
    def entries(self) -> dict[str, os.DirEntry[str]]:
        """It raises OSError."""
        with os.scandir(self.path) as listing:
            return {entry.name: entry for entry in islice(listing, MOST_ENTRIES)}

    @cached_property
    def parent(self) -> "Folder":
        return Folder(os.path.dirname(self.path))

    def below(self, name: str) -> "Folder":
        return Folder(self.path_of(name), self.writers, self.facts, f"{self._shown}{name}/")

    def path_of(self, name: str) -> str:
        return os.path.join(self.path, name)

    def has(self, *names: str) -> bool:
        """It tells whether any of them is there."""
        return any(name in self.entries for name in names)

    def has_folder(self, name: str) -> bool:
        return name in self.entries and os.path.isdir(self.path_of(name))

    def matching(self, pattern: str) -> list[re.Match[str]]:
        return sorted(filter(None, map(re.compile(pattern).fullmatch, self.entries)), key=lambda found: found[0])

    def pickle(self, name: str) -> Pickle:
        return pickle_in(self.path_of(name))

    def flaw(self, name: str, what: str, state: CheckpointState = "torn") -> Flaw:
        return Flaw(f"{self._shown}{name} {what}", state)

    def need(self, *names: str) -> None:
        """These files hold tensors."""
        for name in names:
            if flaw := self.flaw_in(name, is_needed=True):
                raise self.flaw(name, flaw)

    def flaw_in(self, name: str, is_needed: bool = False) -> str | None:
        try:
            found = os.stat(self.path_of(name))
            if is_needed:
                self.facts.times.append(found.st_mtime)
            return _flaw_of(self.path_of(name), found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        except OSError as error:
            raise self._unread(name, error) from None

    def need_of_each_rank(self, count: int, name_of: Callable[[int], str]) -> None:
        names = [name_of(rank) for rank in range(min(count, MOST_ENTRIES))]
        missing = [rank for rank, name in enumerate(names) if name not in self.entries]
        self.need(*(name for name in names if name in self.entries))
        if missing and self._may_be_elsewhere(missing, count):
            where = "their hosts may have written them to disks of their own"
            raise Flaw(f"the files of {words.ranks(missing)} are not here: {where}", "unreadable")
        if missing:
            others = f", and so are those of {words.ranks(missing[1:])}" if missing[1:] else ""
            raise self.flaw(names[missing[0]], f"is missing{words.shortened(others, 100)}")
        self.facts.has_all_hosts |= count == self.writers.world_size

    def need_none_cut_short(self, names: Iterable[str] | None = None) -> None:
        """It is for files that may have any format."""
        for name in sorted(self.entries if names is None else names):
            flaw = self.flaw_in(name) if name.endswith(formats.SUFFIXES) and not self.has_folder(name) else None
            if flaw and flaw != formats.FOREIGN:
                raise self.flaw(name, flaw)

    def text(self, name: str) -> str:
        try:
            data = start_of(self.path_of(name), _LONGEST_TEXT)
            self.facts.times.append(os.stat(self.path_of(name)).st_mtime)
        except OSError as error:
            raise self._unread(name, error) from None
        if len(data) == _LONGEST_TEXT:
            raise self.flaw(name, "is too large to be checked", "unreadable")
        if data.startswith(_BYTE_ORDER_MARKS):
            raise self.flaw(name, "starts with a byte order mark, which its loader does not take", "unreadable")
        if not data.strip():
            raise self.flaw(name, formats.EMPTY)
        return data.decode(errors="replace").strip()

    def json(self, name: str) -> dict[str, Any]:
        try:
            data = json.loads(self.text(name))
        except (ValueError, RecursionError):
            raise self.flaw(name, "is cut short, or is no JSON") from None
        if not isinstance(data, dict):
            raise self.flaw(name, "holds no JSON object")
        return data

    def _unread(self, name: str, error: OSError) -> Flaw:
        if isinstance(error, FileNotFoundError):
            return self.flaw(name, "is missing")
        return self.flaw(name, f"cannot be read ({error.strerror})", "unreadable")

    def _may_be_elsewhere(self, missing: list[int], count: int) -> bool:
        """Just one host's files are here."""
        size = self.writers.local_size
        if not size or count != self.writers.world_size or self.facts.has_all_hosts:
            return False
        present = set(range(count)) - set(missing)
        return len(present) == size and len({rank // size for rank in present}) == 1


@lru_cache(maxsize=1 << 15)
def _flaw_of(path: str, *_: int) -> str | None:
    """The numbers change with the file."""
    return formats.flaw_of(path)


def forget_files() -> None:
    _flaw_of.cache_clear()


def count_in(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 10**15 else None


def count_of(found: Iterable[re.Match[str]], group: int = 1) -> int:
    """It returns how many there must be, by the highest number among those that are there."""
    return max((int(one[group]) + 1 for one in found), default=0)
