"""What the causes share that a message states outright."""

from collections.abc import Iterable

from dstui.common import words
from dstui.diagnose.case import Case
from dstui.records.diagnosis import Alternative, Finding, Fix


def stated(case: Case, cause: str, headline: str, fixes: Iterable[Fix], *alternatives: Alternative) -> Finding:
    """`headline` is a clause. The ranks, the time and the message itself are added to it."""
    error = case.fault.error
    confidence = error.signature.confidence if error and error.signature else "likely"
    where = f" on {case.who}" if case.blame.ranks and not case.fault.only_victims else ""
    message = words.shortened(error.message, 140) if error and error.exception else ""
    summary = f"{headline}{where}{case.when}{f': {message}' if message else '.'}"
    return Finding(cause, confidence, summary, (), alternatives * (confidence != "certain"), tuple(fixes))


def field(case: Case, *names: str) -> str | None:
    """A part of the message, from the chosen error or another of the same cause."""
    error = case.fault.error
    cause = error.signature.cause if error and error.signature else None
    same = [other for other in case.fault.errors if other.signature and other.signature.cause == cause]
    return next((e.fields[name] for e in [*filter(None, [error]), *same] for name in names if name in e.fields), None)


def number(case: Case, name: str) -> int | None:
    text = field(case, name)
    return int(text) if text and text.isdecimal() and len(text) < 12 else None
