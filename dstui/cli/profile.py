"""`dstui profile` samples a running job, and says where its time goes."""

import json
import os
import signal
import sys
from pathlib import Path

from dstui.cli.output import STDERR, STDOUT, print_paragraphs, say, write_line
from dstui.cli.signals import catch_unless_ignored
from dstui.common.errors import InputError
from dstui.control.profiling import profile_job
from dstui.files.discovery import check_readable
from dstui.records.profile import DEFAULT_SECONDS, Profile
from dstui.report import profile as report
from dstui.rundir import run_names
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session

_READING = 2.0  # seconds for the logs, which may be very long


def profile_command(run: Path | None, pid: int | None, seconds: float | None, as_json: bool) -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that the samplers are ended, as on Ctrl-C
        catch_unless_ignored(number, lambda received, _: sys.exit(128 + received))
    profile = _profile(run, pid, seconds or DEFAULT_SECONDS)
    if as_json:
        write_line(STDOUT, json.dumps(report.profile_record(profile), indent=2))
    else:
        print_paragraphs(STDOUT, report.whole(profile))
    return 0


def _profile(run: Path | None, pid: int | None, seconds: float) -> Profile:
    if run and not pid:
        session = _session_of(run)
        if session.alive:
            _announce(seconds)
        return profile_job(session, seconds)
    if pid and not run:
        from dstui.control.running_process import find_job, profile_found

        found = find_job(pid)
        _announce(seconds)
        return profile_found(found, seconds)
    raise InputError("give either a run or --pid PID (see `dstui profile --help`, and `dstui list` for the runs)")


def _announce(seconds: float) -> None:
    if os.isatty(STDERR):
        say(f"sampling for {seconds:g} s; the job runs on, also after Ctrl-C")


def _session_of(name: Path) -> Session:
    if not run_names.job_in(name):
        check_readable(run_names.resolved(name))
    session = Session(attempt=Attempt(run_names.attempt_named(name).folder.absolute()))
    session.poll(_READING)
    session.home.require_logs()
    return session
