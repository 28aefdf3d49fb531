"""`dstui -- CMD`, `dstui PATH` and `dstui demo`."""

import errno
import os
import shutil
import signal
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from dstui.cli import plain
from dstui.cli.leave import announce_rerun, leave
from dstui.cli.options import Options
from dstui.cli.output import STDERR, STDOUT, say
from dstui.cli.signals import FORWARDED, Signals
from dstui.job.launchers import spans_nodes
from dstui.model import words
from dstui.model.errors import reason
from dstui.model.watch import Checked, Orders
from dstui.probes.lifeline import why_leaving_ends_the_job
from dstui.recorder import membership, start
from dstui.recorder.keeper import Keeper, Witness
from dstui.session.session import Session
from dstui.store import run_directory
from dstui.store.event_file import append_event
from dstui.store.liveness import is_local
from dstui.store.run_directory import Attempt

if TYPE_CHECKING:
    from dstui.ui.themes import Themes

_TOO_LITTLE_DISK, _LITTLE_DISK = words.MIB // 4, 256 * words.MIB
_SCREEN_PATIENCE = 1.0  # seconds of further reading after `q`


def demo_command(options: Options) -> int:
    return run_command([sys.executable, str(Path(__file__).parents[1] / "demo" / "launcher.py")], options, check=False)


def run_command(command: list[str], options: Options, check: bool = True) -> int:
    from dstui.cli.doctor import warnings_before

    # Whatever can be refused is refused before the job starts.
    themes = _themes(options)
    if not shutil.which(command[0]):
        raise start.refusal(command[0], None if "/" in command[0] and os.path.exists(command[0]) else errno.ENOENT)
    warnings = warnings_before(command) if check else []
    for warning in warnings:
        say(f"warning: {warning.detail}")
    if warnings:
        say("starting all the same; `dstui doctor -- CMD` shows the fixes")
    if options.orders.retries and spans_nodes(command):
        say("warning: --retry does not run a job on several nodes again")
    signals = Signals()
    lifeline = why_leaving_ends_the_job()
    signals.catch(on_screen=bool(themes) and not lifeline)
    attempt = _start(command, options, warnings)
    signals.forward_to(attempt)
    witness = Witness(attempt)
    keeper = Keeper([], None)
    session = Session(attempt=attempt, keep_lines=True)
    if themes and _show_screen(session, keeper, themes, lifeline, options):
        witness.testify()
        return leave(session, STDOUT, patience=_SCREEN_PATIENCE)
    say(f"recording in {attempt.run}")
    signals.catch()
    attempt, from_end = session.attempt or attempt, bool(themes)
    while True:
        output = plain.Passthrough()
        output.add(attempt.console, from_end)
        plain.follow(attempt, [], keeper, output, signals.hung_up, stay=bool(lifeline))
        output.end_line()
        witness.testify()
        if not options.orders.outlast_the_job or not (
            later := plain.next_attempt(attempt, signals.hung_up, bool(lifeline))
        ):
            return leave(Session(attempt=attempt), STDERR)
        announce_rerun(Session(attempt=attempt), later)
        attempt, witness, from_end = later, Witness(later), False


def pick_command(options: Options) -> int:
    from dstui.cli.runs import list_command
    from dstui.recorder.listing import entries

    if not (themes := _themes(options)) or not (found := entries(most_finished=30)):
        return list_command(as_json=False, most_finished=30)
    from dstui.ui.picker import Picker

    chosen = Picker(found, themes).run()
    return attach_command([chosen.run] if chosen.run else [], chosen.pid, options) if chosen else 0


def attach_command(paths: Sequence[Path], pid: int | None, options: Options) -> int:
    themes = _themes(options)
    session = Session.open(paths, keep_lines=bool(themes))
    keeper = Keeper(session.paths, options.run_dir, options.given, options.orders)
    if pid:
        session.show(keeper.attach_to(pid))
    session.poll(seconds=0)
    session.require_logs()
    is_watchable = (
        is_local(session.recording) and session.alive
        if session.recording
        else membership.writing(session.found)
        if options.given != Orders()
        else True
    )
    if options.given != Orders() and not is_watchable:
        say("warning: no process of this job runs here now, so --notify and the hang options wait for one")
    if themes and _show_screen(session, keeper, themes, None, options):
        leave(session, STDOUT, patience=_SCREEN_PATIENCE)
        return 0
    # This job is not dstui's own, so a signal only ends the watching.
    told_to_leave = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: told_to_leave.set())
    output = plain.Passthrough()
    attempt = plain.follow(session.attempt, session.paths, keeper, output, told_to_leave, stay=False)
    if attempt and options.orders.notify:
        plain.next_attempt(attempt, told_to_leave, stay=False)
    session = Session(session.paths, attempt)
    session.writers_alive = keeper.writers_alive and not attempt
    output.end_line()
    leave(session, STDERR)
    return 0


def _themes(options: Options) -> "Themes | None":
    if not options.has_screen:
        return None
    from dstui.ui.themes import load_themes

    return load_themes(options.theme, options.default_theme)


def _start(command: list[str], options: Options, warnings: list[Checked]) -> Attempt:
    from dstui.alerts.launch import launch

    run_dir = options.run_dir
    try:
        attempt = run_directory.new_attempt(run_dir)
        free = shutil.disk_usage(attempt.folder).free
        if free < _TOO_LITTLE_DISK:
            raise OSError("its disk is full")
        if free < _LITTLE_DISK:
            say(f"warning: the job's output goes to {attempt.run}, where only {words.size(free)} are free")
        for warning in warnings:
            append_event(attempt.watch, warning)
        launch(attempt, command, os.getcwd(), start.job_environment(), options.orders)
    except OSError as error:
        place = run_dir or run_directory.runs_folder()
        say(f"warning: cannot record in {place} ({reason(error)}), so the command runs unrecorded")
        _run_unrecorded(command)
    return attempt


def _run_unrecorded(command: list[str]) -> NoReturn:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number in (*FORWARDED, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, start.job_environment())
    except OSError as error:
        if script := start.text_script(command[0]) if error.errno == errno.ENOEXEC else None:
            os.execve("/bin/sh", ["sh", script, *command[1:]], start.job_environment())
        raise start.refusal(command[0], error.errno) from error


def _show_screen(session: Session, keeper: Keeper, themes: "Themes", lifeline: str | None, options: Options) -> bool:
    """False if dstui must go on without the screen, because its leaving would end the job or the screen broke."""
    try:
        from dstui.ui.app import Habits, run_screen

        reason_to_leave = run_screen(
            session, keeper, themes, Habits(lifeline, options.orders, options.bell, options.exit_on_end)
        )
    except Exception as error:
        say(f"the screen failed ({type(error).__name__}: {error}); going on without it")
        return False
    return reason_to_leave == "quit" or not lifeline
