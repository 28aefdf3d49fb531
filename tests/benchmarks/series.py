"""Opening every series of a long run."""

import sys

from tests.benchmarks.tools import cost
from tests.support import metric_files

OPEN = """
import pathlib, sys
from dstui.session.metrics import metrics_of
print(sum(len(series.steps) for series in metrics_of(pathlib.Path(sys.argv[1])).series.values()), "points")
"""


def measure(folder, steps, times):
    for name, form in zip(metric_files.WRITERS, ("events", "a log", "JSON lines"), strict=True):
        path = metric_files.write(folder / name, steps)
        measured = cost([sys.executable, "-c", OPEN, path], times)
        assert f"{20 * steps} points" in measured.output, measured.output
        yield f"20 series of {steps:,} points as {form} ({path.stat().st_size / 1e6:.0f} MB)", measured
        path.unlink()


def series(arguments):
    yield from measure(arguments.folder, 100_000, 3)
    yield from measure(arguments.folder, 1_000_000, 1)


ROWS = {"series": series}
