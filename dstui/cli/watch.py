"""This module has the commands that watch: `dstui -- CMD`, `dstui PATH`, `dstui` alone and `dstui demo`."""

import errno
import gc
import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from dstui.cli import plain
from dstui.cli.leave import announce_rerun, leave
from dstui.cli.options import Options
from dstui.cli.output import STDERR, STDOUT, say
from dstui.cli.passthrough import Passthrough
from dstui.cli.signals import Signals, catch_unless_ignored
from dstui.common import words
from dstui.common.errors import reason
from dstui.control import start
from dstui.control.reviver import Reviver
from dstui.control.start import JobStart
from dstui.control.status_backup import StatusBackup
from dstui.job.launchers import spans_nodes
from dstui.probes import roles
from dstui.probes.lifeline import why_leaving_ends_the_job
from dstui.recorder import membership, standard_input
from dstui.recorder.helper_process import ignored_signals
from dstui.records.recording import job_name
from dstui.records.watch import Checked, WatchOptions
from dstui.rundir import run_directory, run_names
from dstui.rundir.event_file import append_event, read_recording
from dstui.rundir.liveness import is_local
from dstui.rundir.moves import wait_for_move
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session

if TYPE_CHECKING:
    from dstui.ui.themes import Themes

_TOO_LITTLE_DISK = words.MIB // 4
_LITTLE_DISK = 256 * words.MIB
_SCREEN_PATIENCE = 1.0  # seconds of further reading after `q`


def demo_command(options: Options) -> int:
    return run_command([sys.executable, str(Path(__file__).parents[1] / "demo" / "launcher.py")], options, check=False)


def run_command(command: list[str], options: Options, check: bool = True) -> int:
    # Whatever can be refused is refused before the job starts.
    themes = screen_themes(options)
    if not shutil.which(command[0]):
        raise start.refusal(command[0], None if "/" in command[0] and os.path.exists(command[0]) else errno.ENOENT)
    stdin = standard_input.take_over()
    job = JobStart(run_names.new_job_id(), tuple(command), ".", start.job_environment(), ignored_signals(), stdin)
    if options.run_dir and options.watch_options.resumes.limit:
        from dstui.cli.requeue import going_on

        job, start_resumed = going_on(replace(job, cwd=os.getcwd()), options.run_dir, options.watch_options)
        if start_resumed:
            return start_and_watch(start_resumed, job.job_id, themes, options)
    warnings = _warn_before(command, options) if check else []
    return start_and_watch(lambda: _start(job, options, warnings), job.job_id, themes, options)


def start_and_watch(start_job: Callable[[], Attempt], job_id: str, themes: "Themes | None", options: Options) -> int:
    """It returns the exit status of `dstui -- CMD`."""
    lifeline = why_leaving_ends_the_job()
    signals = Signals(began_on_screen=themes is not None, lifeline=lifeline)
    attempt = start_job()
    backup = StatusBackup(read_recording(attempt.events, processes_only=True))
    signals.forward_to(attempt, job_id)
    reviver = Reviver([], None, job_id=job_id)
    if themes:
        session = Session(attempt=attempt, keep_lines=True)
        has_left = _show_screen(session, reviver, themes, lifeline, options)
        attempt = wait_for_move(session.attempt or attempt, job_id)
        if has_left:
            backup.record(attempt)
            session.show(attempt)
            return leave(session, STDOUT, patience=_SCREEN_PATIENCE)
        signals.screen_is_gone()
    say(f"recording in {attempt.run}")
    return _follow_to_the_end(attempt, backup, reviver, signals, options, from_end=themes is not None)


def _follow_to_the_end(
    attempt: Attempt, backup: StatusBackup, reviver: Reviver, signals: Signals, options: Options, from_end: bool
) -> int:
    """It passes on the output of the attempt and of its reruns, and returns the exit status."""
    stay = bool(signals.lifeline)
    while True:
        with Passthrough(from_end) as output:
            attempt = plain.follow(attempt, [], reviver, output, signals.leave, stay) or attempt
        backup.record(attempt)
        later = plain.next_attempt(attempt, signals.leave, stay) if options.watch_options.outlast_the_job else None
        if not later:
            return leave(Session(attempt=attempt), STDERR, seen_status=backup.status)
        backup = StatusBackup(read_recording(later.events, processes_only=True))
        announce_rerun(Session(attempt=attempt), later)
        attempt = later
        from_end = False


def _warn_before(command: list[str], options: Options) -> list[Checked]:
    from dstui.cli.doctor import warnings_before

    warnings = warnings_before(command)
    for warning in warnings:
        say(f"warning: {warning.detail}")
    if warnings:
        say("starting all the same; `dstui doctor -- CMD` shows the fixes")
    if options.watch_options.retries and spans_nodes(command):
        say("warning: --retry does not run a job on several nodes again")
    return warnings


