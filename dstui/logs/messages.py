"""An exception's message can go on for many lines, which often hold its remedy. This module finds them."""

from dstui.common.clues import Error, Location, ParsedLog
from dstui.common.patterns import lazy_pattern
from dstui.common.text import decode, plain
from dstui.logs.frames import HEADER, OWN_LINE
from dstui.logs.prefixes import split_speakers

_MOST_LINES = 16
_MOST_BYTES = 1 << 14
_OTHER_OUTPUT = lazy_pattern(
    r'File "|During handling of|The above exception|Exception (?:ignored|raised from)|frame #|terminate called'
    r"|(?:ERROR|WARNING|INFO)[: ]|\S{1,300}: \w{0,40}Warning: |Set the environment variable HYDRA|.{0,80}\d%\|"
)
_GOES_ON_AFTER_A_GAP = lazy_pattern(r"(?i)install|please|you (?:can|should|may|need)|\btry\b|make sure|\bto fix\b")


def whole_message(log: ParsedLog, error: Error) -> str:
    """It returns the message with its further lines, as far as the log's tail holds them."""
    start = len(log.tail) - (log.size - _first_line(log, error).offset)
    if start < 0 or not error.exception:
        return error.message
    lines = [error.message]
    follows_a_gap = False
    starts_the_log = _first_line(log, error).line == 1  # a paste may have lost its first line's rank
    for line in plain(decode(log.tail[start : start + _MOST_BYTES])).split("\n")[1:]:
        parts = split_speakers(line)
        if not parts:
            follows_a_gap = True
            continue
        speaker, content = parts[0]
        if speaker.rank != error.rank and not (starts_the_log and error.rank is None):
            continue  # another rank's, or the launcher's
        if len(lines) >= _MOST_LINES or _ends_it(content, error):
            break
        if follows_a_gap and error.rank is None and not _goes_on(lines[-1], content):
            break
        lines.append(content)
        follows_a_gap = False
    return "\n".join(filter(None, lines))


def _first_line(log: ParsedLog, error: Error) -> Location:
    """An error stands at a later line of its message if a signature has matched there."""
    later = (clue.continues for clue in reversed(log.clues) if isinstance(clue, Error) and clue.at == error.at)
    return next(later, None) or error.at


def _ends_it(content: str, error: Error) -> bool:
    is_another_copy = content.startswith(f"{error.exception}:")
    return is_another_copy or HEADER in content or bool(OWN_LINE.match(content) or _OTHER_OUTPUT.match(content))


def _goes_on(before: str, content: str) -> bool:
    return not before or before.endswith(":") or bool(_GOES_ON_AFTER_A_GAP.search(content))
