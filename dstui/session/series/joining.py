"""This module joins sources into one set of series: in time across resumes, and by precision at each step."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from dstui.logs.metrics.monitor import aligned, by_steps
from dstui.logs.metrics.names import named
from dstui.logs.metrics.table import Columns, agree, last_step, losses_agree, overlaid, starts_afresh, up_to
from dstui.records.metrics import LOSS
from dstui.session.series.sources import Followed, Kind, MetricFile

_MOST_PRECISE_FIRST: tuple[Kind, ...] = ("state", "events", "lines", "log")
_ROUNDING = 0.01  # two sources of one series differ by no more; a script may print two decimals
_TOGETHER = 30.0  # seconds between the last writes of one launch's files
_CLOCK_ERROR = 2.0


@dataclass
class Joined:
    columns: Columns = field(default_factory=dict)
    sources: list[Followed] = field(default_factory=list)
    resumes: list[int] = field(default_factory=list)
    left_out: list[Followed] = field(default_factory=list)  # as other experiments'
    problems: list[str] = field(default_factory=list)

    @property
    def modified(self) -> float:
        return max(source.modified for source in self.sources)

    @property
    def began(self) -> float:
        """Only an event file says when."""
        return min((source.began for source in self.sources if source.began), default=-math.inf)


def join(
    sources: Sequence[Followed], is_one_run: bool, global_batch: int | None = None, doubts_the_state: bool = False
) -> Joined:
    """Unless they are known to be one run's, those count that fit the latest. A doubted state must show its losses."""
    chains = {kind: _chain([one for one in sources if one.kind == kind]) for kind in _MOST_PRECISE_FIRST}
    chains = {kind: chain for kind, chain in chains.items() if chain.columns}
    if state := chains.get("state"):
        _drop_the_abandoned(state, list(chains.values()))
    leader = _leader(chains, is_one_run)
    result = Joined()
    for kind, chain in chains.items():
        result.left_out += chain.left_out
        fits = _has_the_same_losses if kind == "state" and doubts_the_state else _fits
        if leader and (kind == "state" or not is_one_run) and not fits(chain, leader):
            result.left_out += chain.sources
            continue
        result.columns = overlaid([result.columns, _adding_to(result.columns, chain.columns, kind)])
        result.sources += chain.sources
        result.resumes = result.resumes or chain.resumes
    _add_monitors(result, [one for one in sources if isinstance(one, MetricFile)], global_batch)
    return result


def continued(earlier: Columns, later: Columns) -> Columns:
    """What the earlier ones hold from the later one's first loss on was abandoned."""
    if LOSS in later:
        earlier = up_to(earlier, later[LOSS].steps[0] - 1)
    kept = {name: one.up_to(later[name].steps[0] - 1) if name in later else one for name, one in earlier.items()}
    return overlaid([later, {name: column for name, column in kept.items() if column.steps}])


def _adding_to(better: Columns, worse: Columns, kind: Kind) -> Columns:
    """A script may print an average under the name of each step's value, and a last bar repeats an old value."""
    return {
        name: column
        for name, column in worse.items()
        if name not in better
        or (agree(better[name], column, _ROUNDING) is not False and (kind != "log" or len(column.steps) > 1))
    }


def _chain(sources: Sequence[Followed]) -> Joined:
    """It joins the sources of one kind."""
    chain = Joined()
    for source in sorted(sources, key=lambda one: (one.began or one.modified, one.modified)):
        columns = source.columns
        if not columns or _is_a_lesser_copy(source, columns, chain):
            continue
        if _begins_another_experiment(columns, chain.columns):
            before = [one for one in chain.sources if not _is_a_companion(one, source)]
            beside = [one for one in chain.sources if one not in before]
            chain = Joined(overlaid(one.columns for one in beside), beside, left_out=chain.left_out + before)
        elif LOSS in columns and LOSS in chain.columns:
            kept = chain.columns[LOSS].up_to(columns[LOSS].steps[0] - 1).steps[-1]
            chain.resumes = [*(step for step in chain.resumes if step < kept), kept]
        chain.columns = continued(chain.columns, columns)
        chain.sources.append(source)
        chain.resumes += source.resumes
    return chain


