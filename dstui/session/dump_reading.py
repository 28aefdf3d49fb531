"""This module reduces a Flight Recorder dump to what can explain a standstill. No type or length in it is trusted."""

import math
import re
from typing import Any

from dstui.checkpoints.reading import start_of
from dstui.common import words
from dstui.common.clues import Frame
from dstui.common.errors import reason
from dstui.diagnose.incidents.stacks import Group
from dstui.files.plain_pickle import PickleError, load_plain
from dstui.records.collectives import Call, Dump, GroupCalls
from dstui.records.watch import Stack

LARGEST = 32 << 20
_MOST_ENTRIES, _MOST_GROUPS, _MOST_FRAMES, _MOST_TENSORS, _MOST_DIMENSIONS, _MOST_TRANSFERS = (
    100_000,
    64,
    200,
    16,
    12,
    8,
)
_LONGEST_NAME, _LONGEST_PATH, _LONGEST_RANKS = 80, 400, 500_000  # characters
_MOST_MEMBERS = 4096
_AROUND = 16  # calls that are kept on either side of the first unfinished one
_DEFAULT = "default_pg"

Entry = dict[str, Any]


def read_dump(path: str, written: float) -> Dump:
    """The rank is left open, since only the file's name has it."""
    try:
        data = start_of(path, LARGEST + 1)
        if len(data) > LARGEST:
            return Dump(path, written, problem=f"it is larger than {words.size(LARGEST)}")
        content = _dict(load_plain(data))
    except OSError as error:
        return Dump(path, written, problem=reason(error))
    except PickleError as error:
        return Dump(path, written, problem=str(error))
    if not isinstance(content.get("entries"), list):
        return Dump(path, written, problem="it holds no list of collectives")
    entries = list(map(_dict, content["entries"][-_MOST_ENTRIES:]))
    if not all(_group_of(entry) and _number_of(entry) is not None for entry in entries):
        return Dump(path, written, problem="its entries have a form that dstui does not know")
    return _reduced(path, written, content, entries)


def _reduced(path: str, written: float, content: Entry, entries: list[Entry]) -> Dump:
    config, status = _dict(content.get("pg_config")), _dict(content.get("pg_status"))
    by_group: dict[str, list[Entry]] = {}
    for entry in entries:
        by_group.setdefault(_group_of(entry), []).append(entry)
    groups = [_group(name, own, _dict(config.get(name))) for name, own in list(by_group.items())[:_MOST_GROUPS]]
    is_whole = [_count(entry.get("record_id")) for entry in entries] == list(range(len(entries)))
    is_whole = is_whole and len(by_group) <= _MOST_GROUPS and bool(entries or not status)
    if not is_whole and not any(_count(entry.get("pg_id")) == 0 or _is_transfer(entry) for entry in entries):
        # The ring has lost the default group's calls. The status is by a rank's own ids, of which only 0 is known.
        started = _count(_dict(status.get("0")).get("last_enqueued_collective"))
        groups.append(GroupCalls("0", is_default=True, started=started))
    times = [time for time in map(_time_of, entries) if time]
    first, last = min(times, default=None), max(times, default=None)
    return Dump(path, written, None, None, _world_size(config), first, last, is_whole, tuple(groups))


def _world_size(config: Entry) -> int | None:
    """Gloo files every group under an empty name, and the last one made stays."""
    ranks = _ranks(_dict(config.get("0") or config.get("")))
    return len(ranks) if ranks and ranks == tuple(range(len(ranks))) else None


def _group(name: str, entries: list[Entry], config: Entry) -> GroupCalls:
    described = _items(entries[0].get("process_group"), 2)[1:]
    is_default = name == "0" or _DEFAULT in map(_text, described)
    members = () if is_default else _ranks(config)
    members = members if len(members) <= _MOST_MEMBERS else ()
    is_gloo = _text(entries[0].get("profiling_name")).startswith("gloo")
    completed, unfinished = _split_by_progress(entries, is_gloo)
    transfers = tuple(
        _call(entry, is_done=False, peer=_peer(entry, members, is_default))
        for entry in list(filter(_is_transfer, unfinished))[:_MOST_TRANSFERS]
    )
    by_number = _collectives(entries)
    if not by_number or _counts_batches(entries):
        return GroupCalls(name, is_default, members, transfers=transfers)
    started = max(by_number)
    waits_at = min(_collectives(unfinished), default=None)
    done_up_to = max(_collectives(completed), default=0)
    kept = {number for number in by_number if abs(number - (waits_at or started)) <= _AROUND} | {started}
    calls = tuple(_call(by_number[number], is_done=number <= done_up_to) for number in sorted(kept))
    return GroupCalls(name, is_default, members, started, waits_at, calls, transfers, is_gloo)


