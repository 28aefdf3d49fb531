"""A Python exception that no signature explains, and a job that died at a prompt."""

from dstui.diagnose.case import Case
from dstui.fixes.command import quoted
from dstui.model import words
from dstui.model.findings import Evidence, Finding, Fix

PROMPT_FIX = Fix(
    "Give the answer before the job starts",
    "A job under dstui, as under sbatch, reads its input from /dev/null and cannot be answered. Pass the value as a "
    "flag or a variable, log in beforehand, or remove the breakpoint. To pipe an answer in, wrap the command: "
    "dstui -- sh -c 'yes | COMMAND'.",
)


def user_exception(case: Case) -> Finding:
    error, frame = case.fault.error, case.own_frame
    assert error
    subject = words.capitalised(case.who)
    place = f"{frame.path}:{frame.line}" if frame else ""
    evidence = [Evidence(f"The last frame in your own code is {frame.function}, {place}.")] if frame else []
    look = []
    if frame:
        show = f"sed -n {max(1, frame.line - 8)},{frame.line + 3}p {quoted(frame.path)}"
        look.append(Fix(f"Look at {place}", f"The exception passed through {frame.function} there.", show))
    if "prompt" in error.fields:
        summary = f"{subject} died at a prompt{case.when}: it asked for input, and its standard input is empty."
        return Finding("user_exception", "certain", summary, tuple(evidence), fixes=(PROMPT_FIX, *look))
    if not look:
        start = (error.began or error.at).line
        detail = "The log shows no frame of your own code, so start from the call that failed."
        look.append(Fix(f"Read the traceback at {error.at.file}:{start}", detail))
    if not error.exception:
        summary = f"{subject} raised an exception{case.when}, but its traceback is cut off before the message."
        return Finding("user_exception", "possible", summary, tuple(evidence), fixes=tuple(look))
    message = f": {words.shortened(error.message, 160)}" if error.message else "."
    summary = f"{subject} raised {error.exception}{case.when}{message}"
    # Raised inside a library, it may as well be the environment's fault.
    confidence = "certain" if frame and frame is error.frames[-1] else "likely"
    return Finding("user_exception", confidence, summary, tuple(evidence), fixes=tuple(look))
