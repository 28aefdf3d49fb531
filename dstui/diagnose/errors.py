"""Which of a launch's errors still stand, whose they are, and what kind."""

import math
import re
from collections import defaultdict
from dataclasses import replace
from os.path import basename

from dstui.common.clues import AS_A_HINT, YEARLESS, Error, Killing, Location, Spawned, WorkerFailed
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.file_names import ranks_of_files
from dstui.diagnose.launch import Launch
from dstui.diagnose.structure import placed
from dstui.job.command_lines import script_words
from dstui.logs.progress import readings_after

# Every node gets the same arguments, so a local rank that refuses them does so on node 0 too.
_PRINTED_RANK = re.compile(
    r"\.cpp:\d+\] \[(?:PG (?:ID )?0 [^\]]{0,40})?Rank (\d{1,6})\]|arguments: .*--local[-_]rank=(\d{1,4})"
)
_LOCAL_RANK_FOLDER = re.compile(r"attempt_\d+/(\d{1,4})/[^/]+$")
_SYSTEM_LINES = ("kernel-", "xid-", "userland-")  # the ids of signatures for the machine's log, not the job's
_MOST = 1_500  # of a flood of errors, this many at each end
_STEPS_ON = 3  # this much training after an error shows that it was not fatal


def role_of(error: Error) -> str:
    """An unknown exception is its rank's own."""
    return error.signature.role if error.signature else "cause"


def cause_of(error: Error) -> str | None:
    return error.signature.cause if error.signature else None


def is_vague(error: Error) -> bool:
    return bool(error.signature and error.signature.vague)


def is_hint(error: Error) -> bool:
    """It can explain a failure, but shows none."""
    return not error.exception and bool(error.signature and error.signature.counts == AS_A_HINT)


def ended_its_process(error: Error) -> bool:
    """A traceback that was caught and printed starts at the `except`, not at the top of the script."""
    return error.uncaught or any(frame.function in ("<module>", "_run_module_as_main") for frame in error.frames[:1])


def precedes(one: Location, other: Location) -> bool | None:
    """None when they are in different files."""
    return one.offset <= other.offset if one.file == other.file else None


def standing_errors(launch: Launch, state: HostEvidence) -> list[Error]:
    """Earliest first, without those that the job outlived."""
    everything = launch.all(Error)
    chained = {link.at for error in everything for link in error.chain}
    rests = defaultdict(list)
    for error in everything:
        rests[error.continues].append(error)
    errors = [_explained(error, rests) for error in rests[None] if error.at not in chained and not error.handled]
    errors += [hint for error in rests[None] if error.handled and (hint := _as_aftermath(error))]
    file_ranks = ranks_of_files(state.logs, launch.world_size)
    errors = [_with_rank(error, launch, state, file_ranks) for error in errors if role_of(error) != "harmless"]
    errors = _with_fitting_system_lines(errors, launch)
    ends = _ends(launch)
    errors = errors if len(errors) <= 2 * _MOST else errors[:_MOST] + errors[-_MOST:]
    outlived = [_outlived(error, launch, ends) for error in errors]
    standing = [error for error, gone in zip(errors, outlived, strict=True) if not gone]
    statuses = [line.status for line in launch.reports] + [process.status for process in launch.ranks]
    if 1 in statuses and not any(error.exception and role_of(error) == "cause" for error in standing):
        # Something raised. The other ranks can print some more steps before the launcher notices.
        standing[:0] = [e for e, gone in zip(errors, outlived, strict=True) if gone and ended_its_process(e)][-1:]
    if state.recording:
        standing.sort(key=lambda error: state.time_of(error.began or error.at) or math.inf)
    return standing


def _as_aftermath(error: Error) -> Error | None:
    """An exception in a destructor or a thread ends nothing, but a known one shows what went wrong before."""
    if not error.exception or not error.signature or error.signature.vague or error.signature.role != "cause":
        return None
    hint = replace(error.signature, counts=AS_A_HINT, confidence="likely")
    return replace(error, exception=None, began=None, frames=(), signature=hint)


def _with_rank(error: Error, launch: Launch, state: HostEvidence, file_ranks: dict[str, int]) -> Error:
    if error.rank is not None:
        return error
    if error.at.file in file_ranks:
        return replace(error, rank=file_ranks[error.at.file])
    said = error.fields.get("rank") or (error.fields.get("reporter") if error.fields.get("group", "0") == "0" else "")
    printed = _PRINTED_RANK.search(error.at.text) if not error.exception or cause_of(error) == "bad_arguments" else None
    said = said or (printed[1] or printed[2] if printed else "")
    if said and said.isdecimal():
        return replace(error, rank=int(said))
    if error.fields.get("pid", "").isdecimal():
        return replace(error, rank=launch.rank_of_pid(int(error.fields["pid"])))
    folder = _LOCAL_RANK_FOLDER.search(error.at.file)
    local_rank = int(folder[1]) if folder else error.local_rank
    if local_rank is not None:
        return replace(error, rank=launch.global_rank(local_rank), local_rank=local_rank)
    if (log := state.recorded_log(error.at.file)) and not any(log.found.log in p.logs for p in launch.launchers):
        writers = [process for process in launch.ranks if log.found.log in process.logs]
        if len(writers) == 1 and log.found.log:
            return replace(error, rank=writers[0].seen.rank)
    return error


