"""The deepspeed command is a runner. It starts a launcher on each node, and that starts the node's ranks."""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace

from dstui.common.clues import Killing, Launched, Layout, Spawned, WorkerFailed, WorkerSucceeded
from dstui.job.flags import Flags
from dstui.job.launchers.base import Launcher, Line, LineRule, devices_in, grammar

NODE_LAUNCHER = "deepspeed.launcher.launch"
_NODE_SWITCHES = "--module --no_python --no_local_rank --enable_elastic_training --bind_cores_to_rank --quiet,-q"
_NODE_VALUED_OPTIONS = "--world_info --master_port --master_addr --node_rank --save_pid"

_SLOTS = r"'([^']{1,255})': \[([\d, ]{1,2000})\]"
_QUOTED = r"""(?<!\\)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""


def node_launcher_flags(words: Sequence[str]) -> Flags:
    """It reads the options of the command that the runner starts on a node, which pdsh or ssh may wrap."""
    if NODE_LAUNCHER not in words:
        return Flags()
    arguments = words[words.index(NODE_LAUNCHER) + 1 :]
    return Flags(tuple(arguments), grammar(_NODE_SWITCHES, _NODE_VALUED_OPTIONS))


def selected_slots(selection: str | None) -> list[tuple[str, list[str]]]:
    """It reads a value of --include or --exclude, such as `a:0,1@b`. A host without slots is meant as a whole."""
    hosts = []
    for part in (selection or "").split("@"):
        if part:
            host, _, slots = part.partition(":")
            hosts.append((host, slots.split(",") if slots else []))
    return hosts


def _means(name: str, host: str) -> bool:
    return name in ("localhost", "127.0.0.1") or name.partition(".")[0] == host.partition(".")[0]


def _killing(line: Line) -> Killing:
    """The clue has the launcher's own time, not that of a rank's line to which it was glued."""
    start = line.match.start()
    stamp = line.stamp_in(line.match.string[max(0, start - 70) : start])
    return Killing(replace(line.at, stamp=stamp or line.at.stamp), int(line.match[1]), every_rank=True)


def _failed(line: Line) -> WorkerFailed:
    command = line.match.string[: line.match.start()].partition("sigkill_handler] ")[2]
    return WorkerFailed(line.at, int(line.match[1]), DeepSpeed.name, _printed_list(command))


def _succeeded(line: Line) -> WorkerSucceeded:
    return WorkerSucceeded(line.at, int(line.match[1]))


def _spawned(line: Line) -> Spawned:
    return Spawned(line.at, int(line.match[1]), _printed_list(line.match[2]))


def _launched(line: Line) -> Launched:
    return Launched(line.at, tuple(line.match[1].split()))


def _world(line: Line) -> Layout | None:
    slots = {}
    for host, gpus in re.findall(_SLOTS, line.match[1]):
        slots[host] = tuple(map(int, re.findall(r"\d{1,4}", gpus)))
    return Layout(line.at, slots=slots) if slots else None


def _node(line: Line) -> Layout:
    nodes, local_size, node_rank = map(int, line.match.groups())
    return Layout(line.at, nodes=nodes, local_size=local_size, node_rank=node_rank)


def _printed_list(text: str) -> tuple[str, ...]:
    """It reads a list of strings as Python prints it, and returns nothing unless all of the list is there."""
    text = text.strip()
    if not (text.startswith("[") and text.endswith("]")):
        return ()
    if re.sub(_QUOTED, "", text[1:-1]).strip(", "):
        return ()
    try:
        return tuple(ast.literal_eval(item) if "\\" in item else item[1:-1] for item in re.findall(_QUOTED, text))
    except (SyntaxError, ValueError):
        return ()


class DeepSpeed(Launcher):
    name = "deepspeed"
    programs = ("deepspeed", "ds")
    modules = ("deepspeed.launcher.runner", NODE_LAUNCHER)

    switches = (
        "--module --no_python --no_local_rank --no_ssh --no_ssh_check --force_multi --save_pid --elastic_training "
        "--bind_cores_to_rank --quiet,-q"
    )
    valued_options = (
        "--hostfile,-H --include,-i --exclude,-e --num_nodes --num_gpus,--num_accelerators --master_port --master_addr "
        "--node_rank --launcher --launcher_args --ssh_port --venv_script"
    )
    port_option = "--master_port"

    line_rules = (
        LineRule(("Killing subprocess",), r"Killing subprocess (\d{1,9})", _killing),
        LineRule(("exits with return code",), r"exits with return code = (-?\d{1,4})", _failed),
        LineRule(("exits successfully",), r"Process (\d{1,9}) exits successfully", _succeeded),
        LineRule(("spawned with command",), r"process (\d{1,9}) spawned with command: (.*)", _spawned),
        LineRule(("cmd = ",), r"\[runner\.py:\d+:main\] cmd = (.+)", _launched),
        LineRule(("WORLD INFO DICT",), r"WORLD INFO DICT: \{(.+)", _world),
        LineRule(("num_local_procs=",), r"nnodes=(\d{1,6}), num_local_procs=(\d{1,6}), node_rank=(\d{1,6})", _node),
    )

    def options(self, program: Sequence[str], arguments: Sequence[str]) -> Flags:
        if NODE_LAUNCHER in program:
            return node_launcher_flags([NODE_LAUNCHER, *arguments])
        return super().options(program, arguments)

    def ranks_per_node(self, options: Flags) -> int | None:
        if included := selected_slots(options.value("--include")):
            _, slots = included[0]
            return len(slots) or None
        return options.number("--num_gpus")

    def nodes(self, options: Flags) -> int | None:
        if included := selected_slots(options.value("--include")):
            return len(included)
        if nodes := options.number("--num_nodes"):
            return nodes
        return None if options.has("--hostfile") else 1

    def spans_nodes(self, options: Flags) -> bool:
        return options.has("--no_ssh") or super().spans_nodes(options)

    def gpus(self, options: Flags, visible: str | None, host: str = "") -> list[str] | None:
        if included := selected_slots(options.value("--include")):
            own = [slots for name, slots in included if _means(name, host)]
            return (own[0] if own else included[0][1]) or None
        if options.has("--num_gpus") or options.value("--exclude"):  # deepspeed then ignores CUDA_VISIBLE_DEVICES
            return None
        return devices_in(visible)

    def gpus_left_out(self, options: Flags, host: str) -> list[str]:
        excluded = selected_slots(options.value("--exclude"))
        return [slot.strip() for name, slots in excluded if _means(name, host) for slot in slots]
