"""Read a log's text again: its start and its end, and lines by their numbers."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from dstui.common import words
from dstui.common.clues import ParsedLog
from dstui.common.text import decode, plain
from dstui.files.decoding import Decoder
from dstui.files.sources import Source
from dstui.session.session import Session

_BLOCK = 1 << 18
_STARTS, _MOST_LOGS = 4 * words.MIB, 16  # of all logs' starts together
_AROUND, _MOST_EVIDENCE = 32 << 10, 6  # bytes on each side of a quoted line


def log_texts(session: Session) -> list[str]:
    """A bounded part of the logs, to search for secrets and versions: starts, ends, and what surrounds the evidence."""
    verdict = session.verdict()
    sources = {reader.source.name: reader.source for reader in session.readers}
    evidence = [one for one in verdict.diagnosis.evidence if one.file in sources][:_MOST_EVIDENCE]
    quoted, launched = {one.file for one in evidence}, {log.name for log in verdict.launch.logs}
    logs = sorted(session.state().logs, key=lambda log: (log.name not in quoted, log.name not in launched))[:_MOST_LOGS]
    texts = []
    for log in logs:
        source, most = sources[log.name], _STARTS // len(logs)
        texts += [decode(log.tail), _start_of(source, log, most)]
        offsets = {one.offset for one in evidence if one.file == log.name and one.offset}
        texts += [_around(source, offset) for offset in offsets if log.size > most]
    return [plain(text) for text in texts]


def _around(source: Source, offset: int) -> str:
    if source.copy:  # its offsets are not the log's
        return ""
    return decode(b"".join(_blocks(source, max(0, offset - _AROUND), offset + _AROUND)))


def _start_of(source: Source, log: ParsedLog, most: int) -> str:
    """Up to `most` bytes of what the tail does not hold, and a little of what it does, so that no line is cut."""
    data = bytearray()
    for block in _blocks(source) if log.size > len(log.tail) or log.wrapped else ():
        data += block
        if len(data) >= min(most, log.size):
            break
    return decode(bytes(data[: min(most, log.size)]))


def numbered_lines(source: Source, log: ParsedLog, wanted: Collection[int]) -> dict[int, str]:
    found = {number: line for number, line in _of_the_tail(log) if number in wanted}
    last = log.last_line.line if log.last_line else 0
    if missing := {number for number in wanted if number not in found and 0 < number <= last}:
        found |= _of_the_file(source, missing)
    return {number: decode(line) for number, line in sorted(found.items())}


def _of_the_tail(log: ParsedLog) -> list[tuple[int, bytes]]:
    if not log.last_line:
        return []
    end = max(0, len(log.tail) - (log.size - log.last_line.offset))
    lines = list(enumerate(log.tail[:end].split(b"\n"), log.last_line.line - log.tail.count(b"\n", 0, end)))
    if len(log.tail) < log.size:  # the first line has lost its start
        number, line = lines.pop(0)
        lines[:0] = [(number, _whole_pieces(line))] if not lines else []
    return lines


def _of_the_file(source: Source, wanted: set[int]) -> dict[int, bytes]:
    copy = source.copy
    found: dict[int, bytes] = {}
    parts: list[tuple[int, int, int | None]] = [(1, 0, None)]
    if copy and copy.tail_at > copy.head:
        parts = [(1, 0, copy.head), (copy.tail_line, copy.head, None)]
    for number, start, end in parts:
        pending, last = b"", max(wanted)
        for block in _blocks(source, start, end):
            *lines, pending = (pending + block).split(b"\n")
            found |= {one: lines[one - number] for one in wanted if 0 <= one - number < len(lines)}
            number += len(lines)
            pending = pending if len(pending) <= _BLOCK else _whole_pieces(pending[-_BLOCK:])
            if number > last:
                break
    return found


def _whole_pieces(line: bytes) -> bytes:
    """A piece without its start may hold a secret without its name."""
    return line.partition(b"\r")[2]


def _blocks(source: Source, start: int = 0, end: int | None = None) -> Iterator[bytes]:
    decoder = Decoder()
    with suppress(OSError), source.path.open("rb") as file:  # a log that has gone costs only its lines
        file.seek(start)
        while data := file.read(_BLOCK if end is None else min(_BLOCK, end - file.tell())):
            yield from decoder.decode(data)
