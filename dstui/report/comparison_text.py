"""This module lays a comparison out for a terminal: the runs, their figures, what differs, and the curves."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from string import ascii_uppercase
from typing import NamedTuple

from dstui.charts.cells import Row, line_role, name_in, row_width, width_of
from dstui.charts.text import as_text, overlay_lines
from dstui.common import words
from dstui.common.frozen import frozen
from dstui.common.text import one_line, plain
from dstui.job.differences import NOT_SET, Difference
from dstui.job.setting_values import Value
from dstui.report.compared_run import ComparedRun
from dstui.report.comparison import Comparison, Losses, Point
from dstui.views.progress import pace_label

MOST_RUNS = len(ascii_uppercase)
_UNKNOWN = "?"
_GAP = 2
_WIDEST_CELL = 24  # a longer value gets lines of its own
_LONGEST_VALUE = 400
_MOST_VERSIONS = 10
_LOWEST_CHART, _HIGHEST_CHART = 8, 20
_NARROWEST_CHART = 38
_WIDTH_FOR_A_RUN = 12  # in a chart's title


@frozen
class Page:
    width: int
    height: int
    colour: bool = False
    ascii_only: bool = False


class _Entry(NamedTuple):
    name: str
    cells: list[str]
    is_heading: bool = False


def comparison_lines(comparison: Comparison, curves: Sequence[str], page: Page) -> list[str]:
    """`curves` names the series to draw."""
    width = page.width
    differences, left_out = _shown_differences(comparison.differences)
    settings = [_setting(one, comparison.runs) for one in differences]
    short = [entry for entry in settings if max(map(width_of, entry.cells)) <= min(_WIDEST_CELL, width // 3)]
    heading = _Entry("What differs", [""] * len(comparison.runs), is_heading=True)
    figures = _figures(comparison)
    tables = list(_tables([*figures, heading, *short], width))
    if len(tables) > 1 or not short:  # a setting's values must stay together
        tables, short = list(_tables(figures, width)), []
    blocks = [
        _legend(comparison.runs, width),
        *tables,
        _listed([entry for entry in settings if entry not in short], width, has_heading=not short),
        [[(line, "")] for note in _notes(comparison, left_out) for line in _wrapped(note, width)],
    ]
    texts = [as_text(block, page.colour, page.ascii_only) for block in blocks]
    lines = [line for text in texts if text for line in ("", *text)][1:]
    return lines + _charts(comparison, curves, page, free_rows=page.height - len(lines) - 1)


def _letter(index: int, width: int = 0) -> tuple[str, str]:
    return ascii_uppercase[index].ljust(width), line_role(index)


def _legend(runs: Sequence[ComparedRun], width: int) -> list[Row]:
    rows = [[_letter(index, 2), (name_in(run.name, width - 2), "")] for index, run in enumerate(runs)]
    in_one = [span for row in rows for span in (("   ", ""), *row)][1:]
    return [in_one] if row_width(in_one) <= width else rows


def _figures(comparison: Comparison) -> list[_Entry]:
    """A row that is unknown for every run is left out."""
    runs = comparison.runs
    rows: list[tuple[str, list[str | None]]] = [
        ("outcome", [run.outcome for run in runs]),
        ("cause", [run.cause or "" for run in runs]),
        ("dead run", [_dead_since(run) for run in runs]),
        ("step", [_steps(run) for run in runs]),
        *_loss_rows("loss", comparison.training, comparison.common_step),
        *_loss_rows("eval loss", comparison.evaluation, comparison.common_step),
        ("speed", [pace_label(pace) if (pace := run.progress.steps_per_second) else None for run in runs]),
        ("samples/s", [f"{rate:.4g}" if (rate := run.progress.samples_per_second) else None for run in runs]),
        ("time", [None if run.seconds is None else words.duration(run.seconds) for run in runs]),
        ("GPU peak", [words.size(run.gpu_memory) if run.gpu_memory else None for run in runs]),
        ("host peak", [words.size(run.host_memory) if run.host_memory else None for run in runs]),
    ]
    return [_Entry(name, [_UNKNOWN if cell is None else cell for cell in cells]) for name, cells in rows if any(cells)]


def _dead_since(run: ComparedRun) -> str:
    if not run.dead_run:
        return ""
    return "yes" if run.dead_run.step is None else f"since {run.dead_run.step}"


def _steps(run: ComparedRun) -> str | None:
    step, total = run.progress.step, run.progress.total
    if step is None:
        return None
    return f"{step}/{total}" if total else str(step)


def _loss_rows(name: str, losses: Sequence[Losses], common: int | None) -> Iterator[tuple[str, list[str | None]]]:
    yield name, [_loss(one.last) for one in losses]
    if any(one.best and one.best != one.last for one in losses):
        yield "  best", [_loss(one.best) for one in losses]
    if any(one.common and one.last and one.common.step != one.last.step for one in losses):
        steps = {one.common.step for one in losses if one.common}
        label = f"  at step {steps.pop()}" if len(steps) == 1 else f"  by step {common}"
        yield label, [_loss(one.common) for one in losses]


def _loss(point: Point | None) -> str | None:
    return f"{point.value:#.4g}".removesuffix(".") if point else None


def _shown_differences(differences: Sequence[Difference]) -> tuple[list[Difference], int]:
    """Two environments can differ in hundreds of packages. It also returns how many are left out."""
    versions = [one for one in differences if one.source == "versions"]
    settings = [one for one in differences if one.source != "versions"]
    return settings + versions[:_MOST_VERSIONS], len(versions[_MOST_VERSIONS:])


def _setting(difference: Difference, runs: Sequence[ComparedRun]) -> _Entry:
    pairs = zip(difference.values, runs, strict=True)
    return _Entry(difference.name, [_cell(value, difference, run) for value, run in pairs])


def _cell(value: Value | None, difference: Difference, run: ComparedRun) -> str:
    if value is None:
        is_all_known = not {"arguments", difference.source} & set(run.settings.unknown)
        has_none = (
            difference.source in ("deepspeed", "accelerate") and not run.settings.section(difference.source).values
        )
        return "no config" if is_all_known and has_none else _UNKNOWN
    if value == NOT_SET:
        return "not installed" if difference.source == "versions" else "not set"
    text = name_in(value.text, _LONGEST_VALUE) or '""'
    return f"{text} (default)" if value.is_default else text


def _tables(entries: list[_Entry], width: int) -> Iterator[list[Row]]:
    """The runs that do not fit beside each other go into further tables."""
    if not entries:
        return
    widths = [max(1, *map(width_of, cells)) + _GAP for cells in zip(*(entry.cells for entry in entries), strict=True)]
    longest = max(width_of(entry.name) for entry in entries) + _GAP
    names = min(longest, max(width + _GAP - sum(widths), width * 2 // 5))
    for columns in _groups(widths, width + _GAP - names):
        rows: list[Row] = [[(" " * names, ""), *(_letter(index, widths[index]) for index in columns)]]
        for entry in entries:
            if entry.is_heading or any(entry.cells[index] for index in columns):
                cells = [_padded(entry.cells[index], widths[index]) for index in columns]
                rows += _table_rows(entry, names, cells, width)
        yield rows


def _groups(widths: list[int], room: int) -> list[range]:
    """The tables get about as many runs each."""
    count = len(widths)
    for tables in range(1, count):
        size = -(-count // tables)
        groups = [range(start, min(count, start + size)) for start in range(0, count, size)]
        if all(sum(widths[group.start : group.stop]) <= room for group in groups):
            return groups
    return [range(index, index + 1) for index in range(count)]


def _table_rows(entry: _Entry, names: int, cells: list[str], width: int) -> list[Row]:
    if entry.is_heading:
        return [[], [(entry.name, "title")]]
    spans = [
        (cell, "failure" if entry.name == "outcome" and cell.strip() in ("failed", "hung") else "") for cell in cells
    ]
    if width_of(entry.name) + _GAP <= names:
        return [[(_padded(name_in(entry.name, names), names), ""), *spans]]
    return [[(name_in(entry.name, width), "")], [(" " * names, ""), *spans]]


def _listed(entries: list[_Entry], width: int, has_heading: bool) -> list[Row]:
    rows: list[Row] = [[("What differs", "title")]] if entries and has_heading else []
    for entry in entries:
        rows.append([(name_in(entry.name, width), "")])
        for value in dict.fromkeys(entry.cells):
            letters = [_letter(index, 2) for index, cell in enumerate(entry.cells) if cell == value]
            indent = 3 + 2 * len(letters)
            first, *rest = _pieces(value, max(10, width - indent))
            rows += [[("  ", ""), *letters, (f" {first}", "")], *([(" " * indent + piece, "")] for piece in rest)]
    return rows


def _notes(comparison: Comparison, left_out: int) -> list[str]:
    unknown: dict[str, list[str]] = {}
    problems = []
    for letter, run in zip(ascii_uppercase, comparison.runs, strict=False):
        if sources := comparison.unknown_of(run):
            unknown.setdefault(words.listing(sources), []).append(letter)
        problems += [f"{letter}: {problem}" for problem in comparison.problems_of(run)]
    notes = []
    if not comparison.differences:
        notes.append("No known setting or version differs." if unknown else "No setting or version differs.")
    if left_out:
        notes.append(f"Further versions that differ: {left_out}. --json lists them.")
    for names, letters in unknown.items():
        notes.append(f"Not compared where unknown: the {names} of {words.listing(letters)}.")
    return notes + problems


def _charts(comparison: Comparison, curves: Sequence[str], page: Page, free_rows: int) -> list[str]:
    """They stand beside each other and are as low as it takes for the table to stay in view, if it can."""
    if not curves:
        return []
    narrowest = max(_NARROWEST_CHART, _WIDTH_FOR_A_RUN * (len(comparison.runs) + 1))
    across = 2 if len(curves) > 1 and page.width >= 2 * (narrowest + _GAP) else 1
    starts = range(0, len(curves), across)
    height = min(max(free_rows // len(starts) - 1, _LOWEST_CHART), _HIGHEST_CHART)
    each = replace(page, width=(page.width + _GAP) // across - _GAP, height=height)
    lines = []
    for start in starts:
        charts = [_chart(comparison, name, each) for name in curves[start : start + across]]
        rows = zip_longest(*charts, fillvalue="")
        lines += ["", *("".join(_padded(part, each.width + _GAP) for part in row).rstrip() for row in rows)]
    return lines


def _chart(comparison: Comparison, name: str, page: Page) -> list[str]:
    having = [(index, run) for index, run in enumerate(comparison.runs) if name in run.metrics.series]
    lines = overlay_lines(
        comparison.redact(name),
        [(run.name, run.metrics.series[name]) for _, run in having],
        page.width,
        height=page.height,
        colour=page.colour,
        ascii_only=page.ascii_only,
        markers=[ascii_uppercase[index] for index, _ in having],
    )
    return lines[: page.height] if len(having) == len(comparison.runs) else lines  # the legend above holds for it


def _padded(text: str, width: int) -> str:
    return text + " " * (width - width_of(plain(text)))


def _wrapped(text: str, width: int) -> list[str]:
    return [piece for line in textwrap.wrap(one_line(text), width) for piece in _pieces(line, width)]


def _pieces(text: str, width: int) -> list[str]:
    pieces = [""]
    for letter in text:
        if width_of(pieces[-1] + letter) > width:
            pieces.append("")
        pieces[-1] += letter
    return pieces