def _explained(error: Error, rests: dict[Location | None, list[Error]]) -> Error:
    """The error under the signature that explains it best: its own, an earlier link's, or a later line's."""
    if not error.began and not error.exception:
        return error
    links = []
    for link in (*error.chain, error):
        lines = [
            replace(link, at=rest.at, signature=rest.signature, fields=rest.fields) for rest in rests.get(link.at, [])
        ]
        links += [placed(one) for one in (link, *lines)]
    if role_of(links[-1]) == "harmless" and links[-1].signature and links[-1].signature.own:
        return links[-1]
    known = [link for link in links if role_of(link) in ("cause", "symptom") and link.signature]
    # Code that catches a missing module or file and then fails otherwise has not failed for that.
    last = placed(error)
    if not last.signature and error.chain and (last.exception or "").endswith(("KeyError", "NameError", "TypeError")):
        known = [link for link in known if not is_vague(link)]
    best = min(known, key=lambda link: (is_vague(link), role_of(link) != "cause"), default=last)
    if role_of(last) == "relay" and (not known or is_vague(best)):
        return last
    kept = {"rank": error.rank, "local_rank": error.local_rank, "uncaught": error.uncaught, "chain": error.chain}
    frames = (*error.frames, *best.frames) if best.frames != error.frames else error.frames
    return replace(best, frames=frames, **kept)  # type: ignore[arg-type]


def _with_fitting_system_lines(errors: list[Error], launch: Launch) -> list[Error]:
    """A saved kernel log holds other days and other processes too."""
    system = [error for error in errors if error.signature and error.signature.id.startswith(_SYSTEM_LINES)]
    ours = [error for error in errors if not any(error is other for other in system)] if system else errors
    if not system or len(launch.logs) < 2:
        return errors
    fitting: list[Error] = []
    for error in reversed(system):
        assert error.signature
        stamp, known = error.at.stamp, launch.stamps
        if error.rank is not None or error.fields.get("pid") in {str(pid) for pid in launch.local_pids.values()}:
            fitting.insert(0, error)
        elif not (stamp and stamp.year != YEARLESS and known and abs((stamp - known[-1]).total_seconds()) > 86_400):
            alone = not ours and not launch.reports and bool(re.search(r"python|pt_|deepspeed|Xid", error.at.text))
            counts = error.signature.counts if alone else AS_A_HINT
            fitting.append(replace(error, signature=replace(error.signature, confidence="likely", counts=counts)))
    return ours + fitting


def _ends(launch: Launch) -> dict[str, int | None]:
    """The step that each log had reached when the launch ended."""
    steps = {log.name: log.progress.step for log in launch.logs}
    for clue in reversed(launch.clues):
        if isinstance(clue, Killing | WorkerFailed):
            steps[clue.at.file] = clue.at.step
    return steps


def _outlived(error: Error, launch: Launch, ends: dict[str, int | None]) -> bool:
    if error.uncaught or (cause_of(error) == "scheduler_kill" and not is_vague(error) and not launch.finishes):
        return False
    end = ends.get(error.at.file)
    if end is not None and end >= (error.at.step or 0) + _STEPS_ON:
        return True
    if launch.reports or any(process.status for process in launch.ranks):
        return False
    log = next((log for log in launch.logs if log.name == error.at.file), None)
    is_bare = bool(error.exception and not error.began and launch.all(Spawned))  # as in a printed sample
    if log and readings_after(log, error.at.offset) >= (_STEPS_ON if ended_its_process(error) else 2 - is_bare):
        return True
    if _is_another_programs(error, launch):
        return True
    return any(precedes(error.at, clue.at) is not False for clue in launch.finishes)


def _is_another_programs(error: Error, launch: Launch) -> bool:
    """A whole traceback that starts in another script than the ranks', such as a reward's sandbox."""
    scripts = {word for line in launch.all(Spawned) for word in script_words(line.argv)[:1] if word.endswith(".py")}
    top = error.frames[0] if error.began and "Traceback" in error.began.text and error.frames else None
    is_foreign = bool(top and top.function == "<module>" and not top.in_library and error.rank is None)
    return bool(top and is_foreign and scripts) and basename(error.frames[0].path) not in map(basename, scripts)
