"""These are the notes on one host: its failure, its other launches and its recording."""

from posixpath import isabs

from dstui.common import words
from dstui.common.clues import Notice
from dstui.diagnose.causes.standstill import sentence
from dstui.diagnose.describe.attempts import about_the_attempts
from dstui.diagnose.describe.health import doubts
from dstui.diagnose.describe.on_host import summary_of_failure
from dstui.diagnose.describe.ranks import rank_notes
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.failure import Failure
from dstui.diagnose.launches.launch import Launch
from dstui.diagnose.verdict import HostVerdict
from dstui.job.command import shell_line
from dstui.job.config import JobConfig
from dstui.job.summary import summary_of
from dstui.records.recording import Process, Recording

_MOST_OF_A_KIND, _MOST_PIDS = 3, 8


def host_notes(
    verdict: HostVerdict, final: Failure | None, job: JobConfig | None, about_checkpoints: list[str]
) -> list[str]:
    """`final` is the whole job's failure, which may have overruled this host's."""
    host, notes = verdict.evidence, []
    if verdict.health:
        notes += doubts(verdict.health)
    if verdict.failure and final:
        notes += _about_the_failure(verdict.failure, final, job)
    notes += about_checkpoints
    if verdict.failed_launches and not host.watch.stopped_hang:
        notes += about_the_wrapper(host) + _about_later_failures(verdict)
    notes += _about_earlier_runs(verdict)
    notes += map(_passed_over, verdict.passed_over)
    notes += about_the_attempts(host)
    if host.recording:
        notes += _about_the_recording(host.recording) + _about_the_processes(host.recording, host.alive)
    return notes


def about_the_wrapper(host: HostEvidence) -> list[str]:
    """This is for a job that has failed."""
    recording = host.recording
    if recording and recording.started.relayed:  # its "job" is only the first launcher
        return []
    finished = _finished_line(host)
    if recording and recording.job and recording.job.status == 0:
        printed = ' printed "Finished" and' if finished else ""
        return [f"The command{printed} exited 0, which hid this failure."]
    if finished:
        return [f'"Finished" at {finished.at.file}:{finished.at.line} only means that a wrapper went on.']
    return []


def _finished_line(host: HostEvidence) -> Notice | None:
    notices = (clue for log in host.logs for clue in log.clues if isinstance(clue, Notice))
    return next((notice for notice in notices if notice.kind == "finished"), None)


def _about_the_failure(own: Failure, final: Failure, job: JobConfig | None) -> list[str]:
    if not own.ending:
        return _about_the_hang(own.host)
    notes = rank_notes(final, own.ending)
    if job:
        notes += _about_the_job(own, job)
    standstill, recording = own.standstill, own.host.recording
    if standstill and recording and not standstill.explains:
        since = recording.moment(standstill.taken.since)
        notes.append(f"It had made no progress since {since:%H:%M:%S}: {sentence(standstill.comparison)}.")
    return notes


def _about_the_hang(host: HostEvidence) -> list[str]:
    if host.watch.stopped_hang:
        return ["dstui stopped the job, as --on-hang stop asks."]
    return [] if host.alive or not host.recording else ["The job has been stopped since."]


def _about_the_job(failure: Failure, job: JobConfig) -> list[str]:
    notes = []
    if failure.cause in ("gpu_oom", "host_oom") and (summary := summary_of(job)):
        notes.append(summary)
    if failure.cause in ("gpu_oom", "host_oom", "ds_config_error"):
        notes += [f"Diagnosed without {problem}." for problem in job.problems]
    return notes


def _about_later_failures(verdict: HostVerdict) -> list[str]:
    later = [failure for failure in verdict.failed_launches[1:] if failure.launch.shows_ranks]
    unasked = [failure for failure in later if failure.ending and not failure.ending.stop]
    return [
        f"Another launch failed too, perhaps as a result: {summary_of_failure(failure)}"
        for failure in unasked[:_MOST_OF_A_KIND]
    ]


def _about_earlier_runs(verdict: HostVerdict) -> list[str]:
    notes = [_earlier_run(launch, failure) for launch, failure in verdict.earlier]
    if verdict.earlier_files:
        files = words.shortened(", ".join(verdict.earlier_files), 300)
        notes.append(f"Not diagnosed, as they are of earlier runs: {files}")
    return notes + [
        f"An earlier try failed and was run again: {summary_of_failure(one)}" for one in verdict.tried_again
    ]


def _earlier_run(launch: Launch, failure: Failure | None) -> str:
    has_trained = any(notice.kind in ("trained", "seems trained") for notice in launch.all(Notice))
    outcome = "succeeded" if launch.succeeded or has_trained else "incomplete"
    where = f" in {launch.logs[0].name}" if launch.logs else ""
    when = f" of {launch.stamps[0]:%Y-%m-%d %H:%M}" if launch.stamps else ""
    return f"Not diagnosed: an earlier run{when}{where} ({failure.cause if failure else outcome})."


def _passed_over(process: Process) -> str:
    return (
        f"`{words.shortened(shell_line(process.seen.argv), 80)}` {words.ending(process.status)}. "
        "That is not counted, because nothing shows that a training failed."
    )


def _about_the_recording(recording: Recording) -> list[str]:
    notes = []
    for start, end in recording.gaps[-_MOST_OF_A_KIND:]:
        span = f"from {recording.moment(start):%H:%M:%S} to {recording.moment(end):%H:%M:%S}"
        notes.append(f"Nothing was recorded {span}: the recorder had died.")
    if recording.dropped:
        size = words.size(recording.dropped)
        notes.append(f"To leave the job its disk, {size} from the middle of the output were given up.")
    if not recording.trusted and any(isabs(log.found.path) for log in recording.logs.values()):
        notes.append("This run directory is a copy or another user's, so only the files in it were read.")
    return notes


def _about_the_processes(recording: Recording, is_alive: bool) -> list[str]:
    notes = []
    command = None if recording.started.relayed else recording.job
    if is_alive and command and command.status == 0 and recording.unfinished:
        notes.append("The command has exited, but processes that it started are still running.")
    if is_alive and recording.runs_side_by_side():
        notes.append("Several launchers run side by side here. The table and the gauges are those of one.")
    if recording.ended and recording.ended.leftovers:
        notes.append(_left_behind([process.pid for process in recording.ended.leftovers]))
    return notes


def _left_behind(pids: list[int]) -> str:
    count, listed = words.plural(len(pids), "process", "processes"), ", ".join(map(str, pids[:_MOST_PIDS]))
    return f"It left {count} behind ({listed}); see `dstui stop`."