def _is_a_lesser_copy(source: Followed, columns: Columns, chain: Joined) -> bool:
    """Each rank has a log, and one of them says most."""
    if source.kind != "log" or LOSS not in chain.columns or source.modified - chain.modified > _TOGETHER:
        return False
    if LOSS in columns and columns[LOSS].steps[0] > chain.columns[LOSS].steps[0]:
        return False
    return _points(columns) <= _points(chain.columns)


def _points(columns: Columns) -> int:
    return sum(len(column.steps) for column in columns.values())


def _begins_another_experiment(columns: Columns, earlier: Columns) -> bool:
    if LOSS not in columns or LOSS not in earlier:
        return False
    return starts_afresh(columns[LOSS]) or columns[LOSS].steps[0] <= earlier[LOSS].steps[0]


def _is_a_companion(other: Followed, source: Followed) -> bool:
    """A job may have a second writer, as for its evaluations."""
    if not source.began or not other.began:
        return False
    return source.began - other.began <= _CLOCK_ERROR and LOSS not in other.columns


def _leader(chains: dict[Kind, Joined], is_one_run: bool) -> Joined | None:
    """A recorded run's log is certainly its own."""
    with_a_loss = [chain for chain in chains.values() if LOSS in chain.columns]
    if is_one_run:
        return with_a_loss[-1] if with_a_loss else None
    return max(with_a_loss, key=lambda chain: chain.modified, default=None)


def _has_the_same_losses(chain: Joined, leader: Joined) -> bool:
    return bool(agree(chain.columns.get(LOSS), leader.columns[LOSS], _ROUNDING))


def _fits(chain: Joined, leader: Joined) -> bool:
    agreement = losses_agree(chain.columns, leader.columns)
    if agreement is None:
        goes_on = not starts_afresh(leader.columns[LOSS]) and LOSS in chain.columns
        return goes_on or chain.modified >= leader.began - _CLOCK_ERROR
    if chain.modified < leader.began - _CLOCK_ERROR and not leader.resumes:
        return False  # the same seed gives the same first losses
    is_printed = "log" in (chain.sources[0].kind, leader.sources[0].kind)
    return agreement or (is_printed and abs(chain.modified - leader.modified) <= _CLOCK_ERROR)


def _drop_the_abandoned(state: Joined, chains: Sequence[Joined]) -> None:
    """The latest checkpoint may lie beyond the one from which the job has gone on since."""
    for chain in chains:
        if chain is state or LOSS not in chain.columns or chain.modified <= state.modified:
            continue
        loss = chain.columns[LOSS]
        resumed = chain.resumes[-1] if chain.resumes else None if starts_afresh(loss) else loss.steps[0] - 1
        is_behind = loss.steps[-1] < last_step(state.columns) and chain.modified > state.modified + _CLOCK_ERROR
        if resumed is not None and (is_behind or losses_agree(state.columns, chain.columns) is False):
            state.columns = up_to(state.columns, resumed)


def _add_monitors(result: Joined, files: Sequence[MetricFile], global_batch: int | None) -> None:
    """Their loss is one rank's at one step, and no trainer's average, so they only add series that are missing."""
    since = result.began - _CLOCK_ERROR if result.sources else -math.inf
    files = sorted((file for file in files if file.by_samples and file.modified >= since), key=lambda one: one.modified)
    columns: Columns = {}
    for file in files:
        if os.path.dirname(file.path) != os.path.dirname(files[-1].path):
            result.left_out += [file] * (files[-1].modified - file.modified > _TOGETHER)
            continue
        counted = {name: by_steps(column, global_batch) for name, column in file.by_samples.items()}
        if None in counted.values():
            result.problems.append(f"{file.name} counts samples, and the global batch is unknown, so it is left out.")
        columns = continued(columns, aligned({name: column for name, column in counted.items() if column}))
        result.sources.append(file)
    result.columns = named(aligned(columns)) | result.columns
