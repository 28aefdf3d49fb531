"""A real Slurm of two nodes. Its accounting runs too, where that is installed."""

import os
import shutil
import subprocess

import pytest

from tests.support.harness import DSTUI, wait_for

HAS_ACCOUNTING = bool(shutil.which("slurmdbd") and shutil.which("mariadbd"))
CONFIGURATION = """
ClusterName=lab
SlurmctldHost=node-0
SlurmUser=root
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%h.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
NodeName=node-[0-1] CPUs=1 State=UNKNOWN
PartitionName=all Nodes=ALL Default=YES State=UP
"""
ACCOUNTING = """
DbdHost=node-0
SlurmUser=root
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
LogFile={folder}/slurmdbd.log
"""


@pytest.fixture
def slurm(lab, cluster):
    """Call it with a shell command, to run that on the first node."""
    if not all(map(shutil.which, ("slurmctld", "slurmd", "munged", "sbatch"))):
        pytest.skip("needs slurm-wlm")
    stored = "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost=node-0\n" * HAS_ACCOUNTING
    path = lab.write(".cluster/slurm.conf", CONFIGURATION.format(folder=cluster.folder) + stored)
    lab.write(".cluster/slurmdbd.conf", ACCOUNTING.format(folder=cluster.folder)).chmod(0o600)
    lab.write(".cluster/munge.key", os.urandom(64).hex()).chmod(0o600)
    lab.env |= {
        "SLURM_CONF": str(path),
        "GLOO_SOCKET_IFNAME": "eth0",
        "PATH": f"{os.path.dirname(DSTUI)}:{lab.env['PATH']}",
    }

    def shell(script, number=0):
        command = cluster.on(number, ["sh", "-c", f"{{ {script}; }} >.cluster/said 2>&1"])
        subprocess.run(command, env=lab.env)
        return lab.read(".cluster/said").strip()

    files = "--log-file /run/munge.log --seed-file /run/munge.seed"
    for number in range(2):
        shell(f"mkdir /run/munge /run/state /run/spool; munged -f --key-file $PWD/.cluster/munge.key {files}", number)
    if HAS_ACCOUNTING:
        database = "--no-defaults --datadir=/run/db --user=root"
        shell(f"mariadb-install-db {database}; mariadbd {database} --socket=/run/db.sock --skip-grant-tables & :")
        wait_for(lambda: "alive" in shell("mariadb-admin --socket=/run/db.sock ping"))
        shell("slurmdbd")
        wait_for(lambda: "error" not in shell("sacctmgr show cluster"))
    shell("slurmctld; slurmd")
    shell("slurmd", 1)
    wait_for(lambda: shell("sinfo -h -o '%D %t'") == "2 idle", describe=lambda: lab.read(".cluster/slurmctld.log"))
    return shell
