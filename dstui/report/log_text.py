"""This module reads a log's text again: its start and its end, and lines by their numbers."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from dstui.common import words
from dstui.common.clues import ParsedLog
from dstui.common.text import decode, plain
from dstui.files.decoding import Decoder
from dstui.files.sources import Source
from dstui.records.diagnosis import EvidenceLine
from dstui.session.session import Session

_BLOCK = 1 << 18
_STARTS = 4 * words.MIB  # of all logs' starts together
_AROUND = 32 << 10  # bytes on each side of a quoted line
_MOST_LOGS = 16
_MOST_EVIDENCE = 6


def log_texts(session: Session) -> list[str]:
    """Secrets and versions are sought in a bounded part of the logs: starts, ends, and what surrounds the evidence."""
    verdict = session.verdict()
    sources = {reader.source.name: reader.source for reader in session.readers}
    evidence = [one for one in session.diagnose().evidence if one.file in sources][:_MOST_EVIDENCE]
    logs = _by_relevance(session.merged_evidence().logs, evidence, verdict.launch.logs)[:_MOST_LOGS]
    texts = []
    for log in logs:
        texts += _texts_of(sources[log.name], log, evidence, _STARTS // len(logs))
    return [plain(text) for text in texts]


def _by_relevance(
    logs: Iterable[ParsedLog], evidence: list[EvidenceLine], of_launch: Iterable[ParsedLog]
) -> list[ParsedLog]:
    """Logs that the evidence quotes come first. Among those, and among the rest, the launch's come first."""
    quoted = {one.file for one in evidence}
    launched = {log.name for log in of_launch}

    def relevance(log: ParsedLog) -> int:
        score = 0
        if log.name in quoted:
            score += 2
        if log.name in launched:
            score += 1
        return score

    return sorted(logs, key=relevance, reverse=True)


def _texts_of(source: Source, log: ParsedLog, evidence: list[EvidenceLine], most: int) -> list[str]:
    texts = [decode(log.tail), _start_of(source, log, most)]
    if log.size > most:
        offsets = {one.offset for one in evidence if one.file == log.name and one.offset}
        texts += [_around(source, offset) for offset in offsets]
    return texts


def _around(source: Source, offset: int) -> str:
    if source.copy:  # its offsets are not the log's
        return ""
    return decode(b"".join(_blocks(source, max(0, offset - _AROUND), offset + _AROUND)))


def _start_of(source: Source, log: ParsedLog, most: int) -> str:
    """It reads up to `most` bytes of what the tail lacks, and a little of what it holds, so that no line is cut."""
    if log.size <= len(log.tail) and not log.wrapped:
        return ""
    length = min(most, log.size)
    data = bytearray()
    for block in _blocks(source):
        data += block
        if len(data) >= length:
            break
    return decode(bytes(data[:length]))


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
    first_number = log.last_line.line - log.tail.count(b"\n", 0, end)
    lines = log.tail[:end].split(b"\n")
    if len(log.tail) >= log.size:
        return list(enumerate(lines, first_number))
    # The first line has lost its start.
    if len(lines) == 1:
        return [(first_number, _whole_pieces(lines[0]))]
    return list(enumerate(lines[1:], first_number + 1))


def _of_the_file(source: Source, wanted: set[int]) -> dict[int, bytes]:
    copy = source.copy
    if not copy or copy.tail_at <= copy.head:
        return _of_blocks(_blocks(source), 1, wanted)
    head = _of_blocks(_blocks(source, 0, copy.head), 1, wanted)
    tail = _of_blocks(_blocks(source, copy.head), copy.tail_line, wanted)
    return head | tail


def _of_blocks(blocks: Iterable[bytes], first_number: int, wanted: set[int]) -> dict[int, bytes]:
    found: dict[int, bytes] = {}
    number = first_number
    last = max(wanted)
    pending = b""
    for block in blocks:
        *lines, pending = (pending + block).split(b"\n")
        found |= {one: lines[one - number] for one in wanted if 0 <= one - number < len(lines)}
        number += len(lines)
        if number > last:
            break
        if len(pending) > _BLOCK:
            pending = _whole_pieces(pending[-_BLOCK:])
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
