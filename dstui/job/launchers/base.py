"""This module says what dstui knows about a launcher. Each launcher overrides what is particular to it.

The recorder imports every launcher, so grammars are built and patterns are compiled only when they are used.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import NamedTuple

from dstui.common.clues import Clue, Location, Notice
from dstui.common.tokens import Grammar, Option, switch
from dstui.job.flags import Flags, as_count

DEFAULT_PORT = 29500


class RankVariables(NamedTuple):
    """These are the names of the environment variables that tell a rank which one it is."""

    local_rank: str
    rank: str
    world_size: str


TORCH_VARIABLES = RankVariables("LOCAL_RANK", "RANK", "WORLD_SIZE")


class Line(NamedTuple):
    """A line of a log has matched a rule. `match.string` is its text, without prefixes."""

    match: re.Match[str]
    at: Location
    notes: dict[str, str]  # kept from line to line for this launcher and host, for a message of several lines
    stamp_in: Callable[[str], datetime | None]  # finds a printed time in a text


class LineRule(NamedTuple):
    """A rule reads one kind of line. The first rule whose pattern is found decides, even if it gives no clue."""

    literals: tuple[str, ...]  # each such line holds one of these; the parser skips lines that hold no literal
    pattern: str
    read: Callable[[Line], Clue | None]


class Launcher:
    """A launcher is a program that starts ranks."""

    name: str
    programs: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()  # for `python -m`
    is_wrapper = False  # it starts any command, which may be another launcher, and its options are not read

    # Spaces separate the options, and commas join the names of one. One that is not listed is taken to have a value.
    switches = ""
    valued_options = ""
    abbreviates = True
    port_option: str | None = None

    rank_variables: tuple[RankVariables, ...] = (TORCH_VARIABLES,)
    line_rules: tuple[LineRule, ...] = ()

    def options(self, program: Sequence[str], arguments: Sequence[str]) -> Flags:
        """It reads the words after the launcher's name. `program` is that name, with any `python -m` before it."""
        return Flags(tuple(arguments), grammar(self.switches, self.valued_options, self.abbreviates))

    def ranks_per_node(self, options: Flags) -> int | None:
        return None

    def nodes(self, options: Flags) -> int | None:
        return None

    def spans_nodes(self, options: Flags) -> bool:
        return (self.nodes(options) or 1) > 1

    def gpus(self, options: Flags, visible: str | None, host: str = "") -> list[str] | None:
        """It returns the GPUs that the host's ranks get, or None for all. `visible` is CUDA_VISIBLE_DEVICES."""
        return devices_in(visible)

    def gpus_left_out(self, options: Flags, host: str) -> list[str]:
        """It returns those of the host's GPUs that the ranks do not get, where `gpus` stands for all."""
        return []

    def port_flag(self, options: Flags) -> str | None:
        return self.port_option

    def port(self, options: Flags) -> int | None:
        """It returns None when the launcher picks a free port."""
        flag = self.port_flag(options)
        if flag is None:
            return None
        address = options.value(flag)
        if not address:
            return DEFAULT_PORT
        return as_count(address.rpartition(":")[2]) or None

    def task_group(self, variables: Mapping[str, str]) -> str | None:
        """It returns a name that all the tasks of one start share, if their variables hold one."""
        return None

    def sets_rank_variables(self, options: Flags, file: Mapping[str, object] | None, gpus: int | None) -> bool | None:
        """`file` holds the launcher's own settings. None means that it is unknown."""
        return True


class Call(NamedTuple):
    """This is a frame of a live Python stack. The arguments are in their printed form."""

    path: str
    function: str
    arguments: Mapping[str, str]

    def is_at(self, file: str, function: str) -> bool:
        return self.function == function and self.path.endswith(f"/{file}")


class Starter:
    """A starter is a library through which a program starts ranks itself. That program is their leader."""

    name: str  # stored in recordings
    leader_is_a_rank = False
    clean_up_statuses: tuple[int, ...] = ()  # of a rank that the leader ends
    says_terminated: str | None = None  # in the leader's error, if somebody else has sent a rank SIGTERM
    kills_the_rest = False  # SIGKILL may follow once one rank has ended
    crash_is_a_failure = False  # even if the leader goes on


def launch_notice(line: Line) -> Notice:
    """It reads a line that a launcher prints once, as it begins."""
    return Notice(line.at, "launch")


def devices_in(visible: str | None) -> list[str] | None:
    if visible is None:
        return None
    return [device.strip() for device in visible.split(",") if device.strip()]


@cache
def grammar(switches: str, valued_options: str, abbreviates: bool = True) -> Grammar:
    options = [switch(*_spellings(option)) for option in switches.split()]
    options += [Option(_spellings(option)) for option in valued_options.split()]
    return Grammar(tuple(options), is_complete=True, abbreviates=abbreviates, has_positionals=True, rest_after=1)


def _spellings(option: str) -> tuple[str, ...]:
    names = option.split(",")
    dashed = [name.replace("_", "-") for name in names]
    return tuple(dict.fromkeys(names + dashed))
