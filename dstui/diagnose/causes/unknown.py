"""This module has what can be said when the job failed and nothing says why."""

from dstui.common import words
from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.exception import PROMPT_FIX
from dstui.diagnose.causes.explanation import Explanation
from dstui.records.diagnosis import Fix

_SHELL_STATUSES = {126: "a file could not be executed", 127: "a command was not found"}


def unknown(context: Context) -> Explanation:
    ending, status = context.ending, context.ending.status or 0
    ended = f"{context.subject} {words.ending(status) if status else 'failed'}{context.when}"
    if ending.question:
        evidence = [context.quote("Its last output reads like a question.", ending.question)]
        return Explanation(f"{ended}, apparently at a prompt: its standard input is empty.", [PROMPT_FIX], evidence)
    evidence = [context.quote("Its last output.", line) for line in ending.last_lines[-1:]]
    if meaning := _SHELL_STATUSES.get(status):
        fix = Fix("Check the command that the last output names", "Is its environment activated, and is it on PATH?")
        return Explanation(f"{ended}, which is how a shell says that {meaning}.", [fix], evidence)
    search = f"exit({status})" if status > 0 else "exit("
    fix = Fix(
        "Find where it exits",
        f"No error was printed. Look for {search} in the script, and for output that goes to a log not given here.",
        "grep -rnE 'exit ?[( ]|SystemExit' --include='*.py' --include='*.sh' . | head -20",
    )
    return Explanation(f"{ended}, and the log does not say why.", [fix, *record_next_time(context)], evidence)


def record_next_time(context: Context) -> tuple[Fix, ...]:
    if context.ending.host.recording:
        return ()
    detail = "dstui then records which rank dies first, how, and the memory at that moment."
    return (
        Fix("Run it again under dstui", detail, context.job.command.line("dstui --") if context.job.command else None),
    )
