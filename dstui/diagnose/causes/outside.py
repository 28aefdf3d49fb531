"""A signal from outside ended the job."""

import signal

from dstui.common import words
from dstui.diagnose.case import Case
from dstui.records.diagnosis import Alternative, Finding, Fix, Rerun

_NAMES = {"KeyboardInterrupt": "SIGINT", "Terminated": "SIGTERM", "Hangup": "SIGHUP"}
_SENDERS = {
    "SIGHUP": "A closed terminal or a dropped SSH connection sends that.",
    "SIGINT": "Ctrl-C sends that.",
    "SIGTERM": "`kill`, `docker stop`, a scheduler and earlyoom send that.",
    "SIGPIPE": "The program that read its output had gone.",
}


def terminated(case: Case) -> Finding:
    stop, error = case.fault.stop, case.fault.error
    received = error.fields.get("received", "") if error else ""
    number = stop.signal if stop else int(received) if received.isdigit() else case.fault.signal or signal.SIGTERM
    name = _NAMES.get(received) or (received if "SIG" in received else words.signal_name(number))
    name = "SIGINT or SIGTERM" if error and not received else name
    whole = case.job.whole
    again = Rerun(whole.argv, whole.directory, whole.written_in) if whole and case.state.recording else None
    detail = "Resume from the last checkpoint, if it saved one. Under dstui a job outlives its terminal."
    fixes = (Fix("Start it again", detail, whole.line("dstui --") if whole else None, rerun=again),)
    if stop:
        how = f"dstui received {name} and passed it on" if stop.forwarded else "it was stopped through dstui"
        evidence = (case.measured(f"dstui sent the job {name}."),)
        return Finding("terminated", "certain", f"The job ended{case.when}: {how}.", evidence, fixes=fixes)
    subject = "The job" if error else words.capitalised(case.who)
    summary = f"{subject} was ended by {name} from outside{case.when}. {_SENDERS.get(name, '')}".strip()
    alternatives = (Alternative("scheduler_kill", "A time limit or a pre-emption sends SIGTERM too."),)
    confidence = "likely" if "SIGTERM" in name or not error else "certain"
    return Finding("terminated", confidence, summary, (), alternatives * (name == "SIGTERM"), fixes)
