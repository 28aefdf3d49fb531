"""The last checkpoint that is known to be whole, and the work since."""

from dstui.common import words
from dstui.common.clues import Saving
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.launch import Launch
from dstui.records.diagnosis import Checkpoint


def last_checkpoint(launch: Launch, state: HostEvidence, step: int | None) -> tuple[Checkpoint | None, list[str]]:
    """With notes for a job that has failed at that step."""
    lines = launch.all(Saving)
    whole = [line for line in lines if line.done or (line.at.step is not None and (step or 0) > line.at.step + 1)]
    found, time = None, None
    if whole:
        last = whole[-1]
        path = next((line.path for line in reversed(lines) if line.path and line.step == last.step), None)
        found, time = Checkpoint(path, last.step), state.time_of(last.at)
    if (seen := state.watch.checkpoint) and (not found or (seen.step or 0) > (found.step or 0)):
        found, time = Checkpoint(seen.path, seen.step), seen.time
    notes = []
    if found:
        name = ", ".join(filter(None, [found.path, f"of step {found.step}" if found.step is not None else None]))
        lost = (
            [words.plural(step - found.step, "step")] if step and found.step is not None and step > found.step else []
        )
        end = state.watch.hung.since if state.watch.hung else state.recording.last_time if state.recording else None
        lost += (
            [f"about {words.roughly(end - time)}"]
            if time and end and end > time + 1 and (lost or found.step is None)
            else []
        )
        notes.append(
            f"The last checkpoint is {name or 'in the log'}."
            + f" The work since is lost: {', '.join(lost)}." * bool(lost)
        )
    if lines and lines[-1] not in whole and (not found or lines[-1].step != found.step):
        notes.append(f"The log does not show that the checkpoint begun on line {lines[-1].at.line} was finished.")
    return found, notes
