"""The monitor has the keys that act on the job, handles signals, and hands snapshots to the panes."""

import asyncio
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from textual import events
from textual.app import ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.message import Message
from textual.screen import Screen
from textual.widgets import Footer

from dstui.common.errors import InputError
from dstui.common.frozen import frozen
from dstui.common.settings import remember_theme
from dstui.common.text import one_line, plain
from dstui.control.reviver import Reviver
from dstui.control.stop import GRACE
from dstui.records.diagnosis import Fix
from dstui.records.watch import WatchOptions
from dstui.rundir.event_file import read_watch
from dstui.rundir.lineage import later_attempt
from dstui.session.fix_files import fix_folder
from dstui.session.session import Session
from dstui.ui.attention import Attention
from dstui.ui.clipboard import copy_elsewhere
from dstui.ui.confirm import Confirm
from dstui.ui.dashboard import Dashboard
from dstui.ui.dialogs import Palette, help_page
from dstui.ui.feed import Feed
from dstui.ui.keys import ALL_KEYS, label_of
from dstui.ui.layout import BESIDE
from dstui.ui.navigation import LeaveReason
from dstui.ui.pager.annotated import AnnotatedLogs
from dstui.ui.pager.view import Filters
from dstui.ui.pager.worker import PagerThread
from dstui.ui.profiling import Profiling
from dstui.ui.terminal import raise_in
from dstui.ui.themes import Themes
from dstui.ui.widgets.footer import KeysFooter
from dstui.views.snapshot import Snapshot

_LEAVE_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGQUIT)
_GATHERING = 0.01  # seconds in which the panes and the pager hand in their changes


@frozen
class ScreenOptions:
    lifeline: str | None = None  # why leaving would end the job
    watch_options: WatchOptions = field(default_factory=WatchOptions)  # for a rerun
    bell: bool = True
    exit_on_end: bool = False


class Refreshed(Message):
    def __init__(self, snapshot: Snapshot, annotated: AnnotatedLogs) -> None:
        super().__init__()
        self.snapshot = snapshot
        self.annotated = annotated


def _bindings() -> list[BindingType]:
    bindings: list[BindingType] = []
    for key in ALL_KEYS:
        if not key.action:
            continue
        for index, name in enumerate(key.keys.split(",")):
            in_footer = index == 0 and bool(key.footer)
            bindings.append(Binding(name, key.action, key.footer, show=in_footer, key_display=label_of(key)))
    bindings.append(Binding("r", "try_to_rerun", show=False))
    bindings.append(Binding("u", "try_to_resume", show=False))
    for number in range(1, 10):
        bindings.append(Binding(str(number), f"fix({number})", show=False))
    return bindings


