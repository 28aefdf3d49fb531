"""These are the notes on the attempts before and after this one."""

from dstui.diagnose.evidence import HostEvidence
from dstui.records.watch import Retried, SpareLeft


def about_the_attempts(host: HostEvidence) -> list[str]:
    watch = host.watch
    notes = list(watch.earlier)
    if watch.course and watch.course.course == "started over":
        notes.append(f"It started over instead of going on from the checkpoint: {watch.course.why}.")
    notes += map(_about_a_spare, watch.spares_left)
    if watch.retried:
        notes.append(run_again(watch.retried))
    elif watch.declined:
        notes.append(f"Not {'resumed' if watch.declined.gave_up else 'run again'}: {watch.declined.why}.")
    return notes


def run_again(retried: Retried) -> str:
    sentence = f"Run again as attempt {retried.attempt}: {retried.fix}."
    if retried.checkpoint:
        step = "" if retried.step is None else f", at step {retried.step}"
        sentence += f" It resumed from {retried.checkpoint}{step}."
    return f"{sentence} Lost: {retried.lost}." if retried.lost else sentence


def _about_a_spare(spare: SpareLeft) -> str:
    kept = f"What it held is in {spare.path}." if spare.path else "It was too large to copy beforehand."
    return f"{spare.original} is not what it was: {spare.why}. {kept}"
