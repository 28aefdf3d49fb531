"""This module reads one run of a comparison: a run directory, a log or a job's output folder."""

from collections.abc import Callable
from pathlib import Path

from dstui.common.clues import Progress
from dstui.common.frozen import frozen
from dstui.job.settings import Settings
from dstui.records.dead_run import DeadRun
from dstui.records.gauges import MEMORY, gpu_gauge
from dstui.records.metrics import LOSS, Metrics
from dstui.records.recording import Recording
from dstui.report.log_text import log_texts
from dstui.report.redaction import Redactor
from dstui.report.session_secrets import redactor_for
from dstui.session.run_settings import NOTHING_KNOWN, run_settings
from dstui.session.session import Session
from dstui.views.progress import progress_of


@frozen
class ComparedRun:
    """Unknown is None. Its texts may still hold secrets."""

    name: str
    metrics: Metrics
    settings: Settings
    progress: Progress
    redact: Callable[[str], str]
    outcome: str | None = None
    cause: str | None = None
    seconds: float | None = None
    gpu_memory: int | None = None  # the peak on the fullest of its GPUs
    host_memory: int | None = None
    dead_run: DeadRun | None = None


def run_of_session(path: Path, session: Session, metrics: Metrics) -> ComparedRun:
    verdict = session.verdict()
    recordings = [host.recording for host in session.host_sessions if host.recording]
    own = session.recording
    return ComparedRun(
        str(path),
        metrics,
        run_settings(session.job(), verdict.source.launch, verdict.source.evidence),
        _progress_in(metrics).updated(progress_of(session)),
        redactor_for(session, log_texts(session), ()).redact,
        verdict.outcome,
        verdict.failure.cause if verdict.failure else None,
        own.last_time - own.started.time if own and own.started.command else None,
        _peak([(one, gauge) for one in recordings for gauge in _gpus_of(one)]),
        _peak([(one, MEMORY) for one in recordings]),
        session.dead_run(),
    )


def run_of_metrics(path: Path, metrics: Metrics) -> ComparedRun:
    """Without a log, only the curves are known."""
    return ComparedRun(str(path), metrics, NOTHING_KNOWN, _progress_in(metrics), Redactor().redact)


def _progress_in(metrics: Metrics) -> Progress:
    last = {name: series.values[-1] for name, series in metrics.series.items() if len(series.steps)}
    return Progress(
        step=max((metrics.series[name].steps[-1] for name in last), default=None),
        loss=last.get(LOSS),
        steps_per_second=last.get("train_steps_per_second"),
    )


def _gpus_of(recording: Recording) -> set[str]:
    processes = [*recording.processes, *recording.programs]
    indexes = {sample.gpu_of(one.pid, one.seen.device) for sample in recording.samples for one in processes}
    return {gpu_gauge(int(index)) for index in indexes if index}


def _peak(gauges: list[tuple[Recording, str]]) -> int | None:
    peaks = [recording.histories[name].peak() for recording, name in gauges if name in recording.histories]
    return max(filter(None, peaks), default=None)
