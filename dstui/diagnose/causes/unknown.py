"""It failed, and nothing says why."""

import re

from dstui.common import words
from dstui.diagnose.case import Case
from dstui.diagnose.causes.exception import PROMPT_FIX
from dstui.records.diagnosis import Finding, Fix

_QUESTION = re.compile(r"[\[(]y(?:es)?/no?[^\])]{0,20}[\])][?: ]*$|a terminal is required|not a tty", re.IGNORECASE)


def unknown(case: Case) -> Finding:
    status = case.fault.status
    ended = f"{words.capitalised(case.who)} {words.ending(status) if status else 'failed'}{case.when}"
    last = [(log, log.last_line) for log in case.launch.logs if log.last_line and not case.launch.reports]
    for log, line in last:
        if _QUESTION.search(line.text) or (log.unterminated and line.text.endswith(("?", ":", ">"))):
            evidence = (case.quote("Its last output reads like a question.", line),)
            summary = f"{ended}, apparently at a prompt: its standard input is empty."
            return Finding("unknown", "possible", summary, evidence, fixes=(PROMPT_FIX,))
    evidence_of_end = tuple(case.quote("Its last output.", line) for _, line in last[-1:])
    if status in (126, 127):
        meaning = "a command was not found" if status == 127 else "a file could not be executed"
        fix = Fix("Check the command that the last output names", "Is its environment activated, and is it on PATH?")
        return Finding(
            "unknown", "likely", f"{ended}, which is how a shell says that {meaning}.", evidence_of_end, (), (fix,)
        )
    search = f"exit({status})" if status and status > 0 else "exit("
    fix = Fix(
        "Find where it exits",
        f"No error was printed. Look for {search} in the script, and for output that goes to a log not given here.",
        "grep -rnE 'exit ?[( ]|SystemExit' --include='*.py' --include='*.sh' . | head -20",
    )
    summary = f"{ended}, and the log does not say why."
    return Finding("unknown", "possible", summary, evidence_of_end, fixes=(fix, *record_next_time(case)))


def record_next_time(case: Case) -> tuple[Fix, ...]:
    if case.state.recording:
        return ()
    detail = "dstui then records which rank dies first, how, and the memory at that moment."
    return (Fix("Run it again under dstui", detail, case.command.line("dstui --") if case.command else None),)
