"""A fatal signal with nothing more specific."""

import signal

from dstui.common import words
from dstui.diagnose.case import Case
from dstui.fixes.change import with_fresh_ops, with_variables
from dstui.records.diagnosis import Finding, Fix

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


def native_crash(case: Case) -> Finding:
    number = case.fault.signal or signal.SIGSEGV
    meaning, usual = _MEANINGS.get(number, ("a fault in native code", ""))
    recording, death = case.state.recording, case.fault.death
    lines = [line for line in recording.kernel_lines if f"[{death.pid}]" in line.text] if recording and death else []
    evidence = tuple(case.measured(f"The kernel log says: {line.text}", line.time) for line in lines[-1:])
    detail = "The rank then prints its Python stack as it dies, which names the library."
    trace = with_variables(Fix("Run it again with Python's fault handler", detail), case.job, PYTHONFAULTHANDLER="1")
    if number == signal.SIGBUS:
        detail = "Data sets and checkpoints are often mapped. Was one rewritten meanwhile, or is its disk full?"
        other = Fix("Check the files that the job maps", detail, "df -h")
    else:
        detail = f"{usual} A new folder makes DeepSpeed compile its ops afresh.".strip()
        other = with_fresh_ops(Fix("Rebuild the compiled ops", detail), case.job)
    summary = f"{words.capitalised(case.who)} died of {words.signal_name(number)}{case.when}: {meaning}."
    return Finding(
        "native_crash", "likely" if number == signal.SIGABRT else "certain", summary, evidence, fixes=(trace, other)
    )
