"""This module explains a signal from outside."""

import signal

from dstui.common import words
from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.choose.cause import is_short_of_memory
from dstui.records.diagnosis import Alternative, Fix, Rerun
from dstui.records.gauges import MEMORY

START_AGAIN = "Start it again"
_SENDERS = {
    "SIGHUP": "A closed terminal or a dropped SSH connection sends that.",
    "SIGINT": "Ctrl-C sends that.",
    "SIGTERM": "`kill`, `docker stop`, a scheduler and earlyoom send that.",
    "SIGPIPE": "The program that read its output had gone.",
}


def terminated(context: Context) -> Explanation:
    ending = context.ending
    if ending.signal == signal.SIGKILL and not ending.error:
        return _not_by_the_oom_killer(context)
    name = words.signal_name(ending.outside_signal) if ending.outside_signal else "SIGINT or SIGTERM"
    fixes = [_start_again(context)]
    if ending.stop:
        how = f"dstui received {name} and passed it on" if ending.stop.forwarded else "it was stopped through dstui"
        evidence = [context.measured(f"dstui sent the job {name}.")]
        return Explanation(f"The job ended{context.when}: {how}.", fixes, evidence)
    subject = "The job" if ending.error else context.subject
    was = "were" if len(context.ranks) > 1 and not ending.error else "was"
    summary = f"{subject} {was} ended by {name} from outside{context.when}. {_SENDERS.get(name, '')}".strip()
    scheduler = Alternative("scheduler_kill", "A time limit or a pre-emption sends SIGTERM too.")
    return Explanation(summary, fixes, alternatives=[scheduler] if ending.outside_signal == signal.SIGTERM else [])


def _start_again(context: Context) -> Fix:
    title = START_AGAIN
    detail = "Resume from the last checkpoint, if it saved one. Under dstui a job outlives its terminal."
    if context.ending.outside_signal == signal.SIGHUP:
        title = f"{START_AGAIN}, detached from the terminal"
        detail = (
            "Use `dstui -- COMMAND`, tmux or setsid. nohup is not enough for torchrun, which handles SIGHUP itself. "
            "Resume from the last checkpoint, if it saved one."
        )
    if not (whole := context.job.whole):
        return Fix(title, detail)
    rerun = Rerun(whole.argv, whole.directory, whole.written_in) if context.ending.host.recording else None
    return Fix(title, detail, whole.line(context.dstui_command), rerun=rerun)


def _not_by_the_oom_killer(context: Context) -> Explanation:
    ending = context.ending
    owner = "the job's cgroup" if "cgroup" in ending.oom_signs.counters else "the machine"
    alternatives = [Alternative("scheduler_kill", "A scheduler that enforces a limit sends SIGKILL too.")]
    if ending.oom_signs.kills:
        alternatives.append(Alternative("host_oom", "The OOM killer did end a process elsewhere on the machine."))
    elif is_short_of_memory(ending) and (usage := ending.reading(MEMORY)):
        share = words.share(usage.peak, usage.total)
        alternatives.append(Alternative("host_oom", f"At {share}, earlyoom or systemd-oomd may have acted first."))
    since = f" --since '{ending.moment:%Y-%m-%d %H:%M}'" if ending.moment else ""
    fix = Fix(
        "Find out who sent it",
        "The usual senders are a person's or a script's `kill -9`, `timeout -s KILL`, a scheduler, earlyoom and "
        "systemd-oomd. The last three write to the journal. If nobody meant it, start the job again.",
        f"journalctl{since} | grep -iE 'kill|oom' | head",
    )
    summary = f"{context.subject} got SIGKILL{context.when}, and not from the kernel's OOM killer."
    return Explanation(
        summary, [fix], [context.measured(f"The OOM-kill counter of {owner} did not move.")], alternatives
    )
