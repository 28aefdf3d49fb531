"""What Slurm says about how a job ended: from its accounting, or for some minutes from its controller."""

import os
import re
import shutil
import subprocess
import time
from contextlib import suppress
from functools import partial

from dstui.records.watch import Accounted

_TIMEOUT = 3.0
_FIELDS = "JobIDRaw,State,Start,End,Timelimit,WorkDir"
_SLACK = 300  # seconds, for the clocks and for the time between SIGTERM and SIGKILL


def account_of(job: str, moment: float) -> Accounted | None:
    """Of the run with this id that covers the moment: ids are reused, and a requeued job has several runs."""
    if not re.fullmatch(r"[0-9]{1,12}", job):
        return None
    for source in (partial(_from_accounting, moment=moment), _from_controller):
        runs = [run for run in source(job) if run.began - _SLACK <= moment <= (run.ended or moment) + _SLACK]
        if run := next((run for run in reversed(runs) if run.began <= moment), runs[0] if runs else None):
            return run
    return None


def _from_accounting(job: str, moment: float) -> list[Accounted]:
    rows = [line.split("|", 5) for line in _run("sacct", "-j", job, "-DnP", "-o", _FIELDS).splitlines()]
    rows = [row for row in rows if len(row) == 6 and row[2].isdecimal()]
    steps = [row[1] for row in rows if row[0] != job and row[3].isdecimal() and -5 < float(row[3]) - moment < 60]
    found = []
    for _, state, began, ended, limit, folder in (row for row in rows if row[0] == job):
        end = float(ended) if ended.isdecimal() else None
        state = "OUT_OF_MEMORY" if state in ("FAILED", "COMPLETED", "RUNNING") and "OUT_OF_MEMORY" in steps else state
        found.append(Accounted(time.time(), job, state, float(began), end, limit, folder))
    return found


def _from_controller(job: str) -> list[Accounted]:
    fields = dict(re.findall(r"(?<!\S)(\w+)=(\S*)", _run("scontrol", "show", "job", job)))
    if not fields.get("StartTime", "").isdecimal():
        return []
    state, ended = fields.get("JobState", ""), fields.get("EndTime", "")
    if state == "COMPLETING":  # which hides the final state while the job's processes end
        state = {"TimeLimit": "TIMEOUT", "OutOfMemory": "OUT_OF_MEMORY"}.get(fields.get("Reason", ""), "RUNNING")
    end = float(ended) if ended.isdecimal() and state != "RUNNING" else None
    began, limit = float(fields["StartTime"]), fields.get("TimeLimit", "")
    return [Accounted(time.time(), job, state, began, end, limit, fields.get("WorkDir", ""))]


def _run(program: str, *arguments: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        if path := shutil.which(program):
            return subprocess.run(
                [path, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=os.environ | {"SLURM_TIME_FORMAT": "%s"},
                timeout=_TIMEOUT,
            ).stdout.decode(errors="replace")
    return ""
