"""This module finds which of a launch's errors still stand, whose they are, and which signature explains each."""

import math
import re
from collections import defaultdict
from dataclasses import replace
from posixpath import basename

from dstui.common.causes import Cause
from dstui.common.clues import (
    AS_A_HINT,
    YEARLESS,
    Error,
    Frame,
    Killing,
    Location,
    Spawned,
    WorkerFailed,
    WorkerSucceeded,
)
from dstui.diagnose import thresholds
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.launches.file_names import ranks_of_files
from dstui.diagnose.launches.launch import Launch
from dstui.diagnose.launches.messengers import delivered
from dstui.diagnose.launches.numbering import Numbering, numbering_of
from dstui.diagnose.launches.origins import placed
from dstui.job.command_lines import script_words
from dstui.logs.progress import readings_after

# Every node gets the same arguments, so a local rank that refuses them does so on node 0 too.
_PRINTED_RANK = re.compile(
    r"\.cpp:\d+\] \[(?:PG (?:ID )?0 [^\]]{0,40})?Rank (\d{1,6})\]|arguments: .*--local[-_]rank=(\d{1,4})"
)
_LOCAL_RANK_FOLDER = re.compile(r"attempt_\d+/(\d{1,4})/[^/]+$")
_ABOUT_A_TRAINING = re.compile(r"python|pt_|deepspeed|Xid")
_Continuations = dict[Location | None, list[Error]]  # the further lines of a message, by its exception


def precedes(one: Location, other: Location) -> bool | None:
    """It returns None when they are in different files."""
    return one.offset <= other.offset if one.file == other.file else None


def standing_errors(launch: Launch, host: HostEvidence) -> list[Error]:
    """They come earliest first, without those that the job outlived."""
    file_ranks = ranks_of_files(host.logs, launch.world_size)
    numbering = numbering_of(launch)
    errors = [_with_rank(error, numbering, host, file_ranks) for error in _explained_errors(launch)]
    errors = _with_fitting_system_lines(errors, launch)
    if len(errors) > 2 * thresholds.MOST_ERRORS:
        errors = errors[: thresholds.MOST_ERRORS] + errors[-thresholds.MOST_ERRORS :]
    standing = _not_outlived(errors, launch)
    if host.recording:
        standing.sort(key=lambda error: host.time_of(error.began or error.at) or math.inf)
    return standing


def _explained_errors(launch: Launch) -> list[Error]:
    """A chain of exceptions, or a message of several lines, becomes one error."""
    everything = delivered(launch)
    chained = {link.at for error in everything for link in error.chain}
    continuations: _Continuations = defaultdict(list)
    for error in everything:
        continuations[error.continues].append(error)
    errors, hints = [], []
    for error in continuations[None]:
        if error.handled and (hint := _as_hint(error)):
            hints.append(hint)
        elif not error.handled and error.at not in chained:
            errors.append(_explained(error, continuations))
    return [error for error in errors + hints if error.role != "harmless"]


def _as_hint(error: Error) -> Error | None:
    """An exception in a destructor or a thread ends nothing, but a known one shows what went wrong before."""
    if not error.exception or not error.signature or error.is_vague or error.role != "cause":
        return None
    hint = replace(error.signature, counts=AS_A_HINT, confidence="likely")
    return replace(error, exception=None, began=None, frames=(), signature=hint)


def _explained(error: Error, continuations: _Continuations) -> Error:
    """The error gets the signature that explains it best: its own, an earlier link's, or a later line's."""
    if not error.began and not error.exception:
        return error
    readings = _readings_of(error, continuations)
    if readings[-1].role == "harmless" and readings[-1].signature and readings[-1].signature.own:
        return readings[-1]
    last = readings[-1] if error.at not in continuations else placed(error)
    best = _best_reading(readings, last)
    if last.role == "harmless" and last is not error:  # by its frames
        return last
    if last.role == "relay" and (best is last or (best.is_vague and not best.is_a_guess)):
        return last
    frames = error.frames if best.frames == error.frames else (*error.frames, *best.frames)
    # A DataLoader raises its worker's error again, and prints the worker's own traceback last.
    relayed = error.relayed or any(link.ended_its_process for link in error.chain)
    whole = replace(best, frames=frames, chain=error.chain, uncaught=error.uncaught, relayed=relayed)
    return replace(whole, rank=error.rank, local_rank=error.local_rank)


