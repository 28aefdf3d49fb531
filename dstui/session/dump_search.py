"""This module finds the Flight Recorder dumps of one run. Their names hold no job, so their times must show whose."""

import math
import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path

from dstui.common.frozen import frozen
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.verdict import Verdict
from dstui.files import discovery
from dstui.files.dump_files import NAME, is_dump
from dstui.records.collectives import Dump
from dstui.records.watch import Moved
from dstui.session.host_session import HostSession

_NAMED_IN_A_LOG = re.compile(rb"Finished writing [\w ]{1,20} debug info to (/\S{1,400}?)[0-9]{1,6}\s")
_PREFIX_VARIABLES = ("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE")
_MOST_NAMES, _MOST_PLACES = 20_000, 64
_LARGE_WORLD, _LARGEST_WORLD = 1 << 10, 1 << 16  # ranks: more is unlikely, and more is refused
_ANOTHER_RUNS = "it is another run's"
# These are seconds.
_READING = 10.0
_SLACK = 5.0  # between the clocks of hosts and file servers
_LATE_DUMP = 120.0  # after the last line of a log
_ANY_TIME_ZONE = 26 * 3600.0
_APART = 60.0  # from one dump's last entry to another's first


@frozen
class Search:
    paths: tuple[Path, ...] = ()  # that the user gave
    prefixes: tuple[str, ...] = ()  # the job's own
    shared_prefixes: tuple[str, ...] = ()  # torch's defaults, which every job writes to
    world_size: int | None = None
    began: float = -math.inf
    ended: float = math.inf
    stalled: float = -math.inf  # an older dump shows a job that still moved
    timed_out: frozenset[int] = frozenset()  # the numbers of collectives, as the log gives them


def wants_dumps(verdict: Verdict) -> bool:
    """Those of a recorded hang are the watcher's to ask for and to store."""
    failure = verdict.failure
    if failure and failure.ending and failure.cause == "collective_timeout":
        return True
    if verdict.source.evidence.recording:
        return False
    return failure.cause in ("terminated", "scheduler_kill") if failure else verdict.outcome == "incomplete"


def search_for(verdict: Verdict, hosts: Sequence[HostSession]) -> Search:
    home, launch, ending = hosts[0], verdict.launch, verdict.ending
    named = [os.fsdecode(found) for log in launch.logs[:_MOST_PLACES] for found in _NAMED_IN_A_LOG.findall(log.tail)]
    numbers = [error.fields.get("sequence", "")[:18] for error in ending.errors] if ending else []
    search = Search(
        tuple(path for path in home.paths if path not in home.names),
        tuple(dict.fromkeys(named))[:_MOST_PLACES],
        world_size=launch.world_size,
        timed_out=frozenset(int(number) for number in numbers if number.isdecimal()),
    )
    return _in_a_recording(search, verdict, hosts) if home.recording else _by_the_logs(search, verdict)


def _in_a_recording(search: Search, verdict: Verdict, hosts: Sequence[HostSession]) -> Search:
    recording, launch = hosts[0].recording, verdict.launch
    assert recording
    variables = recording.context.variables
    folder = next((rank.seen.cwd for rank in launch.ranks if rank.seen.cwd), recording.started.cwd)
    prefixes = [os.path.join(folder, variables[name]) for name in _PREFIX_VARIABLES if variables.get(name)]
    prefixes += [host.attempt.dump_prefix for host in hosts if host.attempt]
    starts = [rank.seen.began or rank.seen.time for rank in launch.ranks]
    return replace(
        search,
        prefixes=(*search.prefixes, *prefixes),
        shared_prefixes=_default_prefixes(variables.get("XDG_CACHE_HOME")),
        began=min(starts, default=recording.started.time) - _SLACK,
        ended=recording.last_time + _SLACK if recording.ended else math.inf,
        stalled=_last_movement(verdict.source.evidence),
    )


