"""Events are stored as JSON lines. Unknown events and fields are ignored, and a damaged line is skipped."""

import dataclasses
import json
import re
import types
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from dstui.records import collectives, events, watch
from dstui.records.events import Event
from dstui.rundir.first_release import add_gpu_problem_kinds

# The stored names are the format. A class may be renamed, and its name here may not.
_KINDS: dict[str, Any] = {
    "Started": events.Started,
    "Seen": events.Seen,
    "ProgramSeen": events.ProgramSeen,
    "Writing": events.Writing,
    "Paused": events.Paused,
    "Exited": events.Exited,
    "Placed": events.Placed,
    "Context": events.Context,
    "Installed": events.Installed,
    "Copied": events.Copied,
    "Sample": events.Sample,
    "PowerLimits": events.PowerLimits,
    "PortSeen": events.PortSeen,
    "OomKill": events.OomKill,
    "KernelLine": events.KernelLine,
    "LogFound": events.LogFound,
    "LogMoved": events.LogMoved,
    "LogWriter": events.LogWriter,
    "LogMark": events.LogMark,
    "LogSaved": events.LogSaved,
    "OutputDropped": events.OutputDropped,
    "StopAsked": events.StopAsked,
    "Ended": events.Ended,
    "Watching": watch.Watching,
    "Checked": watch.Checked,
    "Follows": watch.Follows,
    "Given": watch.Given,
    "CourseFound": watch.CourseFound,
    "SpareLeft": watch.SpareLeft,
    "Pausing": watch.Pausing,
    "Retrying": watch.Retrying,
    "Retried": watch.Retried,
    "NotRetried": watch.NotRetried,
    "Cancelled": watch.Cancelled,
    "StacksTaken": watch.StacksTaken,
    "Hung": watch.Hung,
    "CollectivesAsked": collectives.CollectivesAsked,
    "DumpRead": collectives.DumpRead,
    "StoppingHang": watch.StoppingHang,
    "Moved": watch.Moved,
    "Warned": watch.Warned,
    "Cleared": watch.Cleared,
    "CheckpointSeen": watch.CheckpointSeen,
    "Notified": watch.Notified,
    "Spread": watch.Spread,
    "Linked": watch.Linked,
    "Accounted": watch.Accounted,
    "WatchEnded": watch.WatchEnded,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}
Reader = Callable[[Any], Any]
R = TypeVar("R")
_LARGEST = 1e11  # of seconds


def encode(event: Event) -> bytes:
    record = {"event": _NAMES[type(event)], **_fields(event), "time": round(event.time, 4)}
    return json.dumps(record, default=_fields, separators=(",", ":")).encode() + b"\n"


def decode(line: bytes, peaks_only: bool = False) -> Event | None:
    """With `peaks_only`, a sample that stands for many loses what no chart shows."""
    try:
        record = json.loads(line)
        if peaks_only and record.get("span"):
            gpus = [
                {"index": gpu["index"], "used": gpu.get("used"), "busy": gpu.get("busy")}
                for gpu in record.get("gpus", ())
            ]
            record |= {"gpus": gpus, "loads": (), "disks": ()}
        kind = _KINDS[record["event"]]
        if kind is events.Sample:
            add_gpu_problem_kinds(record)
        event: Event = _reader(kind)(record)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    return event if event.time >= 0 and abs(getattr(event, "utc_offset", 0)) < 86_400 else None


def encode_record(record: object) -> bytes:
    return json.dumps(record, default=_fields).encode()


def read_record(path: Path, kind: type[R]) -> R | None:
    """It reads a small file that holds one object."""
    try:
        return decode_record(path.read_bytes(), kind) if path.is_file() else None
    except OSError:
        return None


def decode_record(text: bytes | str, kind: type[R]) -> R | None:
    try:
        record: R = _reader(cast(Any, kind))(json.loads(text))
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None
    return record


def _fields(value: Any) -> dict[str, Any]:
    """It leaves out the fields that hold their default."""
    defaults = _defaults(value.__class__)
    return {name: item for name, item in vars(value).items() if name not in defaults or item != defaults[name]}


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    fields = dataclasses.fields(kind)
    return {f.name: f.default_factory() if callable(f.default_factory) else f.default for f in fields}


@cache
def _reader(kind: Any) -> Reader:
    origin, inner = get_origin(kind), get_args(kind)
    if origin is Literal:
        return _read_text  # a value that only a later release knows must not lose the event
    if origin in (types.UnionType, Union):
        present = _reader(inner[0])
        return lambda value: None if value is None else present(value)
    if origin is tuple:
        item = _reader(inner[0])
        return lambda values: tuple(map(item, values))
    if origin is dict:
        return lambda values: {str(key): str(value) for key, value in values.items()}
    if dataclasses.is_dataclass(kind):
        return _record_reader(kind)
    return _SCALAR_READERS[kind]


def _record_reader(kind: Any) -> Reader:
    readers = {name: _reader(hint) for name, hint in get_type_hints(kind).items()}
    return lambda values: kind(**{name: readers[name](value) for name, value in values.items() if name in readers})


def _read_text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    if value.isascii() and "\0" not in value:
        return value
    return re.sub("[\0\ud800-\udc7f\udd00-\udfff]", "?", value)  # no path or argument can hold these


def _read_int(value: Any) -> int:
    if not isinstance(value, int):
        raise TypeError(value)
    if not -(1 << 31) < value < 1 << 63:
        raise ValueError(value)
    return value


def _read_float(value: Any) -> float:
    if not isinstance(value, (int, float)):
        raise TypeError(value)
    if not -_LARGEST < value < _LARGEST:
        raise ValueError(value)
    return value


def _read_bool(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(value)
    return value


_SCALAR_READERS: dict[Any, Reader] = {str: _read_text, int: _read_int, float: _read_float, bool: _read_bool}
