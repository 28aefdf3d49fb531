"""Share the terminal among the panes. A failure's diagnosis comes first, then the gauges, the ranks and the log."""

from dataclasses import dataclass

_BORDER = 2
_SIDE_BY_SIDE, _WIDE = 104, 170


@dataclass(frozen=True)
class Arrangement:
    """Heights include the borders. A pane of height 0 is hidden."""

    narrow: bool
    wide: bool
    gauges: int
    ranks: int
    diagnosis: int
    log: int

    @property
    def top(self) -> int:
        return self.gauges + self.ranks if self.narrow else max(self.gauges, self.ranks)


def arrange(width: int, height: int, gauge_rows: int, rank_rows: int, diagnosis_open: bool) -> Arrangement:
    narrow, wide = width < _SIDE_BY_SIDE, width >= _WIDE
    gauges, ranks = gauge_rows + _BORDER, rank_rows + 1 + _BORDER if rank_rows else 0
    below = max(height * 3 // 5, 11) if diagnosis_open and not wide else max(height // 3, 4)
    room = max(0, height - below)
    if not narrow:
        top = min(max(gauges, ranks), room) if room > _BORDER else 0
        gauges, ranks = top, top if ranks else 0
    else:
        ranks = min(ranks, max(room - gauges, 4 if room >= 8 else 0))
        ranks = ranks if ranks >= 4 else 0
        gauges = min(gauges, room - ranks) if room - ranks > _BORDER else 0
    left = height - (gauges + ranks if narrow else gauges)
    if wide or not diagnosis_open:
        return Arrangement(narrow, wide, gauges, ranks, left * diagnosis_open, left)
    log = left * 2 // 5 if left >= 16 else 0
    return Arrangement(narrow, wide, gauges, ranks, left - log, log)