class Monitor(Profiling):
    BINDINGS: ClassVar[list[BindingType]] = _bindings()

    def __init__(
        self, session: Session, reviver: Reviver, themes: Themes, options: ScreenOptions | None = None
    ) -> None:
        super().__init__(themes)
        self.snapshot: Snapshot | None = None
        self.board = Dashboard()
        self._bottom_row = Container(id="keys")
        self.feed = Feed(session, reviver, lambda *seen: self.post_message(Refreshed(*seen)), self._warn)
        self._unpainted = ExitStack()
        self._session = session
        self._screen_options = options or ScreenOptions()
        self.watch_options = self._screen_options.watch_options
        self._attention = Attention(self._write_to_terminal, self._screen_options.bell)

    def compose(self) -> ComposeResult:
        yield from (self.board, self._bottom_row)

    def on_mount(self) -> None:
        for problem in self.themes.problems:
            self._warn(problem)
        if not self.is_headless:
            self._handle_signals()
        self._unpainted.enter_context(self.batch_update())  # empty panes are not worth a frame
        self.set_timer(0.3, self._unpainted.close)
        self.feed.start()
        self.set_timer(1, self._add_footer)  # also if reading blocks

    def on_resize(self, resized: events.Resize) -> None:
        for footer in self.screen_stack[0].query(Footer):
            footer.compact = resized.size.width < BESIDE

    def on_unmount(self) -> None:
        self._attention.close()
        self.feed.close()

    def on_refreshed(self, message: Refreshed) -> None:
        before = self.snapshot
        snapshot = self.snapshot = message.snapshot
        self._attention.show(snapshot)
        if before and _is_routine(before, snapshot):
            self._paint_in_one_frame()
        self.board.show(snapshot)
        self.board.log_pane.show(message.annotated)
        if self.curves_screen:
            self.curves_screen.show(snapshot)
        if not before:  # the footer takes a tenth of the start-up each time that it is built
            self.set_timer(0.2, self._add_footer)
            self._unpainted.close()
        elif _offers(before) != _offers(snapshot):
            self.refresh_bindings()
        has_ended = snapshot.is_done and (snapshot.diagnosis.outcome != "incomplete" or self._session.recording)
        if self._screen_options.exit_on_end and has_ended:
            self.exit("quit")

    def _paint_in_one_frame(self) -> None:
        """Textual would paint the first pane at once, and the others and the pager's page in further frames."""

        def paint() -> None:
            self._unpainted.close()
            if self.screen_stack:
                self.screen.check_idle()

        self._unpainted.enter_context(self.batch_update())
        self.call_later(lambda: asyncio.get_running_loop().call_later(_GATHERING, paint))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        snapshot = self.snapshot
        if action == "rerun":
            return bool(snapshot and any(fix.rerun for fix in snapshot.diagnosis.fixes))
        if action == "copy":
            return bool(snapshot and snapshot.diagnosis.fixes)
        if action == "resume":
            return bool(snapshot and snapshot.can_be_resumed)
        if action == "stop":
            return bool(snapshot and (snapshot.alive or snapshot.may_be_followed))
        if action == "stacks":
            return bool(snapshot and snapshot.alive)
        if action == "profile":
            return bool(snapshot and (snapshot.alive or snapshot.has_profile))
        if action == "hosts":
            return bool(snapshot and snapshot.hosts)
        return True

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for key in ALL_KEYS:
            if key.action and key.action != "command_palette" and self.check_action(key.action, ()):
                yield SystemCommand(
                    key.does, f"Key: {label_of(key)}".replace("[", "\\["), partial(self.run_action, key.action)
                )

    async def action_quit(self) -> None:
        def answered(yes: bool | None) -> None:
            if yes:
                self.exit("quit")

        lifeline = self._screen_options.lifeline
        is_done = self.snapshot and self.snapshot.is_done
        if self.feed.starts_an_attempt:
            self.notify("dstui leaves once the attempt has started.")
            self.feed.request(lambda _: self.call_later(self.action_quit))
        elif lifeline and not is_done:
            self.open_dialog(Confirm("Leaving ends the job.", lifeline, "leave and end the job"), answered)
        else:
            self.exit("quit")

    def action_command_palette(self) -> None:
        self.open_dialog(Palette(id="--command-palette"))

    def action_help(self) -> None:
        self.open_dialog(help_page())

    def action_stop(self) -> None:
        from dstui.control.everywhere import what_would_stop_everywhere

        def answered(yes: bool | None) -> None:
            if yes:
                threading.Thread(target=self._stop_job).start()  # no daemon: leaving must not cut the stop short

        if self.snapshot and not self.snapshot.alive:
            detail = "No attempt will follow. One that starts while this question is open is stopped."
            self.open_dialog(Confirm("Leave the job stopped?", detail, "leave it stopped"), answered)
            return
        lines = what_would_stop_everywhere(self._session)
        detail = "\n".join([*lines, f"Each gets SIGTERM, and SIGKILL {GRACE:.0f} s later. Unsaved work is lost."])
        self.open_dialog(Confirm("Stop the job?", detail, "stop it"), answered)

    def action_stacks(self) -> None:
        from dstui.control.everywhere import stacks_everywhere
        from dstui.ui.stacks import stacks_page

        def take(session: Session) -> None:
            if not session.recording or not (stacks := stacks_everywhere(session)):
                raise InputError("no rank of this job is known to run on this machine, and no other host answers")
            title = f"Stacks at {session.recording.moment(time.time()):%H:%M:%S}, innermost call first"
            self.call_later(lambda: self.open_dialog(stacks_page(stacks, title)))

        self.feed.request(take)

    def action_copy(self) -> None:
        fix = self.board.diagnosis.chosen_fix
        if not fix and self.snapshot and self.snapshot.diagnosis.fixes:
            fix = self.snapshot.diagnosis.fixes[0]
        if fix:
            self.copy_fix(fix)

    def copy_fix(self, fix: Fix) -> None:
        text = plain(fix.command or "\n".join(fix.diff) or f"{fix.title}. {fix.detail}")
        self.copy_to_clipboard(text)
        folder = self._folder_for_copies()

        def copy() -> None:
            self.notify(one_line(copy_elsewhere(text, folder)), timeout=5, markup=False)

        self.clear_notifications()
        threading.Thread(target=copy, daemon=True).start()

    def action_report(self, suffix: str) -> None:
        from dstui.report.document import write_report

        def write(session: Session) -> None:
            folder = Path.cwd() if os.access(".", os.W_OK) else Path.home()
            path = folder / f"dstui-report-{time.strftime('%Y%m%d-%H%M%S')}.{suffix}"
            write_report(session, path)
            self._tell(str(path), "Wrote the report, without the secrets that dstui knows")

        self.feed.request(write)

    def action_fix(self, number: int) -> None:
        self.board.open_diagnosis(True)
        self.board.diagnosis.choose_fix(number)

    def action_diagnosis(self) -> None:
        self.board.open_diagnosis(not self.board.diagnosis_open)

    def action_zoom(self) -> None:
        board = self.board
        board.zoomed = not board.zoomed
        log_takes_the_screen = board.zoomed and not board.diagnosis.has_focus
        board.open_diagnosis(board.diagnosis_open and not log_takes_the_screen)

    def action_reset(self) -> None:
        page = self.board.log_pane.page
        is_narrowed = page.search or page.filters != Filters(folded=page.filters.folded)
        if self.board.zoomed and self.cursor is None and not is_narrowed:
            self.action_zoom()
        super().action_reset()

    def action_next_theme(self) -> None:
        if not self.no_color:
            names = list(self.themes.all)
            self.theme = names[(names.index(self.theme) + 1) % len(names)]
            remember_theme(self.theme)
            self.clear_notifications()
            self.notify(one_line(f"Theme: {self.theme}"), timeout=2, markup=False)

    async def _add_footer(self) -> None:
        if not self._bottom_row.children:
            await self._bottom_row.mount(KeysFooter(show_command_palette=False, compact=self.size.width < BESIDE))
        if self.screen_stack:  # it is empty if the app closed meanwhile
            self.screen_stack[0].refresh_bindings()

    def _folder_for_copies(self) -> Path:
        attempt, recording = self._session.attempt, self._session.recording
        if attempt and recording and recording.trusted:
            return Path(fix_folder(attempt.run))
        return Path(fix_folder(None))

    def _write_to_terminal(self, text: str) -> None:
        if self._driver:
            self._driver.write(text)

    def _stop_job(self) -> None:
        from dstui.control.everywhere import stop_everywhere

        try:
            if not (attempt := self._session.attempt):
                raise InputError("this job has no recording, so dstui does not know all its processes")
            if self.snapshot and self.snapshot.hosts:
                self._tell("This can take half a minute.", "Stopping it on every host.")
            stop_everywhere(attempt)
            while retried := read_watch(attempt.watch).retried:  # it started before the screen could follow
                attempt = later_attempt(attempt, retried)
                stop_everywhere(attempt)
        except InputError as error:
            self._warn(f"Not stopped: {error}.")

    def _tell(self, text: str, about: str) -> None:
        self.notify(f"{one_line(about)}\n{plain(text)}", timeout=12, markup=False)

    def _warn(self, text: str) -> None:
        self.notify(one_line(text), severity="warning", timeout=15, markup=False)

    def _handle_signals(self) -> None:
        loop = asyncio.get_running_loop()
        # Where leaving would end the job, INT and TERM are meant for the job, and the caller passes them on.
        leave_on = (signal.SIGHUP,) if self._screen_options.lifeline else _LEAVE_ON
        for number in leave_on:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(self._leave_on_signal))
        self.set_interval(2, self._leave_if_hung_up)

    def _leave_if_hung_up(self) -> None:
        if not os.isatty(1):
            self._leave_on_signal()

    def _leave_on_signal(self) -> None:
        self.exit("signal")
        if not self._screen_options.lifeline:  # a dead or frozen terminal can block the clean way out
            last_resort = threading.Timer(5, os._exit, [0])
            last_resort.daemon = True
            last_resort.start()


