"""Checks of what other processes hold: the master port, and the ranks of an earlier run."""

import os

from dstui.common import words
from dstui.doctor.plan import FAIL, OK, SKIPPED, WARN, Outcome, Plan
from dstui.fixes.port import another_port
from dstui.job.command import as_count, shell_line
from dstui.job.launchers import DEFAULT_PORT, asked_port, launcher_of, port_flag
from dstui.probes import ports, procfs, roles
from dstui.records.diagnosis import Fix


def port(plan: Plan) -> Outcome:
    job, command = plan.job, plan.job.command
    number = asked_port(command) if command and launcher_of(command) else DEFAULT_PORT
    if command and job.accelerate and not command.launcher_flags.has(port_flag(command) or ""):
        number = as_count(job.accelerate.get("main_process_port") or number)
    options = command.launcher_flags if command else None
    if not number or (options and (options.number("--node_rank") or options.number("--machine_rank"))):
        return Outcome(SKIPPED, "This node listens on no fixed port.")
    listening = ports.listening()
    if number not in listening:
        return Outcome(OK, f"Port {number} is free.")
    holder = ports.holder_of(listening[number])
    by = f" by pid {holder} ({_command(holder)})" if holder else ""
    # Recent versions of accelerate go on to a free port.
    is_ours = bool(command and launcher_of(command) in ("deepspeed", "torchrun")) and job.nodes == 1
    return Outcome(FAIL if is_ours else WARN, f"Port {number} is in use{by}.", [another_port(job, number, listening)])


def leftovers(plan: Plan) -> Outcome:
    found = roles.orphaned_ranks(os.getuid())
    if not found:
        return Outcome(OK, "No rank of an earlier run is left.")
    pids = " ".join(str(pid) for pid in found)
    detail = (
        f"{words.plural(len(found), 'process', 'processes')} of yours run as ranks without a launcher, such as pid "
        f"{found[0]} ({_command(found[0])})."
    )
    advice = f"They may hold GPU memory and the port. If not, end them: kill {pids}"
    return Outcome(
        WARN,
        detail,
        [Fix("See whether they still do anything", advice, f"ps -o pid,etime,pcpu,args -p {pids.replace(' ', ',')}")],
    )


def _command(pid: int) -> str:
    return words.shortened(shell_line(procfs.argv(pid)), 60)