def _last_movement(host: HostEvidence) -> float:
    if host.watch.hung:
        return host.watch.hung.since
    times = [event.time for event in host.watch.past if isinstance(event, Moved)]
    for log in host.logs:
        if (recorded := host.recorded_log(log.name)) and log.progress_at:
            times.append((recorded.time_at(log.progress_at) or 0) - _SLACK)
    return max(times, default=-math.inf)


def _by_the_logs(search: Search, verdict: Verdict) -> Search:
    """A log's times have no zone. They are this machine's if the last one is the time of the file."""
    launch, ending = verdict.launch, verdict.ending
    modified = max((log.modified or 0 for log in launch.logs), default=0)
    if not ending:  # then a log that went on after the dumps shows that they are of no hang
        search = replace(search, stalled=modified - _LATE_DUMP)
    stamps = [*launch.stamps, *([ending.moment] if ending and ending.moment else [])]
    try:
        times = [stamp.timestamp() for stamp in stamps]
    except (ValueError, OverflowError, OSError):
        return search
    if not times:
        return search
    # A paste may begin long after the last collective did.
    began = min(times) if launch.layout else -math.inf
    if abs(modified - max(times)) > _LATE_DUMP:
        return replace(search, began=began - _ANY_TIME_ZONE, ended=max(modified, *times) + _ANY_TIME_ZONE)
    shared = _default_prefixes(os.environ.get("XDG_CACHE_HOME")) if launch.layout and ending else ()
    return replace(search, shared_prefixes=shared, began=began - _SLACK, ended=modified + _LATE_DUMP)


def _default_prefixes(cache: str | None) -> tuple[str, ...]:
    home = os.path.expanduser("~/.cache")
    return f"{cache or home}/torch/comm_lib_trace_rank_", f"{home}/torch/nccl_trace_rank_", "/tmp/nccl_trace_rank_"


class DumpFinder:
    """It reads a file again only when that has changed."""

    def __init__(self) -> None:
        self._read: dict[str, Dump] = {}
        self._deadline = 0.0

    def find(self, search: Search, stored: Iterable[Dump] = ()) -> tuple[Dump, ...]:
        """Those that cannot be used have a problem."""
        self._read = {dump.path: dump for dump in stored if not dump.problem} | self._read
        self._deadline = time.monotonic() + _READING
        own = {path: digits for prefix in search.prefixes for path, digits in _with_prefix(prefix).items()}
        found = self._numbered(own, search)
        for family in _families(search.paths):
            found += self._numbered({path: family[path] for path in family.keys() - own.keys()}, search)
        found = _of_one_run([_judged(dump, search) for dump in found], search)
        for prefix in search.shared_prefixes:
            if all(dump.problem for dump in found):
                found += self._in_a_shared_place(prefix, search)
        return tuple(sorted(found, key=lambda dump: (dump.rank or 0, dump.path)))

    def _in_a_shared_place(self, prefix: str, search: Search) -> list[Dump]:
        dumps = [_judged(dump, search) for dump in self._numbered(_with_prefix(prefix), search)]
        proven = [
            dump
            for dump in dumps
            if not dump.problem and search.world_size and dump.world_size == search.world_size
            if dump.first_time and dump.first_time >= search.began and dump.written <= search.ended
        ]
        return [dump for dump in _of_one_run(proven, search) if not dump.problem]

    def _numbered(self, files: dict[str, str], search: Search) -> list[Dump]:
        """Each file comes with the digits that end its name."""
        dumps = [dump for path in sorted(files) if (dump := self._dump(path, search))]
        size = max((dump.world_size or 0 for dump in dumps), default=0) or search.world_size
        start = _digits_of_the_prefix(list(files.values()), size)
        ranks = {path: int(digits[start:][:9]) for path, digits in files.items()}
        return [
            replace(dump, rank=ranks[dump.path]) if ranks[dump.path] < (size or _LARGEST_WORLD) else _not_ours(dump)
            for dump in dumps
        ]

    def _dump(self, path: str, search: Search) -> Dump | None:
        from dstui.session.dump_reading import read_dump

        try:
            written = os.stat(path).st_mtime
        except OSError:
            return None
        if written < search.began:
            return _not_ours(Dump(path, written))
        if path not in self._read or self._read[path].written != written:
            is_late = time.monotonic() > self._deadline
            unread = Dump(path, written, problem=f"reading the others took {_READING:.0f} s")
            self._read[path] = unread if is_late else read_dump(path, written)
        return self._read[path]


