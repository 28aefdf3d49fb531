"""Ports, rendezvous, the interconnect, and hosts that the launcher cannot reach."""

from dataclasses import replace

from dstui.diagnose.case import Case
from dstui.diagnose.causes.stated import field, number, stated
from dstui.fixes.change import with_variables
from dstui.fixes.port import another_port
from dstui.job.command import quoted
from dstui.records.diagnosis import SPEED, Alternative, Finding, Fix

_DEAD_PEER = Alternative("peer_lost", "A rank on another node that has died looks the same from here.")


def port_in_use(case: Case) -> Finding:
    port = number(case, "port")
    fixes = [
        another_port(case.job, port, case.state.busy_ports()),
        Fix("See who holds it", "Often it is a rank of an earlier run.", f"ss -ltnp 'sport = :{port or 29500}'"),
    ]
    finding = stated(case, "port_in_use", "", fixes)
    return replace(finding, summary=f"The master port{f' {port}' if port else ''} was already in use{case.when}.")


def rendezvous_failed(case: Case) -> Finding:
    host, port, joined = field(case, "host"), number(case, "port"), field(case, "joined")
    address = f"{quoted(host) if host else 'MASTER_ADDR'} {port or 29500}"
    fixes = [
        Fix(
            "Check from each node that the master can be reached",
            "Run this while the job is starting. The address must be node 0's, not localhost, and the port open.",
            f"nc -vz {address}",
        ),
        Fix(
            "Check that every node was started alike",
            "All need the same address, port, node count and --rdzv_id, and each its own node rank. A node that died "
            "at start-up leaves the others waiting, so read its log too.",
        ),
    ]
    headline = "The ranks did not find each other" + (f" ({joined} joined)" if joined else "")
    return stated(case, "rendezvous_failed", headline, fixes, _DEAD_PEER)


def network_error(case: Case) -> Finding:
    job = case.job
    fixes = [
        Fix(
            "Name the network interface",
            "NCCL and gloo may pick loopback or a Docker bridge. Put the interface that links the nodes into "
            "NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME, on every node. This lists them.",
            "ip -br addr",
        ),
        with_variables(Fix("Let NCCL say which call fails", "Look for its first WARN line."), job, NCCL_DEBUG="INFO"),
        with_variables(
            Fix("Try without InfiniBand", "If it works, the fabric is at fault.", effect=SPEED),
            job,
            NCCL_IB_DISABLE="1",
        ),
    ]
    error = case.fault.error
    if error and error.signature and error.signature.confidence == "possible":
        fixes[:2] = fixes[1::-1]
    shm = Alternative("shm_exhausted", "A small /dev/shm also gives NCCL system errors.")
    return stated(case, "network_error", "Communication between the ranks failed", fixes, _DEAD_PEER, shm)


def node_unreachable(case: Case) -> Finding:
    host = field(case, "host", "pdsh_host")
    target = f"-- {quoted(host)}" if host else "HOST"
    fixes = [
        Fix(
            "Make ssh work without a question",
            "The launcher needs that for every host of the hostfile, its own included. `ssh-copy-id` installs a key.",
            f"ssh -o BatchMode=yes {target} hostname",
        ),
        Fix("Or do without ssh", "Start deepspeed on each node yourself, with --no_ssh and --node_rank."),
    ]
    return stated(case, "node_unreachable", f"The launcher could not start the job on {host or 'a host'}", fixes)
