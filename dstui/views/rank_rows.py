"""The rank table of a snapshot."""

import math
from dataclasses import replace
from statistics import median

from dstui.common import words
from dstui.diagnose.verdict import Verdict
from dstui.records.events import Sample
from dstui.records.recording import Process, Recording
from dstui.views.snapshot import RankRow


def rank_rows(
    verdict: Verdict, recording: Recording | None, alive: bool, sample: Sample | None, at: float | None
) -> list[RankRow]:
    launch, diagnosis = verdict.launch, verdict.diagnosis
    processes = launch.ranks or ([launch.solo] if launch.solo and not launch.reports else [])
    if recording and processes:
        processes = _running_at(recording, at) or processes if at else processes
        rows = _with_the_odd([_recorded(process, verdict, recording, alive, sample, at) for process in processes])
        if at and (not diagnosis.moment or at < diagnosis.moment.timestamp()):
            return sorted(rows, key=lambda row: row.rank or 0)
    else:
        rows = _logged(verdict)
    victims = {error.rank for error in verdict.case.fault.victims} - {None} if verdict.case else set()
    suspects = {suspect.rank for suspect in diagnosis.suspects}
    for index, row in enumerate(rows):
        if row.rank in diagnosis.ranks or (row.rank is None and diagnosis.failed and len(rows) == 1):
            word = "hangs" if diagnosis.outcome == "hung" else "failed"
            rows[index] = replace(
                row, mark="failed", state=row.state if row.state and row.mark not in ("running", "odd") else word
            )
        elif row.rank in suspects:
            rows[index] = replace(row, mark="suspect", state="suspect (inferred)")
        elif row.rank in victims:
            rows[index] = replace(row, state=", ".join(filter(None, ["lost peer", row.state])))
    return sorted(rows, key=lambda row: row.rank or 0)


def _running_at(recording: Recording, at: float) -> list[Process]:
    """The ranks of the launch of that time."""
    begun = [process for process in recording.processes if process.seen.role == "rank" and process.seen.time <= at]
    return list(
        {process.seen.rank: process for process in begun if process.seen.parent == begun[-1].seen.parent}.values()
    )


def _with_the_odd(rows: list[RankRow]) -> list[RankRow]:
    running = [row for row in rows if row.mark == "running" and row.memory and row.cpu is not None]
    if len(running) < 3:
        return rows
    memory, cpu = median(row.memory or 0 for row in running), median(row.cpu or 0 for row in running)

    def marked(row: RankRow) -> RankRow:
        if row.mark == "running" and row.memory and row.memory > max(1.5 * memory, memory + 32 * words.MIB):
            return replace(row, mark="odd", state=f"{row.memory / memory:.1f}x memory")
        is_idle = row.mark == "running" and row.cpu is not None and cpu >= 80 and row.cpu <= 5
        return replace(row, mark="odd", state="idle") if is_idle else row

    return list(map(marked, rows))


def _recorded(
    process: Process, verdict: Verdict, recording: Recording, alive: bool, sample: Sample | None, at: float | None
) -> RankRow:
    load = (
        next((load for load in sample.loads if load.pid == process.pid), None if at else process.load)
        if sample
        else None
    )
    state = "not started" if at and at < process.seen.time else "running" if alive or at else "not seen to end"
    if process.exit and process.exit.time <= (at or math.inf):
        status = process.status
        state = "ended" if status is None else words.signal_name(-status) if status < 0 else f"exit {status}"
        if status and process.seen.rank in (*verdict.diagnosis.ranks, None):
            state += f" {recording.moment(process.exit.time):%H:%M:%S}"
    return RankRow(
        process.seen.rank,
        recording.started.host,
        process.pid,
        sample.gpu_of(process.pid, process.seen.device) if sample else None,
        load.memory if load else None,
        load.cpu if load and (verdict.case or at or not process.exit) else None,
        state,
        "running" if state == "running" else "",
    )


def _logged(verdict: Verdict) -> list[RankRow]:
    """What a log alone shows of the ranks."""
    launch, diagnosis = verdict.launch, verdict.diagnosis
    slots = list(launch.layout.slots.items()) if launch.layout and launch.layout.slots else []
    host, gpus = (
        slots[launch.layout.node_rank or 0] if launch.layout and slots[launch.layout.node_rank or 0 :] else (None, ())
    )
    rows = {}
    for local_rank, pid in launch.local_pids.items():
        known = launch.global_rank(local_rank)
        rank = local_rank if known is None else known
        report = next((line for line in reversed(launch.reports) if line.pid == pid), None)
        state = (
            "" if not report else words.signal_name(-report.status) if report.status < 0 else f"exit {report.status}"
        )
        gpu = str(gpus[local_rank]) if local_rank < len(gpus) else None
        rows[rank] = RankRow(
            rank, report.host if report else host, pid, gpu, state="exit 0" if launch.succeeded else state
        )
    for rank in diagnosis.ranks:
        rows.setdefault(rank, RankRow(rank))
    return list(rows.values())


def live_ranks(recording: Recording) -> tuple[tuple[int | None, int], ...]:
    """Each with its pid. A job that never had ranks is its own Python process."""
    ranks = [process for process in recording.unfinished if process.seen.role == "rank"]
    if not any(process.seen.role == "rank" for process in recording.processes):
        ranks = recording.unfinished[-1:]
    shells = {process.seen.shell for process in ranks}
    return tuple((process.seen.rank, process.pid) for process in ranks if process.pid not in shells)
