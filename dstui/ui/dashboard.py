"""The main screen's panes, and their places."""

from textual.app import ComposeResult
from textual.containers import Container
from textual.content import Content
from textual.widgets import Static

from dstui.common.text import one_line
from dstui.ui.layout import BESIDE, Arrangement, Needs, arrange, height_of_hosts
from dstui.ui.widgets.diagnosis import DiagnosisPane
from dstui.ui.widgets.gauges import TWO_COLUMNS, GaugesPane
from dstui.ui.widgets.hosts import HostsPane
from dstui.ui.widgets.log import LogPane
from dstui.ui.widgets.ranks import RanksPane
from dstui.ui.widgets.status import StatusLine
from dstui.ui.widgets.timeline import TimelineStrip
from dstui.ui.widgets.training import TrainingPane
from dstui.views.snapshot import Snapshot

_ROOM_FOR_THE_TIMELINE = 18


class Dashboard(Container):
    def __init__(self) -> None:
        super().__init__()
        self.snapshot: Snapshot | None = None
        self.diagnosis_open = self.zoomed = False
        self.log_pane, self.diagnosis, self.timeline = (
            LogPane(classes="pane"),
            DiagnosisPane(classes="pane"),
            TimelineStrip(),
        )
        self._status, self._notices = StatusLine(), Static(id="notices")
        self._gauges, self._training = GaugesPane(classes="pane"), TrainingPane(classes="pane")
        self._ranks_beside, self._ranks = RanksPane(classes="pane"), RanksPane(classes="pane")
        self._top = Container(self._gauges, self._training, self._ranks_beside, id="top")
        self._hosts: HostsPane | None = None  # made when a job turns out to have several
        self._held = Needs()
        self._placed: tuple[object, ...] = ()

    def compose(self) -> ComposeResult:
        yield from (self._status, self._notices, self._top, self._ranks, self.timeline)
        yield Container(self.diagnosis, self.log_pane, id="bottom")

    def on_mount(self) -> None:
        self.place()
        self.log_pane.focus()

    def on_resize(self) -> None:
        if self.snapshot:
            self.show(self.snapshot)

    def show(self, snapshot: Snapshot) -> None:
        before, self.snapshot = self.snapshot, snapshot
        self._status.show(snapshot)
        self._gauges.show(snapshot, with_curves=self.size.width < BESIDE)
        self._training.show(snapshot)
        self._ranks.show(snapshot.ranks)
        self._ranks_beside.show(snapshot.ranks)
        if snapshot.hosts and not self._hosts:
            self._hosts = HostsPane(classes="pane")
            self.mount(self._hosts, before=self._top)
        if self._hosts:
            self._hosts.show(snapshot.hosts)
        self.timeline.show(snapshot.timeline)
        self.diagnosis.show(snapshot.diagnosis)
        if not before or before.notices != snapshot.notices:
            self._notices.update(Content("\n".join(f"! {one_line(text)}" for text in snapshot.notices)), layout=False)
        if snapshot.diagnosis.failed != bool(before and before.diagnosis.failed):
            self.zoomed = False
            self.open_diagnosis(snapshot.diagnosis.failed)
        self.place()

    def open_diagnosis(self, is_open: bool) -> None:
        self.diagnosis_open = is_open
        self.place()
        (self.diagnosis if is_open else self.log_pane).focus()

    def reveal_log(self) -> None:
        """Where there is no room for both, the diagnosis gives way."""
        if not self.log_pane.display:
            self.open_diagnosis(False)

    def place(self) -> None:
        snapshot, (width, height) = self.snapshot, self.size
        notices = min(len(snapshot.notices), max(1, height // 8)) if snapshot else 0
        timeline = 0
        if snapshot and snapshot.timeline.moments:
            timeline = 2 if snapshot.timeline.cursor else int(height >= _ROOM_FOR_THE_TIMELINE and not self.zoomed)
        room = height - 1 - notices - timeline
        wanted = self._hosts.wanted_rows(width - 2) if self._hosts and not self.zoomed else 0
        room -= (hosts := height_of_hosts(wanted, room, self.diagnosis_open))
        if not (snapshot and snapshot.timeline.cursor):  # the panes keep their places while the cursor moves
            self._held = self._needs(width)
        plan = arrange(width, room, self._held, self.diagnosis_open)
        if self.zoomed:
            plan = Arrangement(0, False, False, 0, room * self.diagnosis_open, room * (not self.diagnosis_open), False)
        has_gauges = bool(snapshot and (snapshot.gauges or not plan.charts_beside))
        ranks_width = min(self._ranks.table_width, width * 2 // 5)
        if (placed := (plan, notices, hosts, timeline, has_gauges, ranks_width)) == self._placed:
            return
        self._placed = placed
        self.set_class(plan.wide, "wide")
        self._gauges.display, self._training.display, self._ranks_beside.display = (
            has_gauges,
            plan.charts_beside,
            plan.ranks_beside,
        )
        if self._hosts:
            self._hosts.display, self._hosts.styles.height = hosts > 0, hosts
        self._ranks_beside.styles.width = ranks_width
        panes = (self._notices, self._top, self._ranks, self.timeline, self.diagnosis, self.log_pane)
        for pane, rows in zip(panes, (notices, plan.top, plan.ranks, timeline, plan.diagnosis, plan.log), strict=True):
            pane.display = rows > 0
            pane.styles.height = rows

    def _needs(self, width: int) -> Needs:
        if not (snapshot := self.snapshot):
            return Needs()
        gauges, gpus = len(snapshot.gauges), sum(gauge.label.startswith("GPU ") for gauge in snapshot.gauges)
        table, grid = self._ranks.heights(width - 2) if any(row.state for row in snapshot.ranks) else (0, 0)
        has_room = width >= TWO_COLUMNS and not BESIDE <= width < TWO_COLUMNS * 5 // 3
        return Needs(gauges, gauges - gpus // 2 * has_room, len(snapshot.curves), table, grid, len(snapshot.ranks) + 1)
