"""This module explains host memory that ran out."""

import re
import signal
from dataclasses import replace

from dstui.common import words
from dstui.diagnose import thresholds
from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.causes.memory_clues import frames_of, place_of, with_echoes
from dstui.fixes.containers import confirm_oom_kill, with_more_memory
from dstui.fixes.host_memory import (
    loader_workers,
    loading_precision,
    loading_size,
    more_memory,
    offload_size,
    use_less_memory,
)
from dstui.job.framework import is_true
from dstui.logs import phases
from dstui.records.diagnosis import Alternative, EvidenceLine, Fix
from dstui.records.events import Load, Usage
from dstui.records.gauges import MEMORY

_OTHER_SENDERS = (
    Alternative("terminated", "Somebody's `kill -9` leaves the same log."),
    Alternative("scheduler_kill", "So can a scheduler that enforces a limit."),
)
_STOPPED = Alternative("terminated", "A container that somebody stops, kills or deletes ends with the same status.")
_GROWTH_ADVICE = (
    "Look for tensors or batches kept in a list, a loss summed without .item(), or a cache without a bound. Loader "
    "workers slowly copy a data set of Python lists or dicts: keep it in numpy or Arrow."
)
# Each pattern is looked for in "path:function", and the first that is found holds.
_PHASES_BY_FRAME = {
    phases.PREPARING: r"/datasets/\w+\.py:(?:map|filter|load_dataset|\w*prepare\w*)$",
    phases.LOADING: r":from_pretrained$",
    phases.RESUMING: r":_?load_(?:\w+_)?checkpoint$",
    phases.SAVING: r":_?save_(?:checkpoint|model|pretrained|state)$",
    phases.SETTING_UP: r":(?:_configure_\w*optimizer|initialize_optimizer_states|_create_fp\d\d_partitions\w*)$",
    phases.EVALUATING: r":(?:evaluation_loop|evaluate)$",
}
_LONG_RUN = 100  # steps; what a job needs from the start would have ended it before
_ROOM_LEFT = 50  # percent of the machine's memory


def host_oom(context: Context) -> Explanation:
    context = with_echoes(context)
    ending, job, is_proven = context.ending, context.job, context.failure.is_proven
    usage, placed, phase = ending.reading(MEMORY), ending.placed, _phase(context)
    if usage and placed and placed.hard_limit:  # the gauge follows memory.high, at which nothing is killed
        usage = replace(usage, total=placed.hard_limit)
    cgroup = placed.cgroup if placed and usage else None
    evidence = _what_the_kernel_says(context)
    if usage:
        limit = "its cgroup's limit" if cgroup else "the machine's memory"
        evidence.append(context.measured(f"Host memory last read {words.share(usage.peak, usage.total)}, {limit}."))
    if client := ending.client:
        evidence.append(EvidenceLine(f"The job ran behind {client.name}, where dstui cannot measure its memory."))
    room, rise = None if usage else _room_on_the_machine(context), _rise(context, usage, phase)
    notes = [*_what_the_job_needs(context, phase), *_who_held_it(context, usage), room, rise]
    evidence += [EvidenceLine(note) for note in notes if note]
    in_the_command = with_more_memory(client, offload_size(job)) if client else None
    more = in_the_command or more_memory(
        placed.environment if placed else None, usage.total if usage else None, cgroup, offload_size(job)
    )
    less = _less(context, phase, has_risen=bool(rise))
    place = 0 if cgroup or in_the_command or room or not _points_somewhere(context, phase) else 1
    fixes = [*less[:place], more, *less[place:]]
    if is_proven:
        return Explanation(_ran_out(context, usage, cgroup), fixes, evidence)
    confirm = confirm_oom_kill(client.name if client else None)
    if ending.may_be_a_stopped_container:
        summary = f"The container was killed{context.when}: host memory ran out, or somebody stopped it."
        return Explanation(summary, [confirm, *fixes], evidence, (_STOPPED, *_OTHER_SENDERS[1:]))
    return Explanation(_seems_to_have_run_out(context), [*fixes[:3], confirm, *fixes[3:]], evidence, _OTHER_SENDERS)


def _phase(context: Context) -> str | None:
    places = [place_of(frame) for frame in frames_of(context)]
    for phase, pattern in _PHASES_BY_FRAME.items():
        if any(re.search(pattern, place) for place in places):
            return phase
    return context.ending.phase


def _lost_a_worker(context: Context) -> bool:
    return context.error is not None and "DataLoader worker" in context.error.at.text


def _points_somewhere(context: Context, phase: str | None) -> bool:
    """The log shows what took the memory, so that a fix for that goes before more memory."""
    if _lost_a_worker(context) or any(is_true(context.job.known(flag)) for flag in context.job.framework.host_flags):
        return True
    return phase in (phases.LOADING, phases.PREPARING, phases.RESUMING, phases.SAVING, phases.EVALUATING)


def _less(context: Context, phase: str | None, has_risen: bool) -> list[Fix]:
    job, is_proven = context.job, context.failure.is_proven
    fixes = use_less_memory(job, phase, certain=is_proven)
    if _lost_a_worker(context):
        is_unattended = is_proven and phase == phases.TRAINING
        workers = loader_workers(job, is_unattended, are_known_to_run=True)
        others = [] if phase is None else [fix for fix in fixes if fix != loader_workers(job, is_unattended)]
        fixes = [workers, *others] if workers else others
    if has_risen:
        return [Fix("Find what grows during training", _GROWTH_ADVICE), *fixes]
    if phase == phases.TRAINING and (context.ending.step or 0) >= _LONG_RUN:
        return [*fixes, Fix("If memory rises from step to step, find what is kept", _GROWTH_ADVICE)]
    return fixes