def _readings_of(error: Error, continuations: _Continuations) -> list[Error]:
    readings = []
    for link in (*error.chain, error):
        readings.append(placed(link))
        for line in continuations.get(link.at, []):
            readings.append(placed(replace(link, at=line.at, signature=line.signature, fields=line.fields)))
    return readings


def _best_reading(readings: list[Error], last: Error) -> Error:
    known = [reading for reading in readings if reading.signature and reading.role in ("cause", "symptom")]
    specific = [reading for reading in known if not reading.is_vague]
    # Code that catches a missing module or file and then fails otherwise has not failed for that.
    is_new_bug = not last.signature and (last.exception or "").endswith(("KeyError", "NameError", "TypeError"))
    candidates = specific if specific or (is_new_bug and last.chain) else known
    return min(candidates, key=lambda reading: reading.role != "cause", default=last)


def _with_rank(error: Error, numbering: Numbering, host: HostEvidence, file_ranks: dict[str, int]) -> Error:
    launch = numbering.launch
    if error.rank is not None:
        return error
    if error.at.file in file_ranks:
        return replace(error, rank=file_ranks[error.at.file])
    if (stated := _stated_rank(error)).isdecimal():
        return replace(error, rank=int(stated))
    if error.fields.get("pid", "").isdecimal():
        return replace(error, rank=launch.rank_of_pid(int(error.fields["pid"])))
    if folder := _LOCAL_RANK_FOLDER.search(error.at.file):
        return replace(error, rank=launch.global_rank(int(folder[1])), local_rank=int(folder[1]))
    if error.local_rank is not None:
        return replace(error, rank=numbering.global_rank(error.local_rank))
    rank = numbering.by_prefix(error)
    return replace(error, rank=_only_writer(error.at.file, launch, host) if rank is None else rank)


def _stated_rank(error: Error) -> str:
    if rank := error.fields.get("rank"):
        return rank
    if error.fields.get("group", "0") == "0" and (reporter := error.fields.get("reporter")):
        return reporter
    if error.exception and error.cause != "bad_arguments":
        return ""
    printed = _PRINTED_RANK.search(error.at.text)
    return printed[1] or printed[2] if printed else ""


def _only_writer(file: str, launch: Launch, host: HostEvidence) -> int | None:
    """It returns the rank that alone was seen to write this file."""
    log = host.recorded_log(file)
    if not log or not log.found.log or any(log.found.log in launcher.logs for launcher in launch.launchers):
        return None
    writers = [rank for rank in launch.ranks if log.found.log in rank.logs]
    return writers[0].seen.rank if len(writers) == 1 else None


def _with_fitting_system_lines(errors: list[Error], launch: Launch) -> list[Error]:
    """A saved kernel log holds other days and other processes too."""
    system = [error for error in errors if error.is_from_the_system]
    if not system or len(launch.logs) < 2:
        return errors
    own = [error for error in errors if not error.is_from_the_system]
    pids = {str(pid) for pid in launch.local_pids.values()}
    about_a_rank, others = [], []
    for error in reversed(system):
        if error.rank is not None or error.fields.get("pid") in pids:
            about_a_rank.append(error)
        elif not _is_of_another_day(error, launch):
            others.append(_as_unconfirmed(error, is_alone=not own and not launch.reports))
    return own + about_a_rank[::-1] + others


def _is_of_another_day(error: Error, launch: Launch) -> bool:
    stamp = error.at.stamp
    if not stamp or stamp.year == YEARLESS or not launch.stamps:
        return False
    return abs((stamp - launch.stamps[-1]).total_seconds()) > thresholds.OLD_KERNEL_LINE


def _as_unconfirmed(error: Error, is_alone: bool) -> Error:
    """It shows a failure only where nothing else does, and where it is about a training."""
    assert error.signature
    counts = error.signature.counts if is_alone and _ABOUT_A_TRAINING.search(error.at.text) else AS_A_HINT
    return replace(error, signature=replace(error.signature, confidence="likely", counts=counts))


