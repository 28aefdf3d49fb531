"""Judging a large checkpoint."""

from tests.benchmarks.tools import cost
from tests.support import checkpoints as write
from tests.support import logs
from tests.support.harness import DSTUI

RANKS = 497  # each has a shard and a random state, which with the six other files makes 1,000


def checkpoint(arguments):
    folder = write.trainer(arguments.folder / "saved/out", 20, ranks=RANKS, hole=500 * 10**9 // RANKS)
    files = [file for file in folder.rglob("*") if file.is_file()]
    log = arguments.folder / "saved/train.log"
    saving = "Saving model checkpoint to out/checkpoint-20\n"
    log.write_text(write.trainer_lines(1, 20) + saving + logs.traceback("ValueError: no more", 0))
    measured = cost([DSTUI, "diagnose", log], 5)
    assert "The last whole checkpoint" in measured.output
    yield f"diagnose with {len(files)} files of {sum(file.stat().st_size for file in files) / 1e9:.0f} GB", measured


ROWS = {"checkpoint": checkpoint}
