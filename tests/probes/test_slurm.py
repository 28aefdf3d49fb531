"""Slurm answers an array's number with all of its tasks. The last of them has that number as its own."""

import pytest

from dstui.probes.slurm import account_of

SACCT = """#!/bin/sh
case "$*" in
"-j 40 "*JobIDRaw,*) printf '%s|100|200|01:00|/w\\n' '41|OUT_OF_MEMORY' '41.batch|OUT_OF_MEMORY' '40|FAILED' ;;
"-j 40_1 "*JobID,*) printf '%s|100|200|01:00|/w\\n' '40_1|FAILED' '40_1.0|OUT_OF_MEMORY' ;;
esac
"""
SCONTROL = """#!/bin/sh
printf 'JobId=%s ArrayJobId=40 ArrayTaskId=%s\\n   JobState=%s\\n   StartTime=100 EndTime=200\\n\\n' \\
    40 2 FAILED 41 1 OUT_OF_MEMORY
"""


@pytest.mark.parametrize(("program", "script"), [("sacct", SACCT), ("scontrol", SCONTROL)], ids=["sacct", "scontrol"])
def test_a_task_has_only_its_own_ending(lab, monkeypatch, program, script):
    lab.write(f"bin/{program}", script).chmod(0o755)
    monkeypatch.setenv("PATH", str(lab.folder / "bin"))
    assert [account_of(job, 199).state for job in ("40", "40_1")] == ["FAILED", "OUT_OF_MEMORY"]


def test_a_tasks_log_is_looked_up_by_its_name(lab):
    lab.write("bin/sacct", f'#!/bin/sh\necho "$2|TIMEOUT|1|9999999999|01:00|{lab.folder}"\n').chmod(0o755)
    lab.env["PATH"] = str(lab.folder / "bin")
    found = lab.diagnosis(lab.write("slurm-40_12345.out", "step 1 loss 2.0\n"))
    assert found["fixes"][0]["command"].startswith("sacct -j 40_12345 ")