def _not_outlived(errors: list[Error], launch: Launch) -> list[Error]:
    last_steps = _last_steps(launch)
    standing, outlived = [], []
    for error in errors:
        if _was_outlived(error, launch, last_steps.get(error.at.file)):
            outlived.append(error)
        else:
            standing.append(error)
    if _exited_with_1(launch) and not any(error.exception and error.role == "cause" for error in standing):
        # Something raised. The other ranks can print some more steps before the launcher notices.
        return [error for error in outlived if error.ended_its_process][-1:] + standing
    return standing if launch.has_failed_ranks else _without_the_routine(standing, outlived)


def _without_the_routine(standing: list[Error], outlived: list[Error]) -> list[Error]:
    """A job that has caught an exception and trained on does so again, also just before its log ends."""
    routine = {_kind(error) for error in outlived if error.exception and not error.ended_its_process}
    left = [error for error in standing if error.ended_its_process or _kind(error) not in routine]
    if all(error.is_hint or _was_caught_in_an_actor(error) for error in left):
        return [error for error in left if error.is_hint]
    return left


def _kind(error: Error) -> tuple[str | None, Cause | None, tuple[Frame, ...]]:
    return error.exception, error.cause, error.frames[-1:]


def _was_caught_in_an_actor(error: Error) -> bool:
    """The driver reports what an actor does not catch. Before any step, the log may be an excerpt without that."""
    return error.pid is not None and error.at.step is not None and not error.signature and not error.ended_its_process


def _exited_with_1(launch: Launch) -> bool:
    return any(report.status == 1 for report in launch.reports) or any(rank.status == 1 for rank in launch.ranks)


def _last_steps(launch: Launch) -> dict[str, int | None]:
    """It returns the step that each log had reached when the launch ended."""
    steps = {log.name: log.progress.step for log in launch.logs}
    for clue in reversed(launch.clues):
        if isinstance(clue, Killing | WorkerFailed):
            steps[clue.at.file] = clue.at.step
    return steps


def _was_outlived(error: Error, launch: Launch, last_step: int | None) -> bool:
    if error.uncaught or (error.is_explained_kill and not launch.finishes):
        return False
    has_advanced = last_step is not None and last_step >= (error.at.step or 0) + thresholds.STEPS_AFTER_AN_ERROR
    if has_advanced and not _is_before_a_bars_last_word(error, launch):
        return True
    if launch.has_failed_ranks:
        return False
    return _training_follows(error, launch) or _is_another_programs(error, launch) or _finish_follows(error, launch)


def _is_before_a_bars_last_word(error: Error, launch: Launch) -> bool:
    """A bar is drawn once more as its process ends. In an excerpt, that step can be far from the one before."""
    log = next((log for log in launch.logs if log.name == error.at.file), None)
    if not log or not log.last_line or not error.exception:
        return False
    if error.at.step is not None and not (launch.kills or launch.reports):
        return False
    is_near_the_end = log.last_line.line - error.at.line < thresholds.LINES_OF_AN_ENDING
    return is_near_the_end and readings_after(log, error.at.offset) == 1


def _training_follows(error: Error, launch: Launch) -> bool:
    log = next((log for log in launch.logs if log.name == error.at.file), None)
    if not log:
        return False
    if error.ended_its_process:
        needed = thresholds.STEPS_AFTER_AN_ERROR
    elif error.exception and not error.began and launch.all(Spawned):
        needed = 1  # an exception without a traceback, as in a printed sample
    else:
        needed = 2
    return readings_after(log, error.at.offset) >= needed


def _finish_follows(error: Error, launch: Launch) -> bool:
    """A trainer's closing line in another file may have come first: saving and evaluating follow it."""
    is_fatal = error.ended_its_process and not launch.succeeded and not launch.all(WorkerSucceeded)
    orders = [precedes(error.at, clue.at) for clue in launch.finishes]
    return any(orders) or (None in orders and not is_fatal)


def _is_another_programs(error: Error, launch: Launch) -> bool:
    """A whole traceback may start in another script than the ranks', such as a reward's sandbox."""
    if not error.began or "Traceback" not in error.began.text or not error.frames or error.rank is not None:
        return False
    top = error.frames[0]
    if top.function != "<module>" or top.in_library:
        return False
    scripts = _script_names(launch)
    return bool(scripts) and basename(top.path) not in scripts


def _script_names(launch: Launch) -> set[str]:
    commands = (script_words(line.argv) for line in launch.all(Spawned))
    return {basename(words[0]) for words in commands if words and words[0].endswith(".py")}
