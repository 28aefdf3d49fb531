"""This module puts the ranks' stacks into words, and says where to look."""

from posixpath import basename

from dstui.common import words
from dstui.common.clues import Frame
from dstui.diagnose.causes.exception import look_at
from dstui.diagnose.failure import Standstill
from dstui.diagnose.incidents.stacks import Comparison, Group
from dstui.job.command import quoted
from dstui.records.diagnosis import EvidenceLine, Fix
from dstui.records.recording import Recording
from dstui.records.watch import REFUSED

ALLOW_PTRACE = Fix(
    "Let py-spy read the ranks",
    "Then press p in the viewer. In a container, start it with `--cap-add SYS_PTRACE`. Or run the viewer as root.",
    "sudo sysctl kernel.yama.ptrace_scope=0",
)
_HELD = {"T": "stopped by a signal", "t": "stopped by a debugger", "D": "blocked in the kernel, usually on a disk"}
_MOST_CLAUSES, _MOST_QUOTED, _MOST_LOOKS, _MOST_FRAMES, _MOST_PIDS = 4, 6, 2, 5, 2


def clause(group: Group) -> str:
    """It returns a phrase such as "ranks 0 and 1 wait in all_reduce"."""
    subject = who(group)
    wait, be = ("wait", "are") if len(group.stacks) > 1 else ("waits", "is")
    if group.collective:
        return f"{subject} {wait} in {group.collective}"
    return f"{subject} {be} {_state(group)}"


def who(group: Group) -> str:
    """A rank without a number goes by its pid, and by its title if it has one."""
    names = [words.ranks(group.ranks)] if group.ranks else []
    unnumbered = [stack for stack in group.stacks if stack.rank is None]
    names += [f"pid {one.pid} ({one.title})" if one.title else f"pid {one.pid}" for one in unnumbered[:_MOST_PIDS]]
    if rest := unnumbered[_MOST_PIDS:]:
        names.append(f"{len(rest)} more")
    return " and ".join(names)


def sentence(comparison: Comparison) -> str:
    clauses = [clause(group) for group in comparison.groups[:_MOST_CLAUSES]]
    if rest := comparison.groups[_MOST_CLAUSES:]:
        clauses.append(f"and {len(rest)} more stacks")
    return "; ".join(clauses)


def quoted_stacks(standstill: Standstill, recording: Recording) -> list[EvidenceLine]:
    moment = recording.moment(standstill.taken.time)
    return [EvidenceLine(_with_its_calls(group), time=moment) for group in standstill.comparison.groups[:_MOST_QUOTED]]


def looks(standstill: Standstill) -> list[Fix]:
    comparison = standstill.comparison
    why = "The others wait until this returns." if comparison.odd else "This is the last frame of your own code."
    groups = (comparison.odd or comparison.groups)[:_MOST_LOOKS]
    fixes = [fix for group in groups if (fix := _look(group, why))]
    if any(stack.problem == REFUSED for stack in standstill.taken.stacks):
        fixes.append(ALLOW_PTRACE)
    return fixes


def late_frames(standstill: Standstill | None) -> list[Frame]:
    """These are the frames of the ranks that the others wait for."""
    return [frame for group in standstill.comparison.odd for frame in group.frames] if standstill else []


def shows_a_builder(standstill: Standstill | None) -> bool:
    stacks = standstill.taken.stacks if standstill else ()
    return any(lock.builder for stack in stacks for lock in stack.locks)


def _state(group: Group) -> str:
    if group.frames:
        where = f"in {place(group.telling_frame)}"
        if group.own_frame and group.own_frame != group.telling_frame:
            where += f", below {place(group.own_frame)}"
        return f"{_HELD[group.held]}, {where}" if group.held else where
    if group.held:
        return _HELD[group.held]
    first = group.stacks[0]
    state = "running" if first.state == "R" else "asleep"
    return f"{state} in {first.waits_in}" if first.waits_in else state


def place(frame: Frame) -> str:
    return f"{frame.function}, {basename(frame.path)}:{frame.line}"


def _with_its_calls(group: Group) -> str:
    start = words.capitalised(clause(group))
    if not group.frames:
        return f"{start} (no Python stack: {group.stacks[0].problem})."
    calls = (f"{frame.function} ({basename(frame.path)}:{frame.line})" for frame in group.frames[-_MOST_FRAMES:])
    return f"{start}: {' > '.join(calls)}."


def _look(group: Group, why: str) -> Fix | None:
    first = group.stacks[0]
    if first.state == "T":
        pids = " ".join(str(stack.pid) for stack in group.stacks if stack.host == first.host)
        detail = "Ctrl-Z, SIGSTOP or a scheduler's suspend stops a process."
        return Fix("Let it go on", detail, on_host(first.host, f"kill -CONT {pids}"))
    if first.state == "D":
        detail = "A network file system that does not answer is the usual reason; the GPU driver is another."
        return Fix(
            "See what it waits for", detail, on_host(first.host, f"ls -l /proc/{first.pid}/fd; sudo dmesg -T | tail")
        )
    if group.own_frame:
        return look_at(group.own_frame, why)
    if not group.frames or group.collective or group.telling_frame.path.startswith("<"):
        return None
    return look_at(group.telling_frame, "No frame is your own code. This is the innermost one of the framework.")


def on_host(host: str | None, command: str) -> str:
    """A pid means another process on any other host."""
    return f"ssh -t -- {quoted(host)} {quoted(command)}" if host else command
