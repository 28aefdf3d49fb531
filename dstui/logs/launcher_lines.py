"""The lines that deepspeed, torchrun and the wrappers around them print."""

import ast
import re
from dataclasses import replace

from dstui.common.clues import (
    Clue,
    Killing,
    Launched,
    Layout,
    Location,
    Notice,
    Spawned,
    WorkerFailed,
    WorkerSucceeded,
)
from dstui.logs.prefixes import stamp_in

LITERALS = (
    "cmd = ",
    "WORLD INFO DICT",
    "num_local_procs=",
    "spawned with command",
    "Killing subprocess",
    "closing signal",
    "exits with return code",
    "exits successfully",
    "exitcode",
    "(local_rank: ",
    "time      :",
    "host      :",
    "Finished",
    "train_runtime",
    "`Trainer.fit` stopped",
    "after training is done",
    "Successfully completed.",
    "worker group successfully finished",
    "The output (if any) follows",
)

_COMMAND = re.compile(r"\[runner\.py:\d+:main\] cmd = (.+)")
_WORLD = re.compile(r"WORLD INFO DICT: \{(.+)")
_SLOTS = re.compile(r"'([^']{1,255})': \[([\d, ]{1,2000})\]")
_NODES = re.compile(r"nnodes=(\d{1,6}), num_local_procs=(\d{1,6}), node_rank=(\d{1,6})")
_SPAWNED = re.compile(r"process (\d{1,9}) spawned with command: (.*)")
_KILLING = re.compile(r"Killing subprocess (\d{1,9})")
_CLOSING = re.compile(r"Sending process (\d{1,9}) closing signal")
_RETURN_CODE = re.compile(r"exits with return code = (-?\d{1,4})")
_SUCCEEDED = re.compile(r"Process (\d{1,9}) exits successfully")
_ELASTIC = re.compile(r"failed \(exitcode: (-?\d{1,4})\) local_rank: (\d{1,6}) \(pid: (\d{1,9})\)")
_ENTRY_FIELD = re.compile(r"(time|host|rank|exitcode) +: (.+)")
_ENTRY_RANK = re.compile(r"(\d{1,6}) \(local_rank: (\d{1,6})\)")
_ENTRY_EXIT = re.compile(r"(-?\d{1,4}) \(pid: (\d{1,9})\)")
_FINISHED = re.compile(r"^[-=*# ]*Finished(?: Step \d+.*|[.!]?$| training\b.*)")
_TRAINED = re.compile(
    r"'train_runtime':|`Trainer.fit` stopped: `max_|\[after training is done\]|^Successfully completed\.$"
    r"|worker group successfully finished"
)
_QUOTED = re.compile(r"""(?<!\\)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


class LauncherLines:
    def __init__(self) -> None:
        self._entries: dict[str | None, dict[str, str]] = {}  # torchrun's table has one field per line

    def fork(self) -> "LauncherLines":
        twin = LauncherLines()
        twin._entries = {host: dict(entry) for host, entry in self._entries.items()}
        return twin

    def read(self, content: str, at: Location) -> Clue | None:
        if match := _ENTRY_FIELD.match(content):
            return self._table_field(match[1], match[2], at)
        if match := _KILLING.search(content):
            return Killing(_stamped(at, content, match), int(match[1]), every_rank=True)
        if match := _CLOSING.search(content):
            return Killing(at, int(match[1]), every_rank=False)
        if match := _RETURN_CODE.search(content):
            listed = content[: match.start()].partition("sigkill_handler] ")[2]
            return WorkerFailed(at, int(match[1]), "deepspeed", _printed_list(listed))
        if match := _ELASTIC.search(content):
            return WorkerFailed(at, int(match[1]), "torchrun", local_rank=int(match[2]), pid=int(match[3]))
        if match := _SUCCEEDED.search(content):
            return WorkerSucceeded(at, int(match[1]))
        if match := _SPAWNED.search(content):
            return Spawned(at, int(match[1]), _printed_list(match[2]))
        if match := _COMMAND.search(content):
            return Launched(at, tuple(match[1].split()))
        if match := _WORLD.search(content):
            slots = {host: tuple(map(int, re.findall(r"\d{1,4}", gpus))) for host, gpus in _SLOTS.findall(match[1])}
            return Layout(at, slots=slots) if slots else None
        if match := _NODES.search(content):
            return Layout(at, nodes=int(match[1]), local_size=int(match[2]), node_rank=int(match[3]))
        if _FINISHED.match(content):
            return Notice(at, "finished")
        if _TRAINED.search(content):
            return Notice(at, "trained")
        return Notice(at, "report") if content.startswith("The output (if any) follows") else None

    def _table_field(self, name: str, value: str, at: Location) -> WorkerFailed | None:
        self._entries.setdefault(at.host, {})[name] = value
        if name != "exitcode" or not (ending := _ENTRY_EXIT.match(value)):
            return None
        entry = self._entries.pop(at.host)
        ranks = _ENTRY_RANK.match(entry.get("rank", ""))
        return WorkerFailed(
            at,
            int(ending[1]),
            "torchrun",
            pid=int(ending[2]),
            rank=int(ranks[1]) if ranks else None,
            local_rank=int(ranks[2]) if ranks else None,
            host=entry.get("host"),
            time=stamp_in(entry.get("time", "")),
            summary=True,
        )


def _stamped(at: Location, content: str, match: re.Match[str]) -> Location:
    """With the launcher's own time, not that of a rank's line to which it was glued."""
    return replace(at, stamp=stamp_in(content[max(0, match.start() - 70) : match.start()]) or at.stamp)


def _printed_list(text: str) -> tuple[str, ...]:
    """A list of strings as Python prints it. Nothing, unless all of it is there."""
    text = text.strip()
    if not (text.startswith("[") and text.endswith("]")) or _QUOTED.sub("", text[1:-1]).strip(", "):
        return ()
    try:
        return tuple(ast.literal_eval(item) if "\\" in item else item[1:-1] for item in _QUOTED.findall(text))
    except (SyntaxError, ValueError):
        return ()
