"""Launchers and log collectors put prefixes before a line. This module takes them off, and reads who and when."""

from datetime import datetime
from typing import NamedTuple

from dstui.common.clues import YEARLESS
from dstui.common.patterns import lazy_pattern

_PREFIX = lazy_pattern(
    r"\s{0,400}(?:"
    r"\[rank(?P<rank>\d{1,6})\]:"
    r"|\[default(?P<local>\d{1,4})\]:"
    r"|\[\d{1,9},(?P<mpi>\d{1,6})\]<std(?:out|err)>:"
    r"|\[\d{1,9}\](?=\s|$)"
    r"|(?P<task>\d{1,6}):(?=\s|$|\[)"
    r"|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.,\d]{0,12}(?:Z|[+-]\d\d:?\d\d)?(?: std(?:out|err) [FP])?(?=\s|$)"
    r"|(?:[A-Z][a-z]{2} [ \d]\d )?\d\d:\d\d:\d\d[.,\d]{0,12}(?: [\w.-]{1,63} [\w.-]{1,63}\[\d{1,9}\]:)?(?=\s|$)"
    r"|\[(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[.,\d]{0,12}Z?\](?=\s|$)(?! \[[A-Z]+\]| torch\.)"
    # A pasted colour code has lost its escape character.
    r"|(?:\[\d{1,2}m){0,2}\((?:[\w.:<>=()\[\] -]{1,80} )?pid=(?P<pid>\d{1,9})(?:, ip=[\w.:]{7,45})?\)(?:\[0m)?"
    r"|>(?= |$)|\d{1,9}\t"
    r"|\[pod/[^\]\s]{1,200}\]"
    r"|[\w.-]{1,63}[-_]\d{1,4} +\|"
    r"|(?!\S{0,80}(?:error|timeout|exception):)(?P<host>[a-z0-9][a-z0-9._-]{0,80}):(?= |$)(?! line \d)"
    r")"
)
_MOST_PREFIXES = 8
_GLUED_RANK = lazy_pattern(r"(?<!\]:)(?=\[(?:rank|default)\d{1,6}\]:)")
_STAMP = lazy_pattern(r"(\d{4})-(\d\d)-(\d\d)[ T_](\d\d):(\d\d):(\d\d)(?:[.,](\d{1,9}))?")
_GLOG_STAMP = lazy_pattern(r"(?<![A-Za-z])[IWEF]()(\d\d?)(\d\d) (\d\d):(\d\d):(\d\d)\.(\d{1,9})")
# These look like pdsh's host prefix, and are part of the message.
_PROGRAMS = lazy_pattern(
    r"srun|slurmstepd|sbatch|wandb|nohup|usage|s?sh|bash|ninja|warning|error|fatal|libgomp|nvcc|ld|pdsh|python3?"
)


class Speaker(NamedTuple):
    """A speaker is whoever printed a line, as far as its prefixes show."""

    host: str | None = None
    task: int | None = None  # Slurm's or MPI's number, which is a rank only if it runs no launcher
    local_rank: int | None = None
    rank: int | None = None
    pid: int | None = None
    under_mpi: bool = False


def split_speakers(text: str) -> list[tuple[Speaker, str]]:
    """It returns the line's parts, each without its prefixes. One rank's output is often glued to another's."""
    if text.find("[rank", 1) < 0 and text.find("[default", 1) < 0:
        host, numbers, end = _read_prefixes(text)
        content = text[end:].strip()
        return [(_speaker(host, numbers), content)] if content else []
    parts: list[tuple[Speaker, str]] = []
    # The host, the task and the pid stand at the line's start, and hold for the parts that are glued on.
    line_host: str | None = None
    of_the_line: dict[str, int] = {}
    for segment in _GLUED_RANK.split(text):
        host, numbers, end = _read_prefixes(segment)
        numbers = of_the_line | numbers
        if not parts:
            line_host = line_host or host
            of_the_line = {name: number for name, number in numbers.items() if name in ("task", "mpi", "pid")}
        if content := segment[end:].strip():
            parts.append((_speaker(line_host, numbers), content))
    return parts


def _speaker(host: str | None, numbers: dict[str, int]) -> Speaker:
    task = numbers.get("task", numbers.get("mpi"))
    under_mpi = "mpi" in numbers and "task" not in numbers
    return Speaker(host, task, numbers.get("local"), numbers.get("rank"), numbers.get("pid"), under_mpi)


def _read_prefixes(text: str) -> tuple[str | None, dict[str, int], int]:
    """It returns the host, the numbers by their groups' names in `_PREFIX`, and where the prefixes end."""
    host = None
    numbers: dict[str, int] = {}
    end = 0
    for _ in range(_MOST_PREFIXES):
        prefix = _PREFIX.match(text, end)
        if not prefix:
            break
        group = prefix.lastgroup
        if group == "host":
            if host or _PROGRAMS.fullmatch(prefix[group]):
                break
            host = prefix[group]
        elif group == "rank" and "rank" in numbers and "local" not in numbers:
            # With `--tee` and the role "rank", the launcher's prefix for the local rank looks like torch's own.
            numbers |= {"local": numbers["rank"], "rank": int(prefix[group])}
        elif group:
            numbers.setdefault(group, int(prefix[group]))
        end = prefix.end()
    return host, numbers, end


def stamp_in(text: str) -> datetime | None:
    """It returns the time that the text's author printed."""
    if text.count(":") < 2:
        return None
    found = _STAMP.search(text)
    glog = _GLOG_STAMP.search(text)
    if glog and (not found or glog.start() < found.start()):
        found = glog
    if not found:
        return _dmesg_stamp(text)
    year, month, day, hour, minute, second, fraction = found.groups(default="")
    micro = int(fraction.ljust(6, "0")[:6])
    try:
        return datetime(int(year or YEARLESS), int(month), int(day), int(hour), int(minute), int(second), micro)
    except ValueError:
        return None


def _dmesg_stamp(text: str) -> datetime | None:
    """`dmesg -T` starts a line with "[Mon Jan  5 10:00:00 2026]"."""
    if text[25:26] != "]":
        return None
    try:
        return datetime.strptime(text[1:25], "%a %b %d %H:%M:%S %Y")
    except ValueError:
        return None
