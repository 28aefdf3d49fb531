"""Fit the fixes that one host's verdict gives to a job on several."""

import os
import shlex
from dataclasses import replace

from dstui.diagnose.hosts import Host
from dstui.job.command import quoted
from dstui.records.diagnosis import Diagnosis, Fix
from dstui.records.watch import Spread


def for_every_host(diagnosis: Diagnosis, source: Host, starter: Host) -> Diagnosis:
    if spread := starter.state.watch.spread:
        return replace(diagnosis, fixes=tuple(_with_copies(fix, spread) for fix in diagnosis.fixes))
    shared = f"dstui --run-dir {quoted(source.state.run or 'SHARED')} -- "
    fixes = [
        replace(
            fix,
            detail=f"{fix.detail} This is {source.name}'s command: each node needs its own, with the same change.",
            command=fix.command and fix.command.replace("dstui -- ", shared, 1),
            rerun=None,
        )
        if fix.rerun
        else fix
        for fix in diagnosis.fixes
    ]
    return replace(diagnosis, fixes=tuple(fixes))


def _with_copies(fix: Fix, spread: Spread) -> Fix:
    ssh, loops = shlex.join(["ssh", *spread.ssh_options]), []
    for path, _ in fix.files:
        receive = f"test -e {quoted(path)} || {{ mkdir -p {quoted(os.path.dirname(path))} && cat > {quoted(path)}; }}"
        hosts = shlex.join(spread.hosts) if len(spread.hosts) <= 8 else "HOSTS"
        loops.append(f'for h in {hosts}; do {ssh} -- "$h" {quoted(receive)} < {quoted(path)}; done')
    return replace(fix, detail=f"{fix.detail} Without a shared folder, first: {'; '.join(loops)}") if loops else fix
