"""This module fits fixes to where they will be used: on several hosts, or without the files that they name."""

import shlex
from dataclasses import replace
from posixpath import dirname

from dstui.diagnose.verdict import Verdict
from dstui.job.command import quoted
from dstui.records.diagnosis import Fix
from dstui.records.watch import Spread

_MOST_HOSTS_LISTED = 8


def dstui_command(verdict: Verdict) -> str:
    """Hosts that each start their own command need a run directory in common."""
    if verdict.order and not _spread(verdict):
        return f"dstui --run-dir {quoted(verdict.source.evidence.run or 'SHARED')} --"
    return "dstui --"


def for_every_host(fix: Fix, verdict: Verdict) -> Fix:
    if not verdict.order:
        return fix
    if spread := _spread(verdict):
        return _with_copies(fix, spread)
    if not fix.rerun:
        return fix
    whose = f"This is {verdict.order.first.name}'s command: each node needs its own, with the same change."
    return replace(fix, detail=f"{fix.detail} {whose}", rerun=None)


def without_its_files(fix: Fix, problem: str) -> Fix:
    if not fix.files and not fix.views:
        return fix
    detail = f"{fix.detail} The changed file could not be written ({problem}): make the change yourself."
    return replace(fix, detail=detail, command=None, rerun=None, files=(), views=())


def _spread(verdict: Verdict) -> Spread | None:
    return verdict.hosts[0].evidence.watch.spread


def _with_copies(fix: Fix, spread: Spread) -> Fix:
    if not fix.files:
        return fix
    ssh, loops = shlex.join(["ssh", *spread.ssh_options]), []
    hosts = shlex.join(spread.hosts) if len(spread.hosts) <= _MOST_HOSTS_LISTED else "HOSTS"
    for path, _ in fix.files:
        receive = f"test -e {quoted(path)} || {{ mkdir -p {quoted(dirname(path))} && cat > {quoted(path)}; }}"
        loops.append(f'for h in {hosts}; do {ssh} -- "$h" {quoted(receive)} < {quoted(path)}; done')
    return replace(fix, detail=f"{fix.detail} Without a shared folder, first: {'; '.join(loops)}")
