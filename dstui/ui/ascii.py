"""This module redraws the screen in ASCII, for a terminal that is not UTF-8."""

import os
import sys

from rich.cells import cell_len
from rich.segment import Segment
from textual.color import Color
from textual.filter import LineFilter

from dstui.charts.dots import ascii_for_braille
from dstui.control.start import job_environment

_PAIRS = {
    "╭╮╰╯┌┐└┘┤┬": "+",
    "┊": ":",
    "─▔": "-",
    "│▏▕▎▊▌▐┃": "|",
    "━": "=",
    "▒": "%",
    "▁▂": "_",
    "▃▄": ".",
    "▅▆": "o",
    "▇█": "#",
    "▶▷»→": ">",
    "←": "<",
    "↑": "^",
    "↓": "v",
    "✕": "X",
    "†": "+",
    "◆●": "*",
    "○": "o",
    "■": "]",
    "·…": ".",
    "°": " ",
}
_TABLE = ascii_for_braille() | {ord(glyph): plain for glyphs, plain in _PAIRS.items() for glyph in glyphs}


def needs_ascii() -> bool:
    """A locale that is merely unset, as in most containers, says nothing about the terminal."""
    if os.environ.get("TERM", "").startswith("vt"):
        return True
    variables = job_environment()
    locale = variables.get("LC_ALL") or variables.get("LC_CTYPE") or variables.get("LANG") or "UTF-8"
    encoding = getattr(sys.__stderr__, "encoding", None) or "utf-8"
    return not (_is_utf8(locale) and _is_utf8(encoding))


def _is_utf8(name: str) -> bool:
    return "utf8" in name.lower().replace("-", "")


class Ascii(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [one if one.text.isascii() else Segment(_plain(one.text), one.style) for one in segments]


def _plain(text: str) -> str:
    return "".join(letter if letter.isascii() else "?" * cell_len(letter) for letter in text.translate(_TABLE))
