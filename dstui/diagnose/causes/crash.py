"""This module explains a fatal signal with nothing more specific."""

import signal

from dstui.common import words
from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.choose.cause import is_only_called_a_crash
from dstui.fixes.change import with_fresh_ops, with_variables
from dstui.records.diagnosis import Alternative, EvidenceLine, Fix

FULL_DISK = Alternative("disk_full", "A full disk under a mapped file also gives SIGBUS.")
_MEANINGS: dict[int, tuple[str, str]] = {
    signal.SIGSEGV: (
        "a bad memory access in native code",
        "Most often a compiled extension was built for another version of torch or CUDA.",
    ),
    signal.SIGABRT: ("native code gave up", "The lines just before the abort usually say which library gave up."),
    signal.SIGILL: (
        "an instruction that this CPU lacks",
        "Ops that were compiled on a machine with another CPU do this, often through a shared home folder.",
    ),
    signal.SIGFPE: (
        "an integer division by zero in native code",
        "This is no NaN loss. Look for an empty batch, or CUDA libraries of mixed versions.",
    ),
    signal.SIGBUS: ("a mapped file that could not be read or written", ""),
}


def native_crash(context: Context) -> Explanation:
    ending = context.ending
    detail = "The rank then prints its Python stack as it dies, which names the library."
    trace = with_variables(Fix("Run it again with Python's fault handler", detail), context.job, PYTHONFAULTHANDLER="1")
    if is_only_called_a_crash(ending):
        return context.stated("Native code failed", [trace])
    number = ending.signal or signal.SIGSEGV
    meaning, usual_reason = _MEANINGS.get(number, ("a fault in native code", ""))
    summary = f"{context.subject} died of {words.signal_name(number)}{context.when}: {meaning}."
    if number == signal.SIGBUS:
        detail = "Data sets and checkpoints are often mapped. Was one rewritten meanwhile, or is its disk full?"
        check = Fix("Check the files that the job maps", detail, "df -h")
        return Explanation(summary, [trace, check], _kernel_line(context), [] if ending.error else [FULL_DISK])
    detail = f"{usual_reason} A new folder makes DeepSpeed compile its ops afresh.".strip()
    rebuild = with_fresh_ops(Fix("Rebuild the compiled ops", detail), context.job)
    return Explanation(summary, [trace, rebuild], _kernel_line(context))


def _kernel_line(context: Context) -> list[EvidenceLine]:
    recording, death = context.ending.host.recording, context.ending.death
    if not recording or not death:
        return []
    lines = [line for line in recording.kernel_lines if f"[{death.pid}]" in line.text]
    return [context.measured(f"The kernel log says: {line.text}", line.time) for line in lines[-1:]]
