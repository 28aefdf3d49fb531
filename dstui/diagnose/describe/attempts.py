"""This module tells of the attempts before and after this one."""

import posixpath

from dstui.common import words
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.evidence import HostEvidence
from dstui.job.command import quoted
from dstui.job.config import JobConfig
from dstui.job.resuming import VARIABLE
from dstui.records.diagnosis import EvidenceLine, Fix
from dstui.records.watch import Retried, SpareLeft


def about_the_attempts(host: HostEvidence) -> list[str]:
    watch = host.watch
    notes = list(watch.earlier)
    if watch.course and watch.course.course == "started over" and not explain_starting_over(host, None):
        notes.append(f"It started over instead of going on from the checkpoint: {watch.course.why}.")
    notes += map(_about_a_spare, watch.spares_left)
    if watch.retried:
        notes.append(run_again(watch.retried))
    elif watch.declined:
        notes.append(f"Not {'resumed' if watch.declined.gave_up else 'run again'}: {watch.declined.why}.")
    return notes


def explain_starting_over(host: HostEvidence, job: JobConfig | None) -> Explanation | None:
    """It returns None unless dstui has ended the attempt for that."""
    course, follows = host.watch.course, host.watch.follows
    if not course or course.course != "started over" or not follows or not follows.checkpoint or not host.recording:
        return None
    if not any(stop.time >= course.time for stop in host.recording.stops):  # it had ended by itself
        return None
    name = posixpath.basename(follows.checkpoint)
    script = job.command.program if job and job.command else "the script"
    detail = (
        f"It was told to go on from {follows.checkpoint}, which is also in ${VARIABLE}. Pass that to the code that "
        "loads a checkpoint, such as trainer.train(resume_from_checkpoint=...). Then run:"
    )
    fix = Fix(f"Make {script} load the checkpoint", detail, f"dstui resume {quoted(host.run or 'RUN')}")
    evidence = EvidenceLine(f"{words.capitalised(course.why)}.", time=host.recording.moment(course.time))
    return Explanation(
        f"dstui ended the job, because it started over instead of going on from {name}.", [fix], [evidence]
    )


def run_again(retried: Retried) -> str:
    sentence = f"Run again as attempt {retried.attempt}: {retried.fix}."
    if retried.checkpoint:
        step = "" if retried.step is None else f", at step {retried.step}"
        sentence += f" It resumed from {retried.checkpoint}{step}."
    return f"{sentence} Lost: {retried.lost}." if retried.lost else sentence


def _about_a_spare(spare: SpareLeft) -> str:
    kept = f"What it held is in {spare.path}." if spare.path else "It was too large to copy beforehand."
    return f"{spare.original} is not what it was: {spare.why}. {kept}"
