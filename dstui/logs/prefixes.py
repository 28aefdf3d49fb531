"""Take off what launchers and log collectors put before a line, and keep what it says about who and when."""

import re
from datetime import datetime

from dstui.common.clues import YEARLESS
from dstui.common.frozen import frozen

_PREFIX = re.compile(
    r"\s{0,400}(?:"
    r"\[rank(?P<rank>\d{1,6})\]:"
    r"|\[default(?P<local>\d{1,4})\]:"
    r"|\[\d{1,9},(?P<mpi>\d{1,6})\]<std(?:out|err)>:"
    r"|\[\d{1,9}\](?=\s|$)"
    r"|(?P<task>\d{1,6}):(?=\s|$|\[)"
    r"|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.,\d]{0,12}(?:Z|[+-]\d\d:?\d\d)?(?: std(?:out|err) [FP])?(?=\s|$)"
    r"|(?:[A-Z][a-z]{2} [ \d]\d )?\d\d:\d\d:\d\d[.,\d]{0,12}(?: [\w.-]{1,63} [\w.-]{1,63}\[\d{1,9}\]:)?(?=\s|$)"
    r"|\[(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[.,\d]{0,12}Z?\](?=\s|$)(?! \[[A-Z]+\]| torch\.)"
    r"|\([\w.:-]{1,60} pid=\d{1,9}(?:, ip=[\d.]{7,15})?\)"
    r"|>(?= |$)|\d{1,9}\t"
    r"|\[pod/[^\]\s]{1,200}\]"
    r"|[\w.-]{1,63}[-_]\d{1,4} +\|"
    r"|(?!\S{0,80}(?:error|timeout|exception):)(?P<host>[a-z0-9][a-z0-9._-]{0,80}):(?= |$)(?! line \d)"
    r")"
)
_GLUED_RANK = re.compile(r"(?<!\]:)(?=\[(?:rank|default)\d{1,6}\]:)")
_STAMP = re.compile(r"(\d{4})-(\d\d)-(\d\d)[ T_](\d\d):(\d\d):(\d\d)(?:[.,](\d{1,9}))?")
_GLOG_STAMP = re.compile(r"(?<![A-Za-z])[IWEF]()(\d\d?)(\d\d) (\d\d):(\d\d):(\d\d)\.(\d{1,9})")
# These look like pdsh's host prefix, and are part of the message.
_PROGRAMS = re.compile(
    r"srun|slurmstepd|sbatch|wandb|usage|s?sh|bash|ninja|warning|error|fatal|libgomp|nvcc|ld|pdsh|python3?"
)


@frozen
class Speaker:
    host: str | None = None
    task: int | None = None  # Slurm's or MPI's number, which is a rank only if it runs no launcher
    local_rank: int | None = None
    rank: int | None = None


def split_speakers(text: str) -> list[tuple[Speaker, str]]:
    """The line's parts, each without its prefixes. One rank's output is often glued to another's."""
    parts: list[tuple[Speaker, str]] = []
    outer = Speaker()
    for part in _GLUED_RANK.split(text) if "]:" in text else [text]:
        found: dict[str, str] = {}
        position = 0
        for _ in range(8):
            if not (match := _PREFIX.match(part, position)):
                break
            if match["host"] and (_PROGRAMS.fullmatch(match["host"]) or "host" in found):
                break
            position = match.end()
            if match.lastgroup:
                found.setdefault(match.lastgroup, match[match.lastgroup])
        numbers = {name: int(value) for name, value in found.items() if name != "host"}
        speaker = Speaker(
            host=outer.host if parts or outer.host else found.get("host"),
            task=numbers.get("task", numbers.get("mpi", outer.task)),
            local_rank=numbers.get("local"),
            rank=numbers.get("rank"),
        )
        if not parts:
            outer = speaker
        if content := part[position:].strip():
            parts.append((speaker, content))
    return parts


def stamp_in(text: str) -> datetime | None:
    """The time that the text's author printed."""
    matches = [match for pattern in (_STAMP, _GLOG_STAMP) if (match := pattern.search(text))]
    if not matches:
        try:
            return datetime.strptime(text[1:25], "%a %b %d %H:%M:%S %Y") if text[25:26] == "]" else None  # dmesg -T
        except ValueError:
            return None
    year, month, day, hour, minute, second, fraction = min(matches, key=lambda match: match.start()).groups()
    micro = int((fraction or "").ljust(6, "0")[:6])
    try:
        return datetime(int(year or YEARLESS), int(month), int(day), int(hour), int(minute), int(second), micro)
    except ValueError:
        return None
