"""This module explains ports, rendezvous, the interconnect, and hosts that the launcher cannot reach."""

import re

from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.causes.shm import NOT_FOR_WANT_OF_SPACE, nccls_segment
from dstui.fixes.change import with_variables
from dstui.fixes.port import another_port
from dstui.job.command import quoted
from dstui.job.launchers import DEFAULT_PORT
from dstui.records.diagnosis import SPEED, Alternative, Fix

_DEAD_PEER = Alternative("peer_lost", "A rank on another node that has died looks the same from here.")
_RENDEZVOUS_PORT = 29400
_ANY_FREE_PORT = Fix(
    "Let the rendezvous take any free port",
    f"{_RENDEZVOUS_PORT} is the default of torchrun's c10d rendezvous, and of --standalone in older versions. "
    "--master_port does not move it. On several nodes, name the first and a free port in place of localhost:0.",
    diff=("- --standalone", "+ --rdzv_backend c10d --rdzv_endpoint localhost:0"),
)


def port_in_use(context: Context) -> Explanation:
    port = context.number("port")
    is_the_stores = port == _RENDEZVOUS_PORT and not context.job.command
    fixes = [
        _ANY_FREE_PORT if is_the_stores else another_port(context.job, port, context.busy_ports),
        Fix("See who holds it", "Often it is a rank of an earlier run.", f"ss -ltnp 'sport = :{port or DEFAULT_PORT}'"),
    ]
    subject = f"The master port {port}" if port else "The master port"
    return Explanation(f"{subject} was already in use{context.when}.", fixes)


def rendezvous_failed(context: Context) -> Explanation:
    joined = context.field("joined")
    headline = "The ranks did not find each other" + (f" ({joined} joined)" if joined else "")
    return context.stated(headline, _for_the_rendezvous(context), _DEAD_PEER)


def _for_the_rendezvous(context: Context) -> list[Fix]:
    if context.signature_id == "rendezvous-variables":
        return []  # the signature's advice is all
    host, port = context.field("host"), context.number("port")
    alone = Fix(
        "On a single node, meet at 127.0.0.1",
        "Give torchrun --standalone, or --nnodes 1 with --master_addr 127.0.0.1 and a free port. A host name that does "
        "not resolve to this machine, or more ranks expected than were started, leaves it waiting.",
    )
    if context.around.several_nodes is False:
        return [alone]
    reach = Fix(
        "Check from each node that the master can be reached",
        "Run this while the job is starting. The address must be node 0's, not localhost, and the port open.",
        f"nc -vz {quoted(host) if host else 'MASTER_ADDR'} {port or DEFAULT_PORT}",
    )
    alike = Fix(
        "Check that every node was started alike",
        "All need the same address, port, node count and --rdzv_id, and each its own node rank. A node that died "
        "at start-up leaves the others waiting, so read its log too.",
    )
    fixes = [alike, reach] if context.has("joined") else [reach, alike]
    if context.around.several_nodes:
        return fixes
    return [alone, *fixes] if host in ("localhost", "127.0.0.1") else [*fixes, alone]


def network_error(context: Context) -> Explanation:
    if context.signature_id in NOT_FOR_WANT_OF_SPACE:
        return nccls_segment(context)
    shm = Alternative("shm_exhausted", "A small /dev/shm also gives NCCL system errors.")
    others = [_DEAD_PEER, shm] if context.around.may_use_nccl else [_DEAD_PEER]
    return context.stated("Communication between the ranks failed", _for_the_network(context), *others)


def _for_the_network(context: Context) -> list[Fix]:
    around, job = context.around, context.job
    if not around.may_use_nccl or "Unable to find address" in context.message:
        return [_name_the_interface(context, "GLOO_SOCKET_IFNAME")]
    ethernet = Fix("Try without InfiniBand", "If it works, the fabric is at fault.", effect=SPEED)
    ethernet = with_variables(ethernet, job, NCCL_IB_DISABLE="1")
    if context.signature_id in ("infiniband-completion", "verbs-call"):
        return [ethernet]
    interface = _name_the_interface(context, "NCCL_SOCKET_IFNAME")
    debug = with_variables(
        Fix("Let NCCL say which call fails", "Look for its first WARN line."), job, NCCL_DEBUG="INFO"
    )
    debugs = [] if around.shows("NCCL WARN") else [debug]
    if context.signature_id != "nccl-system-error":
        return [interface, *debugs]
    if around.several_nodes is False:
        detail = (
            "On one node NCCL uses the GPUs' direct link and /dev/shm. If that is small (df -h /dev/shm), enlarge it."
        )
        direct = with_variables(Fix("Try without peer-to-peer", detail, effect=SPEED), job, NCCL_P2P_DISABLE="1")
        return [*debugs, direct, interface]
    return [*debugs, interface, *([] if around.shows("Using network Socket") else [ethernet])]


def _name_the_interface(context: Context, variable: str) -> Fix:
    wanted = "lo, as this is one node" if context.around.several_nodes is False else "the one that links the nodes"
    detail = (
        f"Loopback, a Docker bridge or a name that a node lacks may have been picked. Set {variable} on every node to "
        f"{wanted}. A firewall must allow all ports between them. This lists the interfaces."
    )
    return Fix("Name the network interface", detail, "ip -br addr")


def node_unreachable(context: Context) -> Explanation:
    named = re.search(r"ssh .{0,80} ([\w.-]{1,255}) hostname", context.message)
    host = context.field("host", "pdsh_host") or (named[1] if named else None)
    target = f"-- {quoted(host)}" if host else "HOST"
    login = Fix(
        "Make ssh work without a question",
        "The launcher needs that for every host of the hostfile, its own included. `ssh-copy-id` installs a key.",
        f"ssh -o BatchMode=yes {target} hostname",
    )
    by_hand = Fix("Or do without ssh", "Start deepspeed on each node yourself, with --no_ssh and --node_rank.")
    fixes = [login] if re.search("ORTE|daemons", context.message) else [login, by_hand]
    if context.signature_id == "bad-hostfile":
        fixes = []  # the signature's advice is all
    elif re.search("not installed|not found|rcmd|pdsh@.* connect:", context.message):
        detail = "Do so on the host that starts the job. Without that variable pdsh may use rsh."
        fixes = [Fix("Install pdsh, and export PDSH_RCMD_TYPE=ssh", detail), by_hand]
    return context.stated(f"The launcher could not start the job on {host or 'a host'}", fixes)
