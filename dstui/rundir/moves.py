"""This module finds where a recording goes on after its run directory was deleted."""

import os
import time
from pathlib import Path

from dstui.common.home import spare_folder
from dstui.rundir.event_file import read_start
from dstui.rundir.run_directory import Attempt, runs_folder

_PATIENCE = 10.0  # seconds for the recorder to notice the loss and to make the copy
PREFIX = "moved-"


def places_for(job_id: str) -> tuple[Path, Path]:
    """It returns the run directories that the job's recording can have moved to: the usual one, and a spare."""
    return runs_folder() / f"{PREFIX}{job_id}", spare_folder() / "runs" / f"{PREFIX}{job_id}"


def moved_attempt(attempt: Attempt, job_id: str) -> Attempt | None:
    for run in places_for(job_id):
        moved = Attempt(run / "hosts" / attempt.host / attempt.folder.name)
        if moved != attempt and os.path.exists(moved.events):
            return moved
    return None


def wait_for_move(attempt: Attempt, job_id: str) -> Attempt:
    """It returns the attempt's present folder, and waits only while the old one is gone and the new one is missing."""
    deadline = time.monotonic() + _PATIENCE
    while not (moved := moved_attempt(attempt, job_id)):
        recording = read_start(attempt.events)
        if (recording and recording.job_id == job_id) or time.monotonic() > deadline:
            return attempt
        time.sleep(0.02)
    return moved
