"""This module makes the rows of a host's rates."""

from dstui.common import words
from dstui.records.events import Rate, Sample
from dstui.records.rates import RATES, RateKind
from dstui.records.recording import Recording
from dstui.views.snapshot import RateRow


def rate_rows(recording: Recording, sample: Sample, until: float | None) -> list[RateRow]:
    """The histories end at `until`, which is the time of a failure."""
    rates = {rate.name: rate for rate in sample.rates}
    rows = []
    for kind in RATES:
        if history := recording.rates.get(kind.name):  # its row stays while a reading is missing
            text = both_ways(kind, rates[kind.name]) if kind.name in rates else "-"
            rows.append(RateRow(kind.label, text, history.means(until)))
    return rows


def both_ways(kind: RateKind, rate: Rate) -> str:
    scale, unit = words.unit_for(max(rate.inward, rate.outward))
    inward, outward = (_amount(value / scale) for value in (rate.inward, rate.outward))
    return f"{kind.inward} {inward} {kind.outward} {outward} {unit}/s"


def _amount(value: float) -> str:
    return f"{value:.1f}" if 0.05 <= value < 99.95 else f"{value:.0f}"
