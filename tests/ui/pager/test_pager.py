import gzip
from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dstui.session.session import Session
from dstui.ui.pager.annotated import LogAnnotator
from dstui.ui.pager.lines import ERROR, WARNING
from dstui.ui.pager.pager import Pager
from dstui.ui.pager.view import Filters
from tests.support import logs

BARS = [f"{n}0%|#| {n}/10 [00:01<00:01, 2.0it/s]" for n in range(1, 4)]
LONG = "".join(f"[rank{n % 4}]: line {n} {'WARNING' if n % 9000 == 1 else ''}\n" for n in range(40_000))


def pager_of(path, height=50):
    session = Session.open([path], keep_lines=True)
    session.poll()
    pager = Pager(lambda _: None)
    pager.height = height
    pager.show(LogAnnotator().annotate(session))
    return pager


def shown(pager):
    return [entry.line.text for entry in pager.page().entries]


def current(pager):
    log, offset = pager.page().current
    return log.line_at(offset, lambda _: None).text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\x1b[31m[rank3]\x1b[0m\x1bc [/data]\r\n", ["\x1b[31m[rank3]\x1b[0m [/data]"]),
        ("start\n" + "\r".join(BARS * 9000), ["start", BARS[-1]]),
        ("start\n" + "\n\n".join(BARS * 900) + "\nend\n", ["start", BARS[-1], "end"]),
        ("a\n\nb", ["a", "", "b"]),
    ],
    ids=["colours", "one line", "many lines", "blank"],
)
def test_lines_are_as_a_terminal_left_them(lab, text, expected):
    pager = pager_of(lab.write("a.log", text))
    assert shown(pager) == expected
    pager.to_start()
    assert shown(pager) == expected


def test_any_scrolling_shows_the_right_rows(lab):
    path = lab.write("a.log", "".join(f"{n}\n" for n in range(300)))

    @settings(derandomize=True, deadline=None, max_examples=30)
    @given(st.lists(st.integers(-400, 400), max_size=8))
    def check(moves):
        pager, top = pager_of(path, height=10), 590
        pager.rows_of = lambda _: 2
        for rows in moves:
            pager.scroll(rows)
            top, page = max(0, min(590, top + rows)), pager.page()
            assert 2 * int(page.entries[0].line.text) + page.skipped == top

    check()


@pytest.mark.parametrize("encode", [str.encode, lambda text: gzip.compress(text.encode("utf-16"))])
def test_search_goes_both_ways_and_round_the_ends(lab, encode):
    (lab.folder / "a.log").write_bytes(encode(LONG))
    pager = pager_of(lab.folder / "a.log", height=5)
    pager.search, seen = "warning", []
    for forwards in (False, False, True, True):
        pager.find(forwards)
        seen.append(current(pager).split()[2])
    assert (seen, pager.message) == (["36001", "27001", "36001", "1"], "Went on from the start.")
    pager.search = "Warning"
    pager.find(True)
    assert pager.message == "Not found: Warning"


def test_filters_by_rank_and_level(lab):
    pager = pager_of(lab.write("a.log", LONG), height=3)
    pager.filter(Filters(rank=2))
    assert [line.split()[2] for line in shown(pager)] == ["39990", "39994", "39998"]
    pager.filter(Filters(level=WARNING))
    assert [line.split()[2] for line in shown(pager)] == ["18001", "27001", "36001"]
    pager.filter(Filters(level=ERROR))
    assert shown(pager) == []


def test_files_merge_by_time_or_stand_alone(lab):
    for name, first in (("a", 0), ("b", 1)):
        lines = [
            logs.launcher_line(f"{name}{n}", logs.NOON + timedelta(seconds=n)) + "  more\n"
            for n in range(first, 400, 2)
        ]
        lab.write(f"logs/{name}.log", "".join(lines))
    pager = pager_of(lab.folder / "logs", height=4)
    assert [line.split()[-1] for line in shown(pager)] == ["a398", "more", "b399", "more"]
    pager.to_time((logs.NOON + timedelta(seconds=100)).timestamp())
    assert [line.split()[-1] for line in shown(pager)] == ["b99", "more", "a100", "more"]
    pager.filter(Filters(file="b.log"))
    assert [line.split()[-1] for line in shown(pager)] == ["b99", "more", "b101", "more"]


def test_identical_tracebacks_fold_and_errors_are_jumped_between(lab):
    copies = [logs.traceback("KeyError: 'a'", rank).splitlines(keepends=True) for rank in range(3)]
    interleaved = "".join(line for lines in zip(*copies, strict=True) for line in lines)
    pager = pager_of(lab.write("a.log", logs.start(3) + interleaved + logs.kills(1, [300] * 3)))
    assert [entry.note for entry in pager.page().entries if entry.note] == [
        "The same traceback on ranks 1 and 2; z unfolds."
    ]
    assert not any("[rank1]" in line for line in shown(pager))
    assert current(pager) == "[rank0]: KeyError: 'a'"
    pager.to_error(True)
    assert current(pager).endswith("return code = 1")
    pager.filter(replace(pager.view.filters, folded=False))
    assert sum("KeyError" in line for line in shown(pager)) == 3
