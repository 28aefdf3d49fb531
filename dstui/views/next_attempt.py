"""This module says whether an attempt is to follow the one that has ended, and when."""

import math

from dstui.common import words
from dstui.records.diagnosis import Fix
from dstui.records.recording import Recording
from dstui.records.status import Pause
from dstui.records.watch import Watch
from dstui.rundir.liveness import is_watched, now_in


def pause_of(watch: Watch, recording: Recording | None) -> Pause | None:
    pausing = watch.pausing
    if not pausing or not recording or watch.cancelled or not is_watched(watch):
        return None
    return Pause(max(0, math.ceil(pausing.until - now_in(recording))), pausing.fix, pausing.obstacle)


def time_left(pause: Pause) -> str:
    """It returns the words that follow "resuming"."""
    if pause.obstacle:
        return f"within {words.roughly(pause.seconds)}, if it can"
    return f"in {words.roughly(pause.seconds)}" if pause.seconds else "now"


def may_follow(watch: Watch) -> bool:
    """It returns whether the watcher may still start an attempt, which a stop would prevent."""
    if watch.declined or watch.cancelled or watch.retried:
        return False
    return bool(watch.watching and watch.watching.may_run_again and is_watched(watch))


def goes_on_from_a_checkpoint(fix: Fix) -> bool:
    return bool(fix.rerun) and (fix.alone is not None or fix.title.startswith("Resume from "))
