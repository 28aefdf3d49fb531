"""This module finds the metric files in a folder, and those of a recorded run."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress

from dstui.checkpoints.names import step_of_checkpoint
from dstui.records.recording import Recording
from dstui.session.metric_files import CLOCK_ERROR, files_below, files_of
from dstui.session.series.sources import kind_of, kind_of_file

_MOST_FILES = 500
_AT_ONCE = 3.0  # seconds within which files were copied, and so have no order


def files_in(folder: str) -> list[str]:
    paths = [entry.path for entry, _ in files_below(folder, enters_checkpoints=True) if kind_of(entry.name)]
    return sorted(paths, key=modified)[-_MOST_FILES:]


def files_of_run(recording: Recording, output_folders: list[str]) -> list[str]:
    """An event file names its process. Of the others, those count that were last written during the run."""
    began = recording.started.time
    leeway = CLOCK_ERROR if output_folders else 0  # below the working folder, it may be the next job's
    end = recording.last_time + leeway if recording.ended else math.inf
    found = [
        os.path.realpath(path) for folder in output_folders or [recording.started.cwd] for path in files_in(folder)
    ]
    timed = [path for path in found if kind_of(os.path.basename(path)) in ("state", "monitor")]
    own = [path for path in timed if began < modified(path) <= end]
    return list(dict.fromkeys([*files_of(recording, output_folders), *own]))[-_MOST_FILES:]


def latest_states_first(paths: Iterable[str]) -> list[str]:
    times = {path: modified(path) for path in paths if is_state(path)}
    newest = max(times.values(), default=0)

    def order(path: str) -> tuple[float, float]:
        step = step_of_checkpoint(os.path.dirname(path))
        return newest if times[path] > newest - _AT_ONCE else times[path], math.inf if step is None else step

    return sorted(times, key=order, reverse=True)


def is_state(path: str) -> bool:
    return kind_of_file(path) == "state"


def modified(path: str) -> float:
    with suppress(OSError):
        return os.stat(path).st_mtime
    return 0