def _rise(context: Context, usage: Usage | None, phase: str | None) -> str | None:
    """The first half of a run is left out, because loading fills the memory too."""
    recording = context.ending.host.recording
    history = recording.histories.get(MEMORY) if recording else None
    if not history or not usage or phase != phases.TRAINING or (context.ending.step or 0) < _LONG_RUN:
        return None
    if not (rise := steady_rise([high for high in history.highs if high is not None], usage.total)):
        return None
    return f"It rose steadily over the second half of the run, from {words.size(rise[0])} to {words.size(rise[1])}."


def steady_rise(readings: list[int], limit: int) -> tuple[int, int] | None:
    """It returns the readings halfway and at the peak. A jump at the very end is no rise."""
    if not readings or (peak := readings.index(max(readings))) < 8:
        return None
    marks = [readings[peak * eighth // 8] for eighth in range(4, 9)]
    if marks != sorted(set(marks)) or marks[-2] - marks[0] < thresholds.NOTABLE_PART * limit:
        return None
    return marks[0], marks[-1]


def _room_on_the_machine(context: Context) -> str | None:
    readings = re.findall(r"CPU Virtual Memory: +used = [\d.]+ GB, percent = (\d{1,3}(?:\.\d)?)%", context.job.echoes)
    if not readings or float(readings[-1]) >= _ROOM_LEFT:
        return None
    return (
        f"DeepSpeed last saw {readings[-1]}% of the machine's memory in use. Either what came next took the rest, or "
        "a container or a scheduler sets a lower limit."
    )


def _ran_out(context: Context, usage: Usage | None, cgroup: str | None) -> str:
    size = ""
    if usage:
        size = f" ({words.size(usage.total)} limit)" if cgroup else f" ({words.size(usage.total)})"
    # A line without an exception is a killer's report, unless an allocator wrote it.
    is_report = context.error and not context.error.exception and not re.search(r"(?i)alloc(?!ation)", context.message)
    was_killed = context.ending.signal == signal.SIGKILL or is_report
    what = "was killed" if was_killed else "could not allocate more"
    return f"Host memory ran out{size}: {context.who} {what}{context.when}."


def _seems_to_have_run_out(context: Context) -> str:
    error, subject = context.error, context.subject
    if error and error.is_a_guess and context.ending.signal != signal.SIGKILL:
        return f"A process of {context.who} died without a word{context.when}. Host memory may have run out."
    if error and context.ending.signal != signal.SIGKILL:
        if error.exception and "Killed" not in error.message:
            message = words.shortened(error.message, 120)
            return f"Host memory seems to have run out for {context.who}{context.when}: {message}"
        subject = f"A process of {context.who}"
    return f"{subject} died of SIGKILL{context.when}, which usually means that host memory ran out."


def _what_the_kernel_says(context: Context) -> list[EvidenceLine]:
    signs = context.ending.oom_signs
    evidence = [
        context.measured(f"The kernel log says: {words.shortened(line.text, 200)}", line.time) for line in signs.lines
    ]
    if signs.kills:
        kill = next((kill for kill in reversed(signs.kills) if kill.scope == "cgroup"), signs.kills[-1])
        owner = "the job's cgroup" if kill.scope == "cgroup" else "the machine"
        evidence.append(context.measured(f"The OOM-kill counter of {owner} rose by {kill.count}.", kill.time))
    return evidence


def _what_the_job_needs(context: Context, phase: str | None) -> list[str]:
    job, notes = context.job, []
    if phase != context.ending.phase:
        notes.append(f"Its frames show that it was {phase}.")
    elif phase and phase != phases.TRAINING:
        notes.append(f"The log's last word before it was about {phase}.")
    if phase == phases.LOADING and (copies := loading_size(job)):
        size, bits = words.size(copies), loading_precision(job)
        notes.append(f"If each of {job.local_size} ranks loads the whole model in {bits}, that is an estimated {size}.")
    if offloaded := offload_size(job):
        notes.append(f"The offloaded states take an estimated {words.size(offloaded)}.")
    return notes


def _who_held_it(context: Context, usage: Usage | None) -> list[str]:
    sample = context.ending.last_sample
    if not usage or not sample.loads or not sample.memory:
        return []
    ranks = sum(load.memory for load in sample.loads)
    shm = sample.shm.used if sample.shm else 0
    rest, notable = sample.memory.used - ranks - shm, thresholds.NOTABLE_PART * usage.total
    parts = [f"the ranks {words.size(ranks)}{_largest_rank(context, sample.loads, ranks)}"]
    if shm > notable:
        parts.append(f"/dev/shm {words.size(shm)}, which counts against the limit")
    if rest > notable:
        workers = f", among them {context.job.workers} loader workers a rank" if context.job.workers else ""
        parts.append(f"other processes {words.size(rest)}{workers}")
    return [f"In the last sample: {'; '.join(parts)}."]


def _largest_rank(context: Context, loads: tuple[Load, ...], together: int) -> str:
    largest = max(loads, key=lambda load: load.memory)
    if largest.memory <= thresholds.RANK_STANDS_OUT * together / len(loads):
        return ""
    return f" (rank {context.ending.launch.rank_of_pid(largest.pid)} alone {words.size(largest.memory)})"
