"""The application: keys, signals, and handing snapshots to the panes."""

import asyncio
import os
import signal
import threading
import time
from typing import ClassVar

from rich.console import RenderableType
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.content import Content
from textual.message import Message
from textual.widgets import Footer, Static

from dstui.alerts.launch import rerun_on_request, rerun_warnings
from dstui.model.errors import InputError
from dstui.model.findings import Fix
from dstui.model.snapshot import Snapshot
from dstui.model.watch import Orders
from dstui.parse.text import one_line
from dstui.probes.stacks import take_stacks
from dstui.recorder.keeper import Keeper
from dstui.recorder.stop import GRACE, stop_job, what_would_stop
from dstui.session.ranks import live_ranks
from dstui.session.session import Session
from dstui.store.liveness import is_local
from dstui.ui.attention import Attention
from dstui.ui.confirm import Confirm
from dstui.ui.feed import Feed
from dstui.ui.layout import arrange
from dstui.ui.rerun import ChooseFix
from dstui.ui.stacks import StacksScreen
from dstui.ui.themes import Themes
from dstui.ui.widgets.diagnosis import DiagnosisPane
from dstui.ui.widgets.gauges import GaugesPane
from dstui.ui.widgets.log import LogPane
from dstui.ui.widgets.ranks import RanksPane
from dstui.ui.widgets.status import StatusLine


class Refreshed(Message):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self.snapshot = snapshot


