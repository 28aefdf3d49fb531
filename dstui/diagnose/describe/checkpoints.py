"""These are the notes on a run's checkpoints, and on the work since the last."""

from dstui.common import words
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.verdict import Saves, Verdict
from dstui.records.checkpoints import CheckpointOnDisk, Checkpoints
from dstui.records.diagnosis import Checkpoint

_MOST_TORN = 3


def checkpoint_notes(saves: Saves, verdict: Verdict, on_disk: Checkpoints | None) -> list[str]:
    on_disk = on_disk or Checkpoints()
    is_cut_off = verdict.outcome == "incomplete" and bool(on_disk.own)
    if not is_cut_off and not (verdict.failure and verdict.described.failure):
        return list(map(_about_a_torn_one, on_disk.torn[-_MOST_TORN:]))
    notes = []
    if saves.last_whole:
        notes.append(_about_the_last(saves.last_whole, saves.on_disk) + _about_lost_work(saves, verdict))
    if saves.on_disk:
        notes += _about_its_ranks(saves.on_disk, verdict.launch.world_size)
    notes += _about_the_unusable(on_disk, saves)
    if saves.gone:
        notes.append(f"The checkpoint {saves.gone} is no longer there, or is another run's by now.")
    if saves.unfinished:
        line = saves.unfinished.at.line
        notes.append(f"The log does not show that the checkpoint begun on line {line} was finished.")
    return notes


def _about_the_last(last: Checkpoint, found: CheckpointOnDisk | None) -> str:
    names = [last.path] if last.path else []
    if last.step is not None:
        names.append(f"of step {last.step}")
    name = ", ".join(names) or "in the log"
    if not found:
        return f"The last checkpoint is {name}."
    if found.state == "whole":
        return f"The last whole checkpoint is {name}."
    doubt = found.problem or "dstui does not know which files it needs"
    return f"The last checkpoint is {name}. None of its files is cut short, but {doubt}."


def _about_lost_work(saves: Saves, verdict: Verdict) -> str:
    lost = []
    if saves.last_whole and (saved := saves.last_whole.step) is not None:
        if not verdict.step or verdict.step <= saved:
            return ""
        lost.append(words.plural(verdict.step - saved, "step"))
    host = verdict.described.evidence
    end = _end_of_the_work(host)
    if saves.saved_at and end and host.recording:
        # The pause between two attempts was no work.
        began = max(saves.saved_at, host.recording.started.time if host.recording.started.command else 0)
        lost += [f"about {words.roughly(end - began)}"] if end > began + 1 else []
    return f" The work since is lost: {', '.join(lost)}." if lost else ""


def _end_of_the_work(host: HostEvidence) -> float | None:
    if host.watch.hung:
        return host.watch.hung.since
    return host.recording.last_time if host.recording else None


def _about_its_ranks(last: CheckpointOnDisk, world_size: int | None) -> list[str]:
    if not last.world_size or not world_size or last.world_size == world_size:
        return []
    return [
        f"Its state is split among {words.plural(last.world_size, 'rank')}, and this run has {world_size}. "
        "It needs converting for another world size, under ZeRO with ds_to_universal."
    ]


def _about_the_unusable(on_disk: Checkpoints, saves: Saves) -> list[str]:
    notes = list(map(_about_a_torn_one, on_disk.torn[-_MOST_TORN:]))
    notes += [
        f"The save into {one.path} has not finished: {one.problem}." for one in on_disk.own if one.is_being_written
    ]
    later = on_disk.own[on_disk.own.index(saves.on_disk) + 1 :] if saves.on_disk else on_disk.own
    for one in [one for one in later if one.state == "weights_only"][-1:]:
        notes.append(f"{one.path} has weights alone, so the training cannot be resumed from it: {one.problem}.")
    if on_disk.torn and not saves.last_whole:
        notes.append("This run has no whole checkpoint.")
    return notes


def _about_a_torn_one(one: CheckpointOnDisk) -> str:
    return f"{one.path} {'is torn' if one.state == 'torn' else 'is not known to be whole'}: {one.problem}."
