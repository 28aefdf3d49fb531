"""This part of the monitor has the keys that move through the log and through time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Literal

from textual.content import Content
from textual.screen import Screen

from dstui.charts.chart import steps_of
from dstui.common.text import one_line
from dstui.ui.base import ThemedApp
from dstui.ui.dashboard import Dashboard
from dstui.ui.dialogs import Answer, Choice, Prompt
from dstui.ui.feed import Feed
from dstui.ui.pager.lines import ERROR
from dstui.ui.pager.pager import Pager
from dstui.ui.pager.view import Filters
from dstui.ui.widgets.diagnosis import DiagnosisPane
from dstui.ui.widgets.hosts import host_lines
from dstui.ui.widgets.log import LogPane
from dstui.ui.widgets.timeline import TimelineStrip, described
from dstui.views.all_series import series_in, shifted
from dstui.views.snapshot import Moment

if TYPE_CHECKING:
    from dstui.ui.curves import CurvesScreen

_SAME_TIME = 1e-4  # seconds within which the cursor is at a moment
LeaveReason = Literal["quit", "signal"]


class Navigation(ThemedApp[LeaveReason]):
    board: Dashboard
    feed: Feed
    cursor: float | None = None
    cursor_step: int | None = None  # it is set where the cursor was moved by steps
    curves_screen: "CurvesScreen | None" = None

    def open_dialog(self, dialog: Screen[Answer], answered: Callable[[Answer | None], None] | None = None) -> None:
        """Nothing opens over another dialog, because it would take the keys that were meant for that one."""
        if len(self.screen_stack) == 1 and not self._exit:
            self.push_screen(dialog, answered)

    def _focus_log(self) -> LogPane:
        self.board.reveal_log()
        self.board.log_pane.focus()
        return self.board.log_pane

    def action_search(self) -> None:
        def search(text: str | None) -> None:
            def begin(pager: Pager) -> None:
                pager.search = text or ""
                if text:
                    pager.find(forwards=not pane.page.following)

            if text is not None:
                pane.request(begin)

        pane = self._focus_log()
        self.open_dialog(Prompt("/"), search)

    def action_find(self, forwards: bool) -> None:
        self._focus_log().request(lambda pager: pager.find(forwards))

    def action_error(self, forwards: bool) -> None:
        self._focus_log().request(lambda pager: pager.to_error(forwards))

    def action_failure(self) -> None:
        self._set_cursor(None)
        self._focus_log().request(Pager.to_failure)

    def action_follow(self) -> None:
        self._set_cursor(None)
        self._focus_log().request(Pager.toggle_follow)

    def action_file(self) -> None:
        pane = self._focus_log()
        files = [None, *sorted(log.name for log in pane.annotated.logs)]

        def chosen(index: int | None) -> None:
            if index is not None:
                pane.change_filters(lambda filters: replace(filters, file=files[index]))

        options = [Content(one_line(file or "All, merged by time")) for file in files]
        now = pane.page.filters.file
        self.open_dialog(Choice("Files", options, files.index(now) if now in files else 0), chosen)

    def action_hosts(self) -> None:
        hosts = self.board.snapshot.hosts if self.board.snapshot else ()
        names = [None, *(host.name for host in hosts)]

        def chosen(index: int | None) -> None:
            if index and not hosts[index - 1].worst:
                self.notify(one_line(f"{names[index]} has no gauges: {hosts[index - 1].state}."), markup=False)
            elif index is not None:
                self.feed.request(lambda session: session.open_host(names[index]))

        options = [
            Content(" The whole job"),
            *host_lines([replace(host, is_shown=False) for host in hosts], min(100, self.size.width) - 6),
        ]
        self.open_dialog(Choice("Hosts", options, 1), chosen)

    def action_rank(self) -> None:
        def typed(text: str | None) -> None:
            if text is not None:
                self._focus_log().change_filters(lambda filters: replace(filters, rank=int(text) if text else None))

        self.open_dialog(Prompt("Rank, or nothing for all: ", "[0-9]{0,6}"), typed)

    def action_level(self) -> None:
        self._focus_log().change_filters(lambda filters: replace(filters, level=(filters.level + 1) % (ERROR + 1)))

    def action_fold(self) -> None:
        self._focus_log().change_filters(lambda filters: replace(filters, folded=not filters.folded))

    def action_curves(self) -> None:
        from dstui.ui.curves import CurvesScreen

        def closed(_: None) -> None:
            self.curves_screen = None
            self.feed.show_curves(False)

        if self.board.snapshot and len(self.screen_stack) == 1:
            self.curves_screen = CurvesScreen(self.board.snapshot, self._go_to_step)
            self.open_dialog(self.curves_screen, closed)
            self.feed.show_curves(True)

    def action_shift(self, cells: int) -> None:
        """In a log without times the cursor moves by steps."""
        strip, snapshot = self.board.timeline, self.board.snapshot
        if snapshot and not strip.timeline.moments and (series := series_in(snapshot)):
            steps = steps_of(series.values())
            self._go_to_step(shifted(self.cursor_step, cells, steps, steps))
        else:
            self._go_to(self._now + cells * max(1, strip.cell_seconds))

    def action_moment(self, forwards: bool) -> None:
        moments = self.board.timeline.timeline.moments
        now = self._now
        if forwards:
            nearest_first = [moment for moment in moments if moment.time.timestamp() > now + _SAME_TIME]
        else:
            nearest_first = [moment for moment in reversed(moments) if moment.time.timestamp() < now - _SAME_TIME]
        if nearest_first:
            self._go_to_moment(nearest_first[0])

    def action_moments(self) -> None:
        if not (moments := self.board.timeline.timeline.moments):
            self.notify("This log shows no times.")
            return

        def chosen(index: int | None) -> None:
            if index is not None:
                self._go_to_moment(moments[index])

        past = [moment for moment in moments if moment.time.timestamp() <= self._now + _SAME_TIME]
        self.open_dialog(Choice("Timeline", list(map(described, moments)), max(0, len(past) - 1)), chosen)

    def action_reset(self) -> None:
        def clear(pager: Pager) -> None:
            pager.search = ""
            pager.filter(Filters(folded=pager.view.filters.folded))

        self.clear_notifications()
        if self.cursor is None and self.cursor_step is None:
            self.board.log_pane.request(clear)
        else:
            self._go_to_step(None)

    def on_timeline_strip_chosen(self, message: TimelineStrip.Chosen) -> None:
        self._go_to(message.time)

    def on_diagnosis_pane_opened(self, message: DiagnosisPane.Opened) -> None:
        evidence = message.evidence
        if evidence.time or evidence.file:
            self.board.reveal_log()
            self._go_to(evidence.time.timestamp() if evidence.time else None, evidence.file, evidence.offset)

    @property
    def _now(self) -> float:
        """Without a cursor the screen shows the failure, or else the end."""
        if self.cursor:
            return self.cursor
        timeline = self.board.timeline.timeline
        for moment in timeline.moments:
            if moment.kind == "failure" and not moment.is_earlier:
                return moment.time.timestamp()
        return timeline.end + 0.001

    def _go_to_moment(self, moment: Moment) -> None:
        self._go_to(moment.time.timestamp(), moment.file, moment.offset)
        if moment.kind == "failure" and not moment.is_earlier and self.board.log_pane.annotated.failure:
            self.board.log_pane.request(Pager.to_failure)

    def _go_to_step(self, step: int | None) -> None:
        """The log and the time cursor follow, as far as that step's line is known."""

        def follow(time: float | None, file: str | None, offset: int | None) -> None:
            if self.cursor_step == step:  # or it has moved on meanwhile
                self._go_to(time, file, offset, step)

        if step is None:
            self._set_cursor(None)
            self.board.log_pane.request(Pager.to_failure if self.board.log_pane.annotated.failure else Pager.follow)
        else:
            self.cursor_step = step
            self.feed.find_step(step, partial(self.call_later, follow))

    def _go_to(
        self, time: float | None, file: str | None = None, offset: int | None = None, step: int | None = None
    ) -> None:
        timeline = self.board.timeline.timeline
        pane = self.board.log_pane
        at = None
        if time is not None and timeline.moments:
            at = max(timeline.start, min(timeline.end, time))
        self._set_cursor(at, step)
        if place := pane.annotated.place(file, offset):
            pane.request(lambda pager: pager.to_place(place))
        elif at is not None:
            pane.request(lambda pager: pager.to_time(at))

    def _set_cursor(self, time: float | None, step: int | None = None) -> None:
        self.cursor, self.cursor_step = time, step
        self.feed.look_at(time, step)
