"""This module reads the two forms of NCCL's answer to `VERBOSE STATUS` (src/ras/client_support.cc there)."""

import json
import re
from dataclasses import dataclass, field, replace
from typing import Any

from dstui.records.collectives import Communicator, Counts, Member, Tally

_GROUP = re.compile(r"^ *(\d{1,6}) +\d+ +\d+ +[\d-]+ +(\d{1,6}) +\d+ +[A-Z]")
_HEADING = re.compile(r"#(\d{1,6})-\d+ \(([0-9a-f]{1,16})\) ([A-Z]+)")
_OPERATION = re.compile(r"Communicator ranks have different (\w{1,40}) operation counts")
_LAUNCHED = re.compile(
    r"(?:(\d{1,6}) ranks have|Rank \d+ has) (?:launched up to operation (\d{1,18})|not launched any)"
)
_MEMBER = re.compile(r"Rank (\d{1,6}) (?:.*managed by process (\d{1,9}) on node ([\w.:-]{1,60}))?")
_LONGEST_LINE = 300


def communicators_in(answer: str) -> list[Communicator]:
    """It raises ValueError for nonsense. The text lists only the communicators that are in trouble."""
    if answer.lstrip().startswith("{"):
        try:
            return [_from_json(one) for one in json.loads(answer)["communicators"]]
        except (KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError("not NCCL's JSON") from error
    if not answer.startswith("NCCL version") or "\nWarnings\n" not in answer:
        raise ValueError("not NCCL's text")
    return _from_text(answer)


def _from_json(record: dict[str, Any]) -> Communicator:
    by_operation: dict[str, dict[int, list[Member]]] = {}
    for rank in record["ranks"]:
        member = _member(rank)
        for operation, count in rank["collective_counts"].items():
            by_operation.setdefault(_word(operation), {}).setdefault(_number(count), []).append(member)
    counts = tuple(
        Counts(
            operation, tuple(Tally(count, len(members), tuple(members)) for count, members in sorted(tallies.items()))
        )
        for operation, tallies in by_operation.items()
    )
    # A rank that answers without this communicator has only not made it yet, or has ended it.
    missing = [
        _member(rank)
        for rank in record.get("missing_ranks", ())
        if rank["status"]["unresponsive"] is True or rank["status"]["considered_dead"] is True
    ]
    name = _word(f"{record['hash']}:{record.get('secondary_hash', '')}")
    return Communicator(name, _number(record["size"]), counts, tuple(missing))


def _member(record: dict[str, Any]) -> Member:
    pid = None if record["pid"] == -1 else _number(record["pid"])
    return Member(_number(record["rank"]), _word(record["host"]), pid)


def _number(value: object) -> int:
    if type(value) is not int or not 0 <= value < 1 << 62:
        raise ValueError("not a count")
    return value


def _word(value: str) -> str:
    if not re.fullmatch(r"[\w.:-]{0,80}", value, re.ASCII):
        raise ValueError("not a name")
    return value


@dataclass
class _Section:
    size: int | None
    tallies: dict[str, list[tuple[Tally, list[Member]]]] = field(default_factory=dict)  # by operation
    missing: list[Member] = field(default_factory=list)
    operation: str | None = None
    listed: list[Member] | None = None  # where the next lines of ranks belong

    def read(self, line: str) -> None:
        if found := _OPERATION.match(line):
            self.operation, self.listed = found[1], None
        elif (found := _LAUNCHED.match(line)) and self.operation:
            self.listed = []
            tally = Tally(int(found[2] or 0), int(found[1] or 1))
            self.tallies.setdefault(self.operation, []).append((tally, self.listed))
        if (found := _MEMBER.match(line)) and self.listed is not None:
            self.listed.append(Member(int(found[1]), found[3] or "", int(found[2]) if found[2] else None))

    def communicator(self, name: str) -> Communicator:
        counts = []
        for operation, listed in self.tallies.items():
            tallies = [replace(tally, members=tuple(members)) for tally, members in listed]
            counts.append(Counts(operation, tuple(sorted(tallies, key=lambda tally: tally.count))))
        return Communicator(name, self.size, tuple(counts), tuple(self.missing))


def _from_text(answer: str) -> list[Communicator]:
    sizes: dict[str, int] = {}
    sections: dict[str, _Section] = {}
    section = None
    for whole in answer.splitlines():
        line = whole[:_LONGEST_LINE]
        if found := _HEADING.match(line):
            section = sections.setdefault(found[2], _Section(sizes.get(found[1])))
            section.operation = None
            section.listed = section.missing if found[3] == "INCOMPLETE" else None
        elif found := _GROUP.match(line):
            sizes[found[1]] = int(found[2])
        elif line[:1].isalpha():  # another heading
            section = None
        elif section:
            section.read(line.strip())
    return [section.communicator(name) for name, section in sections.items()]
