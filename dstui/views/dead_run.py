"""This module puts a run that has stopped learning first on the screen."""

from dataclasses import replace

from dstui.records.dead_run import DEAD_RUN
from dstui.records.diagnosis import Diagnosis, Fix
from dstui.records.watch import Warned

NOT_LEARNING = "not learning"


def dead_run_warning(diagnosis: Diagnosis) -> Warned | None:
    return next((warning for warning in diagnosis.warnings if warning.kind.startswith(DEAD_RUN)), None)


def is_not_learning(diagnosis: Diagnosis) -> bool:
    return diagnosis.outcome == "running" and dead_run_warning(diagnosis) is not None


def with_the_advice_as_a_fix(diagnosis: Diagnosis) -> Diagnosis:
    """While the job runs, only its watcher's warning says what to do."""
    warning = dead_run_warning(diagnosis)
    if not warning or diagnosis.fixes or not is_not_learning(diagnosis):
        return diagnosis
    fix = Fix("Stop it, and start it again with a change", warning.advice, warning.command)
    return replace(diagnosis, fixes=(fix,))