def pick_command(options: Options) -> int:
    from dstui.cli.runs import list_command
    from dstui.control.listing import entries

    if not (themes := screen_themes(options)) or not (found := entries(most_finished=30)):
        return list_command(as_json=False, most_finished=30)
    from dstui.ui.picker import Picker

    try:
        chosen = Picker(found, themes).run()
    except Exception as error:
        say(f"the screen failed ({type(error).__name__}: {error}); here is the list")
        return list_command(as_json=False, most_finished=30)
    if not chosen:
        return 0
    if chosen.run and chosen.job_id and chosen.shares_its_run:
        return attach_command([Path(job_name(chosen.run, chosen.job_id))], None, options)
    return attach_command([chosen.run] if chosen.run else [], chosen.pid, options)


def attach_command(paths: Sequence[Path], pid: int | None, options: Options) -> int:
    themes = screen_themes(options)
    session = Session.open(paths, keep_lines=bool(themes))
    reviver = Reviver(session.paths, options.run_dir, options.given, options.watch_options)
    if pid:
        session.show(reviver.attach_to(pid))
    session.poll(seconds=0)
    session.home.require_logs()
    if options.given != WatchOptions() and not _runs_here(session):
        say("warning: no process of this job runs here now, so --notify and the hang options wait for one")
    if themes and _show_screen(session, reviver, themes, None, options):
        leave(session, STDOUT, patience=_SCREEN_PATIENCE)
    else:
        _follow_attached(session, reviver, options)
    return 0


def _runs_here(session: Session) -> bool:
    if session.recording:
        return is_local(session.recording) and session.alive
    return bool(membership.writing(session.home.found))


def _follow_attached(session: Session, reviver: Reviver, options: Options) -> None:
    # This job is not dstui's own, so a signal only ends the watching.
    told_to_leave = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        catch_unless_ignored(number, lambda *_: told_to_leave.set())
    with Passthrough() as output:
        attempt = plain.follow(session.attempt, session.paths, reviver, output, told_to_leave, stay=False)
    if attempt and options.watch_options.notify:
        plain.next_attempt(attempt, told_to_leave, stay=False)
    session = Session(session.paths, attempt)
    session.home.writers_alive = reviver.writers_alive and not attempt
    leave(session, STDERR)


def screen_themes(options: Options) -> "Themes | None":
    if not options.has_screen:
        return None
    from dstui.ui.themes import load_themes

    return load_themes(options.theme, options.default_theme)


def _start(job: JobStart, options: Options, warnings: list[Checked]) -> Attempt:
    from dstui.control.launch import launch, unmarked

    run_dir = options.run_dir
    task = roles.task_in(job.environment)
    try:
        attempt = run_directory.new_attempt(run_dir, task_on_host=task.number_on_host if task and run_dir else 0)
        if run_dir:
            attempt = unmarked(attempt)
        _check_free_space(attempt)
        for warning in warnings:
            append_event(attempt.watch, warning)
        if not options.has_screen:
            attempt.passed_on.touch(0o600)
        attempt = launch(attempt, replace(job, cwd=os.getcwd()), options.watch_options)
    except OSError as error:
        place = run_dir or run_directory.runs_folder()
        say(f"warning: cannot record in {place} ({reason(error)}), so the command runs unrecorded")
        _run_unrecorded(job)
    if job.stdin is not None:
        os.close(job.stdin)
    return attempt


def _check_free_space(attempt: Attempt) -> None:
    """It raises OSError if the disk is too full to record on."""
    free = shutil.disk_usage(attempt.folder).free
    if free < _TOO_LITTLE_DISK:
        raise OSError("its disk is full")
    if free < _LITTLE_DISK:
        say(f"warning: the job's output goes to {attempt.run}, where only {words.size(free)} are free")


def _run_unrecorded(job: JobStart) -> NoReturn:
    os.dup2(os.open(os.devnull, os.O_RDONLY) if job.stdin is None else job.stdin, 0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores for itself
        signal.signal(number, signal.SIG_DFL)
    program, *arguments = job.command
    try:
        os.execvpe(program, job.command, job.environment)
    except OSError as error:
        if error.errno == errno.ENOEXEC and (script := start.text_script(program)):
            os.execve("/bin/sh", ["sh", script, *arguments], job.environment)
        raise start.refusal(program, error.errno) from error


def _show_screen(session: Session, reviver: Reviver, themes: "Themes", lifeline: str | None, options: Options) -> bool:
    """It returns False if dstui must go on without the screen: its leaving would end the job, or the screen broke."""
    try:
        from dstui.ui.app import ScreenOptions, run_screen

        reason_to_leave = run_screen(
            session, reviver, themes, ScreenOptions(lifeline, options.watch_options, options.bell, options.exit_on_end)
        )
    except Exception as error:
        say(f"the screen failed ({type(error).__name__}: {error}); going on without it")
        return False
    finally:
        gc.enable()
    return reason_to_leave == "quit" or not lifeline
