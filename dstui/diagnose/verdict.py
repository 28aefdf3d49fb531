"""The verdict on a whole run, which may hold several launches."""

import os
from dataclasses import replace
from itertools import pairwise

from dstui.common import words
from dstui.common.clues import Launched, Layout, Notice, Spawned
from dstui.common.frozen import frozen
from dstui.diagnose.case import Case
from dstui.diagnose.commands import same_work
from dstui.diagnose.errors import cause_of
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.explain import explain
from dstui.diagnose.fault import first_fault
from dstui.diagnose.hang import hang_diagnosis, with_stacks
from dstui.diagnose.health import passed_over, without_failure
from dstui.diagnose.launch import Launch
from dstui.diagnose.logged_launches import SAME_RUN, latest_run, logged_launches
from dstui.diagnose.lost_work import last_checkpoint
from dstui.diagnose.proof import is_helper
from dstui.diagnose.ranking import FOLLOW_ONS
from dstui.diagnose.recorded_launches import recorded_launches, span
from dstui.diagnose.runs import latest_files
from dstui.records.diagnosis import Diagnosis

_WENT_WELL = 2400  # seconds: longer than a timeout, so that a second try which lasts so long has trained


@frozen
class Verdict:
    diagnosis: Diagnosis
    launch: Launch  # the one that failed, or else the current one
    case: Case | None = None


def diagnose(state: HostEvidence) -> Verdict:
    earlier_files: list[str] = []
    if not state.recording:
        latest, earlier_files = latest_files(state.logs)
        state = replace(state, logs=latest)
    everything = recorded_launches(state, state.recording) if state.recording else logged_launches(state.logs)
    helpers = [launch for launch in everything if is_helper(launch, state)]
    everything = [launch for launch in everything if launch not in helpers]
    launches = _latest(everything, state)
    cases = [Case(state, launch, fault) for launch in launches if (fault := first_fault(launch, state))]
    open_cases = [case for case in cases if not _tried_again(case, launches, cases)]
    notes = [_earlier(state, launch) for launch in everything if launch not in launches][-10:]
    if earlier_files:
        notes.append(f"Not diagnosed, as they are of earlier runs: {words.shortened(', '.join(earlier_files), 300)}")
    cleared = [case for case in cases if case not in open_cases][-3:]
    notes += [f"An earlier try failed and was run again: {explain(case).summary}" for case in cleared]
    if open_cases:
        beside = (case for case in open_cases[1:] if case.launch.ranks or case.launch.reports)  # and no mere wrapper
        case = next((case for case in (open_cases[0], *beside) if not _may_follow_from_another(case)), open_cases[0])
        joint = replace(case.fault, errors=case.fault.errors + state.errors_elsewhere)
        cases = [other for other in open_cases if other is not case]
        case = replace(case, fault=joint) if state.errors_elsewhere else case
        verdict = Verdict(explain(case), case.launch, case)
        notes = ([] if state.watch.stopped_hang else _aftermath(case, cases)) + notes
    else:
        current = next((launch for launch in reversed(launches) if launch.ranks), launches[-1])
        verdict = Verdict(without_failure(state, launches), current)
    verdict = _with_the_watch(verdict, state)
    notes += passed_over(state, helpers, verdict.launch.solo)
    notes = [*verdict.diagnosis.notes, *notes, *about_the_attempts(state), *_about_the_recording(state)]
    files = tuple(log.name for log in state.logs)
    return replace(verdict, diagnosis=replace(verdict.diagnosis, notes=tuple(notes), files=files))


def _with_the_watch(verdict: Verdict, state: HostEvidence) -> Verdict:
    watch, recording, diagnosis, case = state.watch, state.recording, verdict.diagnosis, verdict.case
    was_stopped = watch.stopped_hang or bool(case and case.fault.stop and not case.fault.stop.forwarded)
    if recording and watch.hung and (was_stopped or diagnosis.outcome == "running"):
        diagnosis, case = hang_diagnosis(state, recording, verdict.launch, watch.hung), None
    elif recording and watch.stacks and case and (case.time or 0) >= watch.stacks.since:
        diagnosis = with_stacks(diagnosis, recording, watch.stacks)
    steps = [diagnosis.step] if diagnosis.failed else [log.progress.step for log in verdict.launch.logs]
    checkpoint, lost = last_checkpoint(verdict.launch, state, max(filter(None, steps), default=None))
    warnings = tuple(watch.warnings.values()) if diagnosis.outcome != "succeeded" else ()
    notes = (*diagnosis.notes, *(lost if diagnosis.failed else ()))
    return Verdict(replace(diagnosis, notes=notes, warnings=warnings, checkpoint=checkpoint), verdict.launch, case)


def _may_follow_from_another(case: Case) -> bool:
    """Such as on a node whose peer has died, and whose log lies beside that node's."""
    error = case.fault.error
    return case.fault.only_victims or (error is not None and cause_of(error) in (*FOLLOW_ONS, "terminated"))


