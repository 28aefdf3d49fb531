"""Measure each row of docs/performance.md beside its peer: make bench, or make bench ROWS="scan small"."""

import argparse
import compileall
import os
import tempfile
from pathlib import Path

from tests.benchmarks import checkpoints, curves, hostile, hosts, live, profiling, reading, series
from tests.support.harness import ROOT

ROWS = reading.ROWS | live.ROWS | hosts.ROWS | checkpoints.ROWS | hostile.ROWS | series.ROWS | curves.ROWS
ROWS |= profiling.ROWS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("rows", nargs="*", help=f"default: all of {' '.join(ROWS)}")
parser.add_argument("--log", type=Path, help="a 1 GB log, in place of a generated one")
parser.add_argument("--phrases", type=Path, help="for rg, in place of 293 of the signatures' literals")
arguments = parser.parse_args()
compileall.compile_dir(ROOT / "dstui", quiet=1)
with tempfile.TemporaryDirectory() as folder:
    os.environ |= {"XDG_STATE_HOME": f"{folder}/state", "XDG_CONFIG_HOME": f"{folder}/config", "LC_ALL": "C.UTF-8"}
    arguments.folder = Path(folder)
    for name in arguments.rows or ROWS:
        for work, figure in ROWS[name](arguments):
            print(f"{name:<11}{work}: {figure}", flush=True)
