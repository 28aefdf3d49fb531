"""This module explains ports, rendezvous, the interconnect, and hosts that the launcher cannot reach."""

from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation
from dstui.fixes.change import with_variables
from dstui.fixes.port import another_port
from dstui.job.command import quoted
from dstui.job.launchers import DEFAULT_PORT
from dstui.records.diagnosis import SPEED, Alternative, Fix

_DEAD_PEER = Alternative("peer_lost", "A rank on another node that has died looks the same from here.")


def port_in_use(context: Context) -> Explanation:
    port = context.number("port")
    fixes = [
        another_port(context.job, port, context.busy_ports),
        Fix("See who holds it", "Often it is a rank of an earlier run.", f"ss -ltnp 'sport = :{port or DEFAULT_PORT}'"),
    ]
    subject = f"The master port {port}" if port else "The master port"
    return Explanation(f"{subject} was already in use{context.when}.", fixes)


def rendezvous_failed(context: Context) -> Explanation:
    host, port, joined = context.field("host"), context.number("port"), context.field("joined")
    address = f"{quoted(host) if host else 'MASTER_ADDR'} {port or DEFAULT_PORT}"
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
    return context.stated(headline, fixes, _DEAD_PEER)


def network_error(context: Context) -> Explanation:
    interface = Fix(
        "Name the network interface",
        "NCCL and gloo may pick loopback or a Docker bridge. Put the interface that links the nodes into "
        "NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME, on every node. This lists them.",
        "ip -br addr",
    )
    debug = Fix("Let NCCL say which call fails", "Look for its first WARN line.")
    debug = with_variables(debug, context.job, NCCL_DEBUG="INFO")
    says_little = context.error and context.error.signature and context.error.signature.confidence == "possible"
    fixes = [debug, interface] if says_little else [interface, debug]
    ethernet = Fix("Try without InfiniBand", "If it works, the fabric is at fault.", effect=SPEED)
    fixes.append(with_variables(ethernet, context.job, NCCL_IB_DISABLE="1"))
    shm = Alternative("shm_exhausted", "A small /dev/shm also gives NCCL system errors.")
    return context.stated("Communication between the ranks failed", fixes, _DEAD_PEER, shm)


def node_unreachable(context: Context) -> Explanation:
    host = context.field("host", "pdsh_host")
    target = f"-- {quoted(host)}" if host else "HOST"
    fixes = [
        Fix(
            "Make ssh work without a question",
            "The launcher needs that for every host of the hostfile, its own included. `ssh-copy-id` installs a key.",
            f"ssh -o BatchMode=yes {target} hostname",
        ),
        Fix("Or do without ssh", "Start deepspeed on each node yourself, with --no_ssh and --node_rank."),
    ]
    return context.stated(f"The launcher could not start the job on {host or 'a host'}", fixes)
