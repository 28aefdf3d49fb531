"""This module explains an ending that Slurm's account has settled."""

from dstui.common import words
from dstui.diagnose.causes.context import when
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.causes.scheduler import headline_and_fix
from dstui.diagnose.choose.outside import slurm_state
from dstui.diagnose.failure import Failure
from dstui.records.diagnosis import EvidenceLine, Fix
from dstui.records.watch import Accounted


def explain_account(noticed: Explanation, failure: Failure, account: Accounted) -> Explanation:
    state, time = slurm_state(account), when(failure.moment, failure.step or None)
    limit = f", with a limit of {account.limit}" if state == "TIMEOUT" and account.limit else ""
    evidence = [EvidenceLine(f"Slurm has job {account.job} as {account.state}{limit}."), *noticed.evidence]
    if failure.cause == "scheduler_kill":
        headline, fix = headline_and_fix(state, account.job, is_slurm=True)
        return Explanation(f"{headline}{time}.", [fix], evidence, ruled_out=noticed.ruled_out)
    if failure.noticed and failure.noticed.cause == "host_oom":
        return Explanation(f"{_who_was_killed(failure)}{time}.", noticed.fixes, evidence)
    usage = f"sacct -j {account.job} -o JobID,State%20,ReqMem,MaxRSS,MaxRSSNode"
    more = Fix("Ask Slurm for more memory", "Raise sbatch --mem; --mem=0 asks for all of the node's.", usage)
    return Explanation(f"Host memory ran out: a process of the job was killed{time}.", [more], evidence)


def _who_was_killed(failure: Failure) -> str:
    who = words.ranks(failure.ranks) if failure.ranks else "a process of the job"
    place = f" on {words.listing(failure.hosts[:3])}" if failure.hosts else ""
    return f"Host memory ran out{place}: {who} was killed"
