"""For a terminal that is not UTF-8."""

import os
import sys

from rich.cells import cell_len
from rich.segment import Segment
from textual.color import Color
from textual.filter import LineFilter

from dstui.control.start import job_environment

_PAIRS = {"╭╮╰╯┌┐└┘": "+", "─▔": "-", "│▏▕▎▊▌▐┃": "|", "━": "=", "▒": "%", "▁▂": "_", "▃▄": ".", "▅▆": "o", "▇█": "#"}
_PAIRS |= {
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
_TABLE = str.maketrans({glyph: plain for glyphs, plain in _PAIRS.items() for glyph in glyphs})


def needs_ascii() -> bool:
    """A locale that is merely unset, as in most containers, says nothing about the terminal."""
    variables = job_environment()
    locale = next(filter(None, map(variables.get, ("LC_ALL", "LC_CTYPE", "LANG"))), "UTF-8")
    encodings = [locale, getattr(sys.__stderr__, "encoding", None) or "utf-8"]
    return os.environ.get("TERM", "").startswith("vt") or not all(
        "utf8" in name.lower().replace("-", "") for name in encodings
    )


class Ascii(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [one if one.text.isascii() else Segment(_plain(one.text), one.style) for one in segments]


def _plain(text: str) -> str:
    return "".join(letter if letter.isascii() else "?" * cell_len(letter) for letter in text.translate(_TABLE))
