"""A Python exception that no signature explains, and a job that died at a prompt."""

from dstui.common import words
from dstui.diagnose.case import Case
from dstui.job.command import quoted
from dstui.records.diagnosis import Finding, Fix

_BUGS = ("KeyError", "IndexError", "NameError", "UnboundLocalError", "ZeroDivisionError", "TypeError")
PROMPT_FIX = Fix(
    "Give the answer before the job starts",
    "A job under dstui, as under sbatch, has no terminal to be answered at: it reads /dev/null, or the file or pipe "
    "that dstui was given. Pass the value as a flag or a variable, log in beforehand, remove the breakpoint, or pipe "
    "the answer in: yes | dstui -- COMMAND.",
)


def user_exception(case: Case) -> Finding:
    error, frame = case.fault.error, case.own_frame
    assert error
    subject = words.capitalised(case.who)
    place = f"{frame.path}:{frame.line}" if frame else ""
    look = []
    if frame:
        show = f"sed -n {max(1, frame.line - 8)},{frame.line + 3}p {quoted(frame.path)}"
        look.append(Fix(f"Look at {place}", f"The exception passed through {frame.function} there.", show))
    if "prompt" in error.fields:
        summary = f"{subject} died at a prompt{case.when}: it asked for input, and its standard input is empty."
        return Finding("user_exception", "certain", summary, fixes=(PROMPT_FIX, *look))
    if not look:
        start = (error.began or error.at).line
        detail = "The log shows no frame of your own code, so start from the call that failed."
        look.append(Fix(f"Read the traceback at {error.at.file}:{start}", detail))
    if not error.exception:
        summary = f"{subject} raised an exception{case.when}, but its traceback is cut off before the message."
        return Finding("user_exception", "possible", summary, fixes=tuple(look))
    message = f": {words.shortened(error.message, 160)}" if error.message else "."
    summary = f"{subject} raised {error.exception}{case.when}{message}"
    # Inside a library, or at start-up where scripts check their surroundings, it may be the environment's fault.
    is_bug = error.exception in _BUGS or (bool(case.step) and error.exception in ("ValueError", "AssertionError"))
    confidence = "certain" if frame and frame is error.frames[-1] and is_bug else "likely"
    if frame is not None and error.frames[-1].in_library and error.exception in ("TypeError", "AttributeError"):
        detail = "A missing attribute or an unexpected argument inside a library often means versions that do not fit."
        look.append(
            Fix("Check the libraries' versions", detail, "pip list | grep -iE 'torch|deepspeed|transformers|accel'")
        )
    return Finding("user_exception", confidence, summary, fixes=tuple(look))
