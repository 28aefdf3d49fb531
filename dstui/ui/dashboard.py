"""The dashboard holds the main screen's panes, and puts them in their places."""

from textual.app import ComposeResult
from textual.containers import Container
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from dstui.common.frozen import frozen
from dstui.ui.layout import BESIDE, FRAMED_CHARTS, Arrangement, Needs, arrange, arrange_zoomed, height_of_hosts
from dstui.ui.widgets.diagnosis import DiagnosisPane
from dstui.ui.widgets.gauges import TWO_COLUMNS, GaugesPane, gpus_among
from dstui.ui.widgets.hosts import HostsPane
from dstui.ui.widgets.log import LogPane
from dstui.ui.widgets.ranks import RanksPane
from dstui.ui.widgets.rate_rows import rows_needed
from dstui.ui.widgets.status import StatusLine
from dstui.ui.widgets.timeline import TimelineStrip
from dstui.ui.widgets.training import TrainingPane
from dstui.ui.wrapping import notice_rows
from dstui.views.snapshot import Snapshot

_ROOM_FOR_THE_TIMELINE = 18


@frozen
class _Placement:
    plan: Arrangement
    notices: int  # in rows, as are the next two
    hosts: int
    timeline: int
    has_gauges: bool
    ranks_width: int


class Dashboard(Container):
    def __init__(self) -> None:
        super().__init__()
        self.snapshot: Snapshot | None = None
        self.diagnosis_open = self.zoomed = False
        self.log_pane = LogPane(classes="pane")
        self.diagnosis = DiagnosisPane(classes="pane")
        self.timeline = TimelineStrip()
        self._status = StatusLine()
        self._notices = Static(id="notices")
        self._gauges = GaugesPane(classes="pane")
        self._training = TrainingPane(classes="pane")
        self._training_below = TrainingPane(classes="pane")
        self._ranks_beside = RanksPane(classes="pane")
        self._ranks = RanksPane(classes="pane")
        self._top = Container(self._gauges, self._training, self._ranks_beside, id="top")
        self._hosts: HostsPane | None = None  # made when a job turns out to have several
        self._held = Needs()
        self._placement: _Placement | None = None

    def compose(self) -> ComposeResult:
        yield from (self._status, self._notices, self._top, self._training_below, self._ranks, self.timeline)
        yield Container(self.diagnosis, self.log_pane, id="bottom")

    def on_mount(self) -> None:
        self.place()
        self.log_pane.focus()

    def on_resize(self) -> None:
        if self.snapshot:
            self.show(self.snapshot)

    def show(self, snapshot: Snapshot) -> None:
        before = self.snapshot
        self.snapshot = snapshot
        self._status.show(snapshot)
        self._training.show(snapshot)
        self._training_below.show(snapshot)
        self._ranks.show(snapshot.ranks)
        self._ranks_beside.show(snapshot.ranks)
        if snapshot.hosts and not self._hosts:
            self._hosts = HostsPane(classes="pane")
            self.mount(self._hosts, before=self._top)
        if self._hosts:
            self._hosts.show(snapshot.hosts)
        self.timeline.show(snapshot.timeline)
        if not before or snapshot.diagnosis != before.diagnosis:
            self.diagnosis.show(snapshot.diagnosis)
        if (notices := Content(notice_rows(snapshot.notices, self.app.size.width))) != self._notices.content:
            self._notices.update(notices, layout=False)
        self._notices.set_class(snapshot.pause is not None, "pausing")
        if snapshot.diagnosis.failed != bool(before and before.diagnosis.failed):
            self.zoomed = False
            self.open_diagnosis(snapshot.diagnosis.failed)
        self.place()

    def open_diagnosis(self, is_open: bool) -> None:
        self.diagnosis_open = is_open
        self.place()
        if is_open:
            self.diagnosis.focus()
        else:
            self.log_pane.focus()

    def reveal_log(self) -> None:
        """Where there is no room for both, the diagnosis gives way."""
        if not self.log_pane.display:
            self.open_diagnosis(False)

    def place(self) -> None:
        snapshot = self.snapshot
        width, height = self.size
        notices = min(len(snapshot.notices), max(1, height // 8)) if snapshot else 0
        timeline = self._height_of_timeline()
        room = height - 1 - notices - timeline
        hosts = 0
        if self._hosts and not self.zoomed:
            hosts = height_of_hosts(self._hosts.wanted_rows(width - 2), room, self.diagnosis_open)
        if not (snapshot and snapshot.timeline.cursor):  # the panes keep their places while the cursor moves
            self._held = self._needs(width)
        if self.zoomed:
            plan = arrange_zoomed(room, self.diagnosis_open)
        else:
            plan = arrange(width, room - hosts, self._held, self.diagnosis_open)
        has_gauges = bool(snapshot and (snapshot.gauges or not plan.charts_beside))
        ranks_width = min(self._ranks.table_width, width * 2 // 5)
        placement = _Placement(plan, notices, hosts, timeline, has_gauges, ranks_width)
        if placement != self._placement:
            self._placement = placement
            self._apply(placement)
        if snapshot:
            self._gauges.show(snapshot, with_curves=width < BESIDE and not plan.charts_below)

    def _height_of_timeline(self) -> int:
        if not self.snapshot or not self.snapshot.timeline.moments:
            return 0
        if self.snapshot.timeline.cursor:
            return 2
        if self.zoomed or self.size.height < _ROOM_FOR_THE_TIMELINE:
            return 0
        return 1

    def _apply(self, placement: _Placement) -> None:
        plan = placement.plan
        self.set_class(plan.wide, "wide")
        self._gauges.display = placement.has_gauges
        self._training.display = plan.charts_beside
        self._ranks_beside.display = plan.ranks_beside
        self._ranks_beside.styles.width = placement.ranks_width
        if self._hosts:
            _set_height(self._hosts, placement.hosts)
        _set_height(self._notices, placement.notices)
        _set_height(self._top, plan.top)
        self._training_below.set_class(plan.charts_below < FRAMED_CHARTS, "frameless")
        _set_height(self._training_below, plan.charts_below)
        self._ranks.set_class(plan.ranks == 1, "frameless")
        _set_height(self._ranks, plan.ranks)
        _set_height(self.timeline, placement.timeline)
        _set_height(self.diagnosis, plan.diagnosis)
        _set_height(self.log_pane, plan.log)

    def _needs(self, width: int) -> Needs:
        if not (snapshot := self.snapshot):
            return Needs()
        gauges = in_two_columns = len(snapshot.gauges)
        is_narrowed_by_neighbours = BESIDE <= width < TWO_COLUMNS * 5 // 3
        gpus = gpus_among(snapshot.gauges)
        if width >= TWO_COLUMNS and not is_narrowed_by_neighbours:
            in_two_columns -= len(gpus) // 2
        table = grid = 0
        if any(row.state for row in snapshot.ranks):
            table, grid = self._ranks.heights(width - 2)
        return Needs(
            gauges,
            in_two_columns,
            len(snapshot.curves),
            table,
            grid,
            tall_table=len(snapshot.ranks) + 1,
            headings=1 if gpus else 0,
            ranks_fit_one_row=self._ranks.fits_one_row,
            rates=rows_needed(len(snapshot.rates), (width * 3 // 5 if width >= BESIDE else width) - 3),
        )


def _set_height(pane: Widget, rows: int) -> None:
    pane.display = rows > 0
    pane.styles.height = rows
