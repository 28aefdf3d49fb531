"""Keys on the screen of curves, with 20 series of 100,000 points."""

import statistics
import sys

from tests.benchmarks.tools import Pane
from tests.support import metric_files


def keys_for(page):
    """Each key comes with a text that its answer has. The speed is the 21st series."""
    first_page, second_page = f"1-{page} of 21", f"{page + 1}-{min(21, 2 * page)} of 21"
    return [
        ("s", "mean of 1001"),
        ("s", "mean of 4001"),
        ("L", "log"),
        ("h", "at 100000"),
        ("h", "at 9800"),
        (" ", second_page),
        ("\x1b[5~", first_page),
        ("\r", "1 of 21"),
        ("\r", first_page),
        ("w", "steps 50001-"),
        ("w", "steps 90001-"),
    ]


def delays_in(log, size, page):
    pane = Pane([sys.executable, "-m", "dstui", log], size=size)
    try:
        pane.read(30, until="Curves")
        pane.press("C")
        assert pane.read(30, until="of 21 series") < 30
        pane.read(2)
        for key, answer in keys_for(page):
            pane.press(key)
            yield 1000 * pane.read(5, until=answer)
            pane.read(0.3)
    finally:
        pane.close()


def curves(arguments):
    log = metric_files.write(arguments.folder / "train.log", 100_000)
    for size, page in (((120, 40), 6), ((200, 50), 9)):
        delays = list(delays_in(log, size, page))
        figure = f"{statistics.median(delays):.0f} ms, at most {max(delays):.0f} ms"
        yield f"keys at {size[0]}x{size[1]}, with 20 series of 100,000 points", figure
    log.unlink()


ROWS = {"curves": curves}
