"""This module makes the gauges and the ranks of the host that is shown: live, held at the failure, or at the cursor."""

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.diagnose.failure import Failure
from dstui.records.events import Sample
from dstui.records.recording import Recording
from dstui.rundir.liveness import quiet_for
from dstui.session.host_session import HostSession
from dstui.session.session import Session
from dstui.views.gauges import gauges_of
from dstui.views.rank_rows import RankTable
from dstui.views.rates import rate_rows
from dstui.views.snapshot import NOT_RECORDED, Gauge, RankRow, RateRow

_LIVE = 15  # seconds since the last sample
_SPAN_WORTH_SAYING = 3  # seconds that one sample stands for


@frozen
class ShownHost:
    gauges: list[Gauge]
    notes: list[str]
    title: str
    ranks: list[RankRow]
    rates: tuple[RateRow, ...] = ()


def shown_host(session: Session, at: float | None) -> ShownHost:
    shown, verdict = session.shown, session.verdict()
    recording = shown.recording
    failure = verdict.source.failure if verdict.ending and shown is session.source else None
    sample = _sample(session, shown, at)
    ranks = ranks_of(session, shown, sample, at)
    if not recording or not recording.samples:
        title = "waiting for the first sample" if shown.liveness.recorder else NOT_RECORDED
        return ShownHost([], [], _with_its_name(title, session, recording), ranks)
    if sample:
        gauges, notes = gauges_of(recording, sample, failure, session.diagnose().cause, at)
    else:  # the rows stay, so that the screen does not jump
        latest = gauges_of(recording, recording.samples[-1], None, None, None)[0]
        gauges, notes = [Gauge(gauge.label, detail="not recorded then", is_gpu=gauge.is_gpu) for gauge in latest], []
    rates = rate_rows(recording, sample or Sample(0), failure.time if failure else None)
    return ShownHost(gauges, notes, _title(session, recording, failure, sample, at), ranks, tuple(rates))


def ranks_of(session: Session, host: HostSession, sample: Sample | None, at: float | None) -> list[RankRow]:
    verdict = session.verdict().source if host is session.source else host.verdict()
    if host.recording and host.recording.samples and not sample and not at:
        sample = host.recording.samples[-1]
    return RankTable(verdict, session.diagnose(), sample, at).rows()


def _sample(session: Session, shown: HostSession, at: float | None) -> Sample | None:
    if at:
        return shown.sample_at(at + session.clock_ahead(shown))
    if not shown.recording or not shown.recording.samples:
        return None
    ending, latest = session.verdict().ending, shown.recording.samples[-1]
    if ending and shown is session.source:
        return ending.lead_up[-1] if ending.lead_up else latest
    if ending and ending.time:
        return shown.sample_at(ending.time + session.clock_ahead(shown)) or latest
    return latest


def _title(
    session: Session, recording: Recording, failure: Failure | None, sample: Sample | None, at: float | None
) -> str:
    latest = recording.samples[-1]
    if at:
        title = _at(at, sample, recording)
    elif sample and not failure and sample is not latest:
        title = _at(sample.time, sample, recording)
    elif failure and _is_held(failure):
        title = f"held at the failure, {failure.moment:%H:%M:%S}"
    elif session.shown.liveness.recorder and quiet_for(recording) + recording.last_time - latest.time < _LIVE:
        return f"live on {recording.started.host}"
    else:
        title = f"last recorded at {recording.moment(latest.time):%H:%M:%S}"
    return _with_its_name(title, session, recording)


def _is_held(failure: Failure) -> bool:
    return bool(failure.ending and failure.ending.lead_up and failure.moment)


def _at(time: float, sample: Sample | None, recording: Recording) -> str:
    peaks = f", peaks of {words.roughly(sample.span)}" if sample and sample.span >= _SPAN_WORTH_SAYING else ""
    return f"at {recording.moment(time):%H:%M:%S}{peaks}"


def _with_its_name(title: str, session: Session, recording: Recording | None) -> str:
    return f"{recording.started.host}, {title}" if session.hosts and recording else title