class Monitor(App[str]):
    """Its result says why it left: "quit" or "signal"."""

    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "quit", "Leave"),
        Binding("ctrl+c", "quit", show=False),
        Binding("s", "stop", "Stop job"),
        Binding("r", "rerun", "Rerun"),
        Binding("p", "stacks", "Stacks"),
        Binding("d", "diagnosis", "Diagnosis"),
        Binding("f", "follow", "Follow"),
        Binding("t", "next_theme", "Theme"),
    ]

    def __init__(
        self,
        session: Session,
        keeper: Keeper,
        themes: Themes,
        lifeline: str | None = None,
        orders: Orders | None = None,
        bell: bool = True,
    ) -> None:
        super().__init__()
        self.snapshot: Snapshot | None = None
        self.feed = Feed(session, keeper, lambda snapshot: self.post_message(Refreshed(snapshot)), self._warn)
        self._session, self._themes, self._lifeline = session, themes, lifeline
        self._orders = orders or Orders()
        self._attention = Attention(lambda text: self._driver.write(text) if self._driver else None, bell)
        self._diagnosis_open = False
        self._status, self._notices = StatusLine(), Static(id="notices")
        self._gauges, self._ranks = GaugesPane(classes="pane"), RanksPane(classes="pane")
        self._log_pane, self._diagnosis = LogPane(classes="pane"), DiagnosisPane(classes="pane")
        self._top = Container(self._gauges, self._ranks, id="top")
        self._bottom = Container(self._diagnosis, self._log_pane, id="bottom")
        for theme in themes.all.values():
            self.register_theme(theme)
        self.theme = themes.chosen

    def compose(self) -> ComposeResult:
        yield from (self._status, self._notices, self._top, self._bottom, Footer())

    def on_mount(self) -> None:
        self.animation_level = "none"
        self._arrange()
        self._log_pane.focus()
        for problem in self._themes.problems:
            self._warn(problem)
        if not self.is_headless:
            self._handle_signals()
        self.feed.start()

    def on_unmount(self) -> None:
        self.feed.close()

    def exit(self, result: str | None = None, return_code: int = 0, message: RenderableType | None = None) -> None:
        self._attention.close()
        super().exit(result, return_code, message)

    def on_resize(self) -> None:
        self.call_later(self._arrange)

    def on_refreshed(self, message: Refreshed) -> None:
        before, snapshot = self.snapshot, message.snapshot
        self.snapshot = snapshot
        self._status.show(snapshot)
        self._attention.show(snapshot)
        self._gauges.show(snapshot)
        self._ranks.show(snapshot.ranks)
        self._log_pane.show(snapshot.lines)
        self._diagnosis.show(snapshot.diagnosis)
        if not before or before.notices != snapshot.notices:
            self._notices.update(Content("\n".join(map(one_line, snapshot.notices))))
        if snapshot.diagnosis.failed != bool(before and before.diagnosis.failed):
            self._set_diagnosis_open(snapshot.diagnosis.failed)
        self._arrange()
        if not before or (before.alive, before.diagnosis.fixes) != (snapshot.alive, snapshot.diagnosis.fixes):
            self.refresh_bindings()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "rerun":
            return bool(self.snapshot and any(fix.rerun for fix in self.snapshot.diagnosis.fixes))
        return action not in ("stop", "stacks") or bool(self.snapshot and self.snapshot.alive)

    async def action_quit(self) -> None:
        if self._lifeline and (not self.snapshot or self.snapshot.alive):
            question = Confirm("Leaving ends the job.", self._lifeline, "leave and end the job")
            self.push_screen(question, lambda yes: self.exit("quit") if yes else None)
        else:
            self.exit("quit")

    def action_stop(self) -> None:
        lines = what_would_stop(self._session.attempt) if self._session.attempt else []
        detail = "\n".join([*lines, f"Each gets SIGTERM, and SIGKILL {GRACE:.0f} s later. Unsaved work is lost."])
        stopper = threading.Thread(target=self._stop_job)  # no daemon: leaving must not cut the stop short
        self.push_screen(Confirm("Stop the job?", detail, "stop it"), lambda yes: stopper.start() if yes else None)

    def action_rerun(self) -> None:
        def ask(session: Session) -> None:
            diagnosis, warnings = session.verdict().diagnosis, rerun_warnings(session)
            if any(fix.rerun for fix in diagnosis.fixes):
                self.call_from_thread(self.push_screen, ChooseFix(diagnosis.fixes, warnings), run)

        def run(fix: Fix | None) -> None:
            if fix:
                self.feed.ask(lambda session: rerun_on_request(session, fix, self._orders))

        self.feed.ask(ask)

    def action_stacks(self) -> None:
        def take(session: Session) -> None:
            recording = session.recording
            if not recording or not is_local(recording) or not (ranks := live_ranks(recording)):
                raise InputError("no rank of this job is known to run on this machine")
            screen = StacksScreen(
                take_stacks(ranks), f"Stacks at {recording.moment(time.time()):%H:%M:%S}, innermost call first"
            )
            self.call_from_thread(self.push_screen, screen)

        self.feed.ask(take)

    def action_diagnosis(self) -> None:
        self._set_diagnosis_open(not self._diagnosis_open)

    def action_follow(self) -> None:
        self._log_pane.follow()

    def action_next_theme(self) -> None:
        names = list(self._themes.all)
        self.theme = names[(names.index(self.theme) + 1) % len(names)]

    def _stop_job(self) -> None:
        try:
            if not self._session.attempt:
                raise InputError("this job has no recording, so dstui does not know all its processes")
            stop_job(self._session.attempt)
        except InputError as error:
            self._warn(f"Not stopped: {error}.")

    def _warn(self, text: str) -> None:
        self.notify(one_line(text), severity="warning", timeout=15, markup=False)

    def _set_diagnosis_open(self, is_open: bool) -> None:
        self._diagnosis_open = is_open
        self._arrange()
        (self._diagnosis if is_open else self._log_pane).focus()

    def _arrange(self) -> None:
        notices = len(self.snapshot.notices) if self.snapshot else 0
        height = self.size.height - 2 - notices
        plan = arrange(self.size.width, height, self._gauges.rows, self._ranks.rows, self._diagnosis_open)
        self._notices.display = bool(notices)
        self.set_class(plan.narrow, "narrow")
        self.set_class(plan.wide, "wide")
        self._ranks.styles.width = "1fr" if plan.narrow else self._ranks.wanted_width
        panes = (self._top, self._gauges, self._ranks, self._diagnosis, self._log_pane)
        for pane, rows in zip(panes, (plan.top, plan.gauges, plan.ranks, plan.diagnosis, plan.log), strict=True):
            pane.display = rows > 0
            pane.styles.height = rows

    def _handle_signals(self) -> None:
        loop = asyncio.get_running_loop()
        # Where leaving would end the job, INT and TERM are meant for the job, and the caller passes them on.
        for number in (signal.SIGHUP,) if self._lifeline else (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(self._leave_on_signal))
        self.set_interval(2, lambda: None if os.isatty(1) else self._leave_on_signal())

    def _leave_on_signal(self) -> None:
        self.exit("signal")
        if not self._lifeline:  # a dead or frozen terminal can block the clean way out
            last_resort = threading.Timer(5, os._exit, [0])
            last_resort.daemon = True
            last_resort.start()


def run_screen(
    session: Session, keeper: Keeper, themes: Themes, lifeline: str | None, orders: Orders, bell: bool
) -> str:
    handlers = {number: signal.getsignal(number) for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)}
    for name in ("COLUMNS", "LINES"):  # once exported they would override the terminal's real size
        os.environ.pop(name, None)
    app = Monitor(session, keeper, themes, lifeline, orders, bell)
    try:
        result = app.run()
    finally:
        app.feed.close()
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if app.return_code:
        raise RuntimeError("see the traceback above")
    return result or "signal"
