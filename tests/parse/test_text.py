import re

from hypothesis import given, settings
from hypothesis import strategies as st

from dstui.parse.recent_lines import RecentLines
from dstui.parse.text import coloured, plain


def shown(text):
    recent = RecentLines("log")
    recent.feed(text.encode())
    return [(line.number, line.text) for line in recent.lines()]


@settings(derandomize=True)
@given(st.text("\x1b[]0;?mcJ\x07\x9b\\P a"))
def test_only_colours_survive(text):
    assert not re.search("[\x1b\x07\x9b]", plain(text))
    assert not re.search("[\x1b\x07\x9b]", re.sub(r"\x1b\[[0-9;]*m", "", coloured(text)))


def test_colours_and_brackets_stay():
    assert shown("\x1b[31m[rank3]\x1b[0m\x1bc [/data]\r\n") == [(1, "\x1b[31m[rank3]\x1b[0m [/data]")]


def test_a_progress_bar_takes_one_line_however_it_was_saved():
    bars = [f"{n}0%|#| {n}/10 [00:01<00:01, 2.0it/s]" for n in range(1, 4)]
    assert shown("start\n" + "\r".join(bars)) == [(1, "start"), (2, bars[-1])]
    assert shown("start\n" + "\n\n".join(bars) + "\nend\n") == [(1, "start"), (6, bars[-1]), (7, "end")]