def _is_routine(before: Snapshot, now: Snapshot) -> bool:
    """A second has passed in a running job, and no key waits for the answer."""
    return now.alive and before.elapsed != now.elapsed and not now.timeline.cursor


def _offers(snapshot: Snapshot) -> tuple[object, ...]:
    """These facts decide which keys the footer shows."""
    return (
        snapshot.alive,
        snapshot.diagnosis.fixes,
        bool(snapshot.hosts),
        snapshot.can_be_resumed,
        snapshot.may_be_followed,
        snapshot.has_profile,
    )


@contextmanager
def _ending_with_its_threads(app: Monitor) -> Iterator[None]:
    """Without the feed or the pager, the screen would go on showing an old state as the present one."""
    previous_hook = threading.excepthook

    def hook(death: threading.ExceptHookArgs) -> None:
        if isinstance(death.thread, Feed | PagerThread) and death.exc_value:
            raise_in(app, death.exc_value)
        else:
            previous_hook(death)

    threading.excepthook = hook
    try:
        yield
    finally:
        threading.excepthook = previous_hook


def run_screen(session: Session, reviver: Reviver, themes: Themes, options: ScreenOptions) -> LeaveReason:
    """A crash is raised with the terminal restored."""
    environment = dict(os.environ)
    for name in ("COLUMNS", "LINES"):  # once exported they would override the terminal's real size
        os.environ.pop(name, None)
    sys.setswitchinterval(0.0005)  # a key waits so long for a busy feed, after each of its many system calls
    app = Monitor(session, reviver, themes, options)
    try:
        with _ending_with_its_threads(app):
            return app.run() or "signal"
    except Exception:
        if not os.isatty(1):  # reads and writes can fail before the hangup's signal arrives
            return "signal"
        traceback.print_exc()
        raise
    finally:
        app.feed.close()
        os.environ.update(environment)
