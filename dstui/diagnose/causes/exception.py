"""This module explains an exception that no signature knows, and a job that died at a prompt."""

from dstui.common import words
from dstui.common.clues import Error, Frame
from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation
from dstui.job.command import quoted
from dstui.records.diagnosis import Fix

PROMPT_FIX = Fix(
    "Give the answer before the job starts",
    "A job under dstui, as under sbatch, has no terminal to be answered at: it reads /dev/null, or the file or pipe "
    "that dstui was given. Pass the value as a flag or a variable, log in beforehand, remove the breakpoint, or pipe "
    "the answer in: yes | dstui -- COMMAND.",
)


def user_exception(context: Context) -> Explanation:
    error, frame = context.error, context.ending.own_frame
    assert error
    looks = [look_at(frame, f"The exception passed through {frame.function} there.")] if frame else []
    if "prompt" in error.fields:
        summary = (
            f"{context.subject} died at a prompt{context.when}: it asked for input, and its standard input is empty."
        )
        return Explanation(summary, [PROMPT_FIX, *looks])
    return Explanation(_what_was_raised(context, error), [*looks, *_besides_the_frame(error, frame)])


def look_at(frame: Frame, why: str) -> Fix:
    command = f"sed -n {max(1, frame.line - 8)},{frame.line + 3}p {quoted(frame.path)}"
    return Fix(f"Look at {frame.path}:{frame.line}", why, command)


def _what_was_raised(context: Context, error: Error) -> str:
    if not error.exception:
        return f"{context.subject} raised an exception{context.when}, but its traceback is cut off before the message."
    message = f": {words.shortened(error.message, 160)}" if error.message else "."
    return f"{context.subject} raised {error.exception}{context.when}{message}"


def _besides_the_frame(error: Error, frame: Frame | None) -> list[Fix]:
    if not frame:
        detail = "The log shows no frame of your own code, so start from the call that failed."
        return [Fix(f"Read the traceback at {error.at.file}:{(error.began or error.at).line}", detail)]
    if error.frames[-1].in_library and error.exception in ("TypeError", "AttributeError"):
        detail = "A missing attribute or an unexpected argument inside a library often means versions that do not fit."
        return [
            Fix("Check the libraries' versions", detail, "pip list | grep -iE 'torch|deepspeed|transformers|accel'")
        ]
    return []
