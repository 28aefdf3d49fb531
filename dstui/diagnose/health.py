"""The verdict on a run in which no launch has failed."""

from dstui.common import words
from dstui.diagnose.errors import ended_its_process, standing_errors
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.launch import Launch
from dstui.diagnose.proof import ranks_succeeded
from dstui.job.command import shell_line
from dstui.job.command_lines import is_python
from dstui.records.diagnosis import Diagnosis, Fix
from dstui.records.recording import Process

_FINISHED = "The job finished without a failure."
_EXITED_0 = "The command exited 0 and shows no failure."


def without_failure(state: HostEvidence, launches: list[Launch]) -> Diagnosis:
    if state.alive:
        return Diagnosis("running", "The job is running and shows no failure.")
    real = [launch for launch in launches if launch.ranks or launch.solo] or launches
    last = real[-1]
    if last.succeeded and (doubt := _doubt(state, real)):
        return Diagnosis("succeeded", _EXITED_0, confidence="likely", notes=(doubt,))
    if last.succeeded or last.trained:
        return Diagnosis("succeeded", _FINISHED)
    if len(real) > 1 and last.solo and _ranks_speak_for_the_command(real[-2], last.solo, state):
        return Diagnosis("succeeded", "Every rank finished without a failure.")
    return _incomplete(state, launches)


def passed_over(state: HostEvidence, helpers: list[Launch], counted: Process | None) -> list[str]:
    """Notes on the processes that ended badly and are no failure of the job."""
    recording = state.recording
    if not recording:
        return []
    processes = [process for launch in helpers for process in (launch.ranks or launch.launchers)[:1]]
    if recording.job and recording.job.status == 0 and counted not in recording.programs:
        processes += list(filter(_is_python_program, recording.programs))
    return [
        f"`{words.shortened(shell_line(process.seen.argv), 80)}` {words.ending(process.status)}. "
        "That is not counted, because nothing shows that a training failed."
        for process in processes
        if process.status
    ][-3:]


def _is_python_program(program: Process) -> bool:
    return program.seen.role == "program" and any(map(is_python, program.seen.argv[:1]))


def _doubt(state: HostEvidence, launches: list[Launch]) -> str | None:
    """Why the command's 0 may hide something."""
    group = next((launch for launch in reversed(launches) if launch.ranks), None)
    if group and not (group.succeeded or group.trained) and all(rank.exit for rank in group.ranks):
        return "How the ranks ended could not be read, and a wrapper can hide a failure."
    programs = state.recording.programs if state.recording else []
    if not any(program.status is None for program in programs):
        return None
    for error in standing_errors(launches[-1], state):
        if ended_its_process(error):
            return (
                f"{error.at.file}:{error.at.line} shows {error.exception or 'a traceback'}. It may have been caught: "
                "how its program ended could not be read, and a wrapper can hide a failure."
            )
    return None


def _ranks_speak_for_the_command(launch: Launch, command: Process, state: HostEvidence) -> bool:
    if state.recording and state.recording.started.command and not state.recording.started.relayed:
        return ranks_succeeded(launch, state)
    return launch.succeeded and command.exit is not None  # dstui is not its parent, so it often cannot know


def _incomplete(state: HostEvidence, launches: list[Launch]) -> Diagnosis:
    steps = [log.progress.step for log in launches[-1].logs or state.logs if log.progress.step is not None]
    where = f" at step {max(steps)}" if steps else ""
    what = "recording stops" if state.recording else "log stops" if len(state.logs) == 1 else "logs stop"
    check = Fix(
        "Check on the job's host whether it still runs",
        "If not, it was ended with no chance to write: by a closed terminal, a reboot, or a kill of the whole job.",
        "pgrep -af 'deepspeed|torchrun|accelerate'",
    )
    summary = f"The {what}{where} with no failure and no finish, and no live process is known."
    return Diagnosis("incomplete", summary, confidence="likely", step=max(steps, default=None), fixes=(check,))