def _split_by_progress(entries: list[Entry], is_gloo: bool) -> tuple[list[Entry], list[Entry]]:
    """It returns the completed entries and the unfinished ones. One that gloo has retired is neither."""
    # The parts of a batch are never marked, so whatever came before a completed entry is done too.
    done = max((place + 1 for place, entry in enumerate(entries) if entry.get("state") == "completed"), default=0)
    retired = [place + 1 for place, entry in enumerate(entries) if is_gloo and entry.get("retired") is True]
    return entries[:done], entries[max([done, *retired]) :]


def _collectives(entries: list[Entry]) -> dict[int, Entry]:
    """It returns the first entry of each number."""
    return {_number_of(entry) or 0: entry for entry in reversed(entries) if not _is_transfer(entry)}


def _counts_batches(entries: list[Entry]) -> bool:
    """Some versions number a batch of sends as a collective. Then the ranks' numbers cannot be compared."""
    has_batches = any(_operation(entry) == "coalesced" and entry.get("is_p2p") is not True for entry in entries)
    is_one_count = "collective_seq_id" not in entries[0]
    return (has_batches or is_one_count) and any(map(_is_transfer, entries))


def _is_transfer(entry: Entry) -> bool:
    return entry.get("is_p2p") is True or _operation(entry) in ("send", "recv")


def _peer(entry: Entry, members: tuple[int, ...], is_default: bool) -> int | None:
    """The name is such as "nccl:recv 1<-0", with the ranks in the group."""
    found = re.search(r"(?:->|<-)([0-9]{1,6})$", _text(entry.get("profiling_name")))
    if not found:
        return None
    place = int(found[1])
    if is_default:
        return place
    return members[place] if place < len(members) else None


def _call(entry: Entry, is_done: bool, peer: int | None = None) -> Call:
    shapes = [
        [_count(length) or 0 for length in _items(shape, _MOST_DIMENSIONS)]
        for shape in _items(entry.get("input_sizes"), _MOST_TENSORS)
    ]
    kinds = [*map(_text, _items(entry.get("input_dtypes"), _MOST_TENSORS)), *[""] * len(shapes)]
    tensors = words.shortened(", ".join(f"{kind}{shape}" for kind, shape in zip(kinds, shapes, strict=False)), 120)
    amount = ", ".join(f"{kind} {math.prod(shape)}" for kind, shape in zip(kinds, shapes, strict=False))[:400]
    number = _number_of(entry) or 0
    return Call(number, _operation(entry), _time_of(entry), tensors, amount, _frame(entry), is_done, peer)


def _frame(entry: Entry) -> Frame | None:
    frames = tuple(
        Frame(path, _count(frame.get("line")) or 0, _text(frame.get("name")))
        for frame in map(_dict, reversed(_items(entry.get("frames"), _MOST_FRAMES)))
        if (path := _text(frame.get("filename"), _LONGEST_PATH)).endswith(".py")
    )
    telling = Group((Stack(None, 0, "", frames),)).telling_frame if frames else None
    if telling and telling.is_plumbing:
        return next((frame for frame in reversed(frames) if not frame.in_library), None)
    return telling


def _operation(entry: Entry) -> str:
    return _text(entry.get("profiling_name")).rpartition(":")[2].partition(" ")[0] or "a collective"


def _group_of(entry: Entry) -> str:
    return "".join(map(_text, _items(entry.get("process_group"), 1)))


def _number_of(entry: Entry) -> int | None:
    return _count(entry.get("p2p_seq_id" if entry.get("is_p2p") is True else "collective_seq_id", entry.get("seq_id")))


def _time_of(entry: Entry) -> float:
    return (_count(entry.get("time_created_ns")) or 0) / 1e9


def _ranks(config: Entry) -> tuple[int, ...]:
    text = config.get("ranks")
    if not isinstance(text, str) or len(text) > _LONGEST_RANKS:
        return ()
    return tuple(map(int, re.findall("[0-9]{1,6}", text)))


def _dict(value: object) -> Entry:
    return value if isinstance(value, dict) else {}


def _items(value: object, most: int) -> list[Any]:
    return list(value[:most]) if isinstance(value, list | tuple) else []


def _text(value: object, most: int = _LONGEST_NAME) -> str:
    text = value[:most] if isinstance(value, str) else ""
    return text if text.isprintable() else "".join(filter(str.isprintable, text))


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 1 << 63 else None
