"""This module explains what one host alone shows."""

from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.describe.collectives import explain_dumps
from dstui.diagnose.describe.ending import explain_ending
from dstui.diagnose.describe.hang import explain_hang
from dstui.diagnose.describe.health import explain_health
from dstui.diagnose.evidence import Evidence
from dstui.diagnose.failure import Failure
from dstui.diagnose.verdict import HostVerdict
from dstui.job.config import JobConfig
from dstui.records.watch import Hung


def explain_on_host(failure: Failure, evidence: Evidence, dstui_command: str = "dstui --") -> Explanation:
    job = evidence.job or JobConfig()
    if isinstance(failure.incident, Hung):
        return explain_hang(failure, failure.incident, job)
    if not failure.ending:
        return explain_dumps(failure, job)
    return explain_ending(
        Context(failure, failure.ending, job, evidence.busy_ports, dstui_command), evidence.known_errors
    )


def summary_of_failure(failure: Failure) -> str:
    """This is for a failure that is only mentioned, so its job's files are not read."""
    return explain_on_host(failure, Evidence((failure.host,))).summary


def summary_of_host(verdict: HostVerdict) -> str:
    if verdict.failure:
        return summary_of_failure(verdict.failure)
    assert verdict.health
    return explain_health(verdict.health, verdict.evidence).summary
