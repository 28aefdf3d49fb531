"""This module asks Slurm how a job ended: its accounting, or for some minutes its controller."""

import os
import re
import shutil
import subprocess
import time
from contextlib import suppress
from dataclasses import replace

from dstui.records.watch import Accounted

_TIMEOUT = 3.0
_FIELDS = "State,Start,End,Timelimit,WorkDir"
_SLACK = 300  # seconds, for the clocks and for the time between SIGTERM and SIGKILL


def account_of(job: str, moment: float) -> Accounted | None:
    """It returns the run with this id that covers the moment: ids are reused, and a requeued job has several runs.

    An array's task has a number of its own, and also the name 1234_7. One task's number is the whole array's too, and
    Slurm answers that with every task.
    """
    if not re.fullmatch(r"[0-9]{1,12}(?:_[0-9]{1,7})?", job):
        return None
    return _covering(_from_accounting(job, moment), moment) or _covering(_from_controller(job), moment)


def _covering(runs: list[Accounted], moment: float) -> Accounted | None:
    near = [run for run in runs if run.began - _SLACK <= moment <= (run.ended or moment) + _SLACK]
    for run in reversed(near):
        if run.began <= moment:
            return run
    return near[0] if near else None


def _from_accounting(job: str, moment: float) -> list[Accounted]:
    runs = []
    a_step_ran_out_of_memory = False
    for step, state, began, ended, limit, folder in _accounting_rows(job):
        end = float(ended) if ended.isdecimal() else None
        if step == job:
            runs.append(Accounted(time.time(), job, state, float(began), end, limit, folder))
        elif step.startswith(f"{job}.") and state == "OUT_OF_MEMORY" and end is not None and -5 < end - moment < 60:
            a_step_ran_out_of_memory = True
    if a_step_ran_out_of_memory:
        return [_with_a_step_out_of_memory(run) for run in runs]
    return runs


def _accounting_rows(job: str) -> list[list[str]]:
    """It returns the id and _FIELDS for each run and each step that has started."""
    fields = f"{'JobID' if '_' in job else 'JobIDRaw'},{_FIELDS}"
    rows = [line.split("|", 5) for line in _run("sacct", "-j", job, "-DnP", "-o", fields).splitlines()]
    return [row for row in rows if len(row) == 6 and row[2].isdecimal()]


def _with_a_step_out_of_memory(run: Accounted) -> Accounted:
    """The step's state says more than these states of the whole job."""
    if run.state in ("FAILED", "COMPLETED", "RUNNING"):
        return replace(run, state="OUT_OF_MEMORY")
    return run


def _from_controller(job: str) -> list[Accounted]:
    fields = _controllers_record(job)
    if not fields.get("StartTime", "").isdecimal():
        return []
    state = fields.get("JobState", "")
    ended = fields.get("EndTime", "")
    if state == "COMPLETING":  # which hides the final state while the job's processes end
        state = {"TimeLimit": "TIMEOUT", "OutOfMemory": "OUT_OF_MEMORY"}.get(fields.get("Reason", ""), "RUNNING")
    end = float(ended) if ended.isdecimal() and state != "RUNNING" else None
    began = float(fields["StartTime"])
    limit = fields.get("TimeLimit", "")
    return [Accounted(time.time(), job, state, began, end, limit, fields.get("WorkDir", ""))]


def _controllers_record(job: str) -> dict[str, str]:
    for record in re.split(r"(?m)^(?=JobId=)", _run("scontrol", "show", "job", job)):
        fields = dict(re.findall(r"(?<!\S)(\w+)=(\S*)", record))
        if job in (fields.get("JobId"), f"{fields.get('ArrayJobId')}_{fields.get('ArrayTaskId')}"):
            return fields
    return {}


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
