"""Evidence becomes a diagnosis in two steps: everything is decided first, and then written once.

session/session.py takes the steps one by one. Between them it asks Slurm and reads the job's settings, since only a
verdict shows whether that is needed, and for which launch.
"""

from collections.abc import Sequence

from dstui.diagnose.choose.among_hosts import job_verdict
from dstui.diagnose.choose.gpu_faults import with_gpu_faults
from dstui.diagnose.choose.on_host import host_verdict
from dstui.diagnose.choose.outside import with_a_whole_kill, with_slurms_account
from dstui.diagnose.describe.diagnosis import describe
from dstui.diagnose.evidence import Evidence
from dstui.diagnose.verdict import HostVerdict, Verdict
from dstui.records.diagnosis import Diagnosis


def diagnose(evidence: Evidence) -> Diagnosis:
    return describe(decide(evidence), evidence)


def decide(evidence: Evidence, host_verdicts: Sequence[HostVerdict] | None = None) -> Verdict:
    """A caller that follows hundreds of hosts passes the verdicts that it already has for them."""
    if host_verdicts is None:
        host_verdicts = [host_verdict(host) for host in evidence.hosts]
    verdict = with_gpu_faults(job_verdict(host_verdicts, evidence.contacts, evidence.dumps))
    return with_slurms_account(with_a_whole_kill(verdict), evidence.account)