def _side_by_side(one: Launch, later: Launch) -> bool:
    if one.ranks and later.ranks:
        return any(process.exit is None or process.exit.time > span(later)[0] + 1 for process in one.ranks)
    if not one.logs or not later.logs or one.logs[0] is later.logs[0]:
        return False
    # In another file it is another node of the same job, unless it is seen to start after this one's end.
    starts = [clue.at.stamp for clue in later.clues if isinstance(clue, Launched | Layout | Spawned) and clue.at.stamp]
    return not (starts and one.stamps and starts[0] >= one.stamps[-1])


def _latest(launches: list[Launch], state: HostEvidence) -> list[Launch]:
    if not state.recording:
        return latest_run(launches)
    if state.recording.started.command:
        return launches
    groups = [launch for launch in launches if launch.ranks]
    for earlier, later in reversed(list(pairwise(groups))):
        if span(later)[0] - span(earlier)[1] > SAME_RUN.total_seconds():
            return launches[launches.index(later) :]
    return launches


def _tried_again(case: Case, launches: list[Launch], cases: list[Case]) -> bool:
    """Within one command only a good second try clears a failure. A person's second try always replaces the first."""
    launch, recording = case.launch, case.state.recording
    failed = [other.launch for other in cases]
    for later in launches[launches.index(launch) + 1 :]:
        if recording and not later.ranks:
            continue
        if _side_by_side(launch, later):
            continue
        restarted = bool(later.launchers and launch.launchers) and later.launchers[-1] is launch.launchers[-1]
        by_hand = not restarted and not (recording and recording.started.command)
        lasted = min((p.exit.time for p in later.ranks if p.exit), default=0) - span(later)[0] if later.ranks else 0
        if same_work(launch, later) and (later not in failed or by_hand or lasted > _WENT_WELL):
            return True
    return False


def about_the_wrapper(state: HostEvidence) -> list[str]:
    """For a job that has failed."""
    job = state.recording.job if state.recording else None
    notices = [clue for log in state.logs for clue in log.clues if isinstance(clue, Notice) and clue.kind == "finished"]
    if state.recording and state.recording.started.relayed:  # its "job" is only the first launcher
        return []
    if job and job.status == 0:
        printed = ' printed "Finished" and' if notices else ""
        return [f"The command{printed} exited 0, which hid this failure."]
    return [f'"Finished" at {one.at.file}:{one.at.line} only means that a wrapper went on.' for one in notices[:1]]


def _aftermath(case: Case, cases: list[Case]) -> list[str]:
    notes = about_the_wrapper(case.state)
    later = [other for other in cases if other is not case and (other.launch.ranks or other.launch.reports)]
    later = [other for other in later if not other.fault.stop]
    notes += [f"Another launch failed too, perhaps as a result: {explain(other).summary}" for other in later[:3]]
    return notes


def _earlier(state: HostEvidence, launch: Launch) -> str:
    fault = first_fault(launch, state)
    ended = explain(Case(state, launch, fault)).cause if fault else "succeeded" if launch.succeeded else "incomplete"
    where = f" in {launch.logs[0].name}" if launch.logs else ""
    when = f" of {launch.stamps[0]:%Y-%m-%d %H:%M}" if launch.stamps else ""
    return f"Not diagnosed: an earlier run{when}{where} ({ended})."


def about_the_attempts(state: HostEvidence) -> list[str]:
    watch = state.watch
    notes = list(watch.earlier)
    notes += [f"Run again as attempt {watch.retried.attempt}: {watch.retried.fix}."] if watch.retried else []
    return notes + ([f"Not run again: {watch.declined}."] if watch.declined and not watch.retried else [])


def _about_the_recording(state: HostEvidence) -> list[str]:
    recording = state.recording
    if not recording:
        return []
    notes = [
        f"Nothing was recorded from {recording.moment(start):%H:%M:%S} to {recording.moment(end):%H:%M:%S}: "
        "the recorder had died."
        for start, end in recording.gaps[-3:]
    ]
    if recording.dropped:
        notes.append(
            f"To leave the job its disk, {words.size(recording.dropped)} from the middle of the output were given up."
        )
    if not recording.trusted and any(os.path.isabs(log.found.path) for log in recording.logs.values()):
        notes.append("This run directory is a copy or another user's, so only the files in it were read.")
    job = None if recording.started.relayed else recording.job
    if state.alive and job and job.status == 0 and recording.unfinished:
        notes.append("The command has exited, but processes that it started are still running.")
    if state.alive and recording.runs_side_by_side():
        notes.append("Several launchers run side by side here. The table and the gauges are those of one.")
    if recording.ended and (left := recording.ended.leftovers):
        pids = ", ".join(str(process.pid) for process in left[:8])
        notes.append(f"It left {words.plural(len(left), 'process', 'processes')} behind ({pids}); see `dstui stop`.")
    return notes
