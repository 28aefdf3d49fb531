"""This is the one sanitiser: text from a job never reaches a terminal as a command."""

import re

_ESCAPE = re.compile(
    r"(?P<colour>\x1b\[[0-9;]{0,60}m)"
    r"|\x1b\[[0-?]*[ -/]*[@-~]"
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)"
    r"|\x1b[ -/]*[0-~]"
    r"|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ufeff\ud800-\udfff]"
)


def plain(text: str) -> str:
    """It removes every escape sequence and control character, except tab, carriage return and line feed."""
    return text if text.isprintable() else _ESCAPE.sub("", text)


def coloured(text: str) -> str:
    """It does what `plain` does, but colours stay."""
    return _ESCAPE.sub(r"\g<colour>", text)


def one_line(text: str) -> str:
    return re.sub(r"[\t\r\n]", " ", plain(text))


def decode(data: bytes) -> str:
    return data.decode("utf-8", "replace")