def _names_in(folder: str) -> list[str]:
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        return [entry.name for entry in islice(entries, _MOST_NAMES)]
    return []


def _with_prefix(prefix: str) -> dict[str, str]:
    folder, start = os.path.split(prefix)
    names = (re.fullmatch(f"{re.escape(start)}([0-9]+)", name) for name in _names_in(folder))
    return {os.path.join(folder, name[0]): name[1] for name in names if name}


def _families(paths: Sequence[Path]) -> list[dict[str, str]]:
    """Each holds the files of one folder whose names differ only in their last digits, if one of them is a dump."""
    files = [file for path in paths if path.is_dir() for file in discovery.files_below(path, keeps=_is_numbered)]
    for folder in list(dict.fromkeys(path.parent for path in paths if not path.is_dir()))[:_MOST_PLACES]:
        files += [folder / name for name in _names_in(str(folder))]
    chosen = set(filter(is_dump, paths))
    families: dict[tuple[Path, str], dict[str, str]] = {}
    for file in files:
        if name := NAME.fullmatch(file.name):
            families.setdefault((file.parent, name["stem"]), {})[os.path.abspath(file)] = name["digits"]
    if chosen:
        wanted = set(map(os.path.abspath, chosen))
        return [family for family in families.values() if not wanted.isdisjoint(family)]
    return [family for family in families.values() if any(is_dump(Path(path)) for path in islice(family, _MOST_PLACES))]


def _is_numbered(entry: os.DirEntry[str]) -> bool:
    return bool(NAME.fullmatch(entry.name))


def _digits_of_the_prefix(endings: list[str], world_size: int | None) -> int:
    """A prefix may end in digits itself, as in trace_job4711 before the ranks 0 and 1."""
    shared = len(list(takewhile(lambda same: len(set(same)) == 1, zip(*(one[:-1] for one in endings), strict=False))))
    if not world_size:
        return shared if any(int(digits[:9]) >= _LARGE_WORLD for digits in endings) else 0
    fitting = (start for start in range(shared + 1) if all(int(digits[start:][:9]) < world_size for digits in endings))
    return next(fitting, 0)


def _not_ours(dump: Dump) -> Dump:
    return Dump(dump.path, dump.written, problem=_ANOTHER_RUNS)


def _judged(dump: Dump, search: Search) -> Dump:
    if dump.problem:
        return dump
    is_other_size = dump.world_size and search.world_size and dump.world_size != search.world_size
    if is_other_size or not search.began <= (dump.last_time or dump.written) <= search.ended:
        return _not_ours(dump)
    if dump.written < search.stalled:
        return Dump(dump.path, dump.written, problem="it was written before the job stood still")
    return dump


def _of_one_run(dumps: list[Dump], search: Search) -> list[Dump]:
    """Each rank overwrites its own file only, so one that wrote nothing this time leaves an older run's."""
    usable = [dump for dump in dumps if not dump.problem]
    numbers = {call.number for dump in usable for one in dump.groups for call in (*one.calls, *one.transfers)}
    fits_the_log = not search.timed_out or not numbers.isdisjoint(search.timed_out)
    start = max((dump.first_time or 0 for dump in usable), default=0) - _APART
    return [
        dump if dump.problem or (fits_the_log and (dump.last_time or dump.written) >= start) else _not_ours(dump)
        for dump in dumps
    ]
