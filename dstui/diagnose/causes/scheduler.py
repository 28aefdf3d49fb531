"""The scheduler ended the job."""

import re

from dstui.diagnose.case import Case
from dstui.diagnose.causes.stated import field, number, stated
from dstui.records.diagnosis import Alternative, Finding, Fix

_RESUME = "Resume from the last checkpoint."


def scheduler_kill(case: Case) -> Finding:
    reason, job = (field(case, "reason") or "").lower(), number(case, "job")
    error = case.fault.error
    is_slurm = bool(error and error.signature and error.signature.id.startswith("slurm"))
    headline, fix = explained(reason, job, is_slurm)
    crash = Alternative("peer_lost", "Slurm also cancels a step when a task on another node has failed.")
    return stated(case, "scheduler_kill", headline, [fix], crash)


def explained(reason: str, job: int | str | None, is_slurm: bool) -> tuple[str, Fix]:
    account = f"sacct -j {job or 'JOB_ID'} -o JobID,State%30,Elapsed,Timelimit,NodeList" if is_slurm else None
    if re.search("time|limit|wall|deadline|cput", reason):
        headline = "The job reached its time limit"
        detail = f"{_RESUME} Raise sbatch --time, PBS's walltime or bsub -W, or save more often."
        fix = Fix("Ask for more time", detail, account)
    elif "node" in reason:
        headline = "The scheduler ended the job because a node failed"
        detail = f"{_RESUME} The host on the CANCELLED line only reports it, and need not be the one that failed."
        fix = Fix("Submit it again without that node", detail, account)
    elif re.search("preempt|requeue", reason):
        headline = "The job was pre-empted or requeued"
        fix = Fix(
            "Let it resume by itself", "Have the script load its last checkpoint, and submit with --requeue.", account
        )
    else:
        headline = "The scheduler cancelled the job"
        fix = Fix("See who cancelled it", f"The accounting names the user, or the limit. {_RESUME}", account)
    return headline, fix
