"""This module runs `py-spy record` on one process. With --nonblocking it only reads memory, and never pauses it."""

import json
import math
import signal
import subprocess
import time
from contextlib import suppress

from dstui.common.clues import Frame
from dstui.job.launchers.base import Call
from dstui.job.launchers.registry import RAY
from dstui.probes.stacks import complaint, find_py_spy

Sampled = list[tuple[Frame, ...]]  # one thread's stacks as they were taken, each with the outermost frame first

_OPTIONS = ("--nonblocking", "--idle", "--full-filenames", "--format", "speedscope", "--output", "/dev/stdout")
_START_OF_RESULT = '{"$schema"'


class StackSampler:
    def __init__(self, pid: int, seconds: float, rate: int) -> None:
        self.problem: str | None = None  # why there are no stacks
        self._child: subprocess.Popen[bytes] | None = None
        if not (program := find_py_spy()):
            self.problem = "py-spy is not installed"
            return
        # py-spy counts samples at random intervals, not time. So it is stopped, and this only ends an orphan.
        limit = math.ceil(1.2 * seconds) + 2
        command = [program, "record", *_OPTIONS, "--rate", str(rate), "--duration", str(limit), "--pid", str(pid)]
        try:
            self._child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
            )
        except OSError as error:
            self.problem = f"py-spy could not be started ({error.strerror})"

    def stop(self) -> None:
        """It asks for the result."""
        if self._child:
            self._child.send_signal(signal.SIGINT)

    def result(self, deadline: float) -> Sampled:
        """It returns the samples of the thread that trains or loads. `deadline` is on the monotonic clock."""
        if not self._child:
            return []
        try:
            output, errors = self._child.communicate(timeout=max(0.2, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            self.problem = "py-spy did not answer"
            return []
        if threads := threads_in(output.decode(errors="replace")):
            return _working_thread(threads)
        said = errors.decode(errors="replace").strip()
        self.problem = complaint(said) if said else "py-spy took no sample"
        return []

    def close(self) -> None:
        if not self._child:
            return
        self._child.kill()
        with suppress(subprocess.TimeoutExpired):  # it may be blocked on the rank's memory
            self._child.communicate(timeout=0.2)


def threads_in(output: str) -> dict[str, Sampled]:
    """It reads speedscope's format, which keeps the order of the samples, from among py-spy's messages."""
    try:
        found, _ = json.JSONDecoder().raw_decode(output, output.index(_START_OF_RESULT))
    except ValueError:
        return {}
    frames = [Frame(one["file"] or "", one["line"] or 0, one["name"]) for one in found["shared"]["frames"]]
    threads = {
        thread["name"]: [tuple(frames[index] for index in sample) for sample in thread["samples"] if sample]
        for thread in found["profiles"]
    }
    return {name: stacks for name, stacks in threads.items() if stacks}


def _working_thread(threads: dict[str, Sampled]) -> Sampled:
    for name, stacks in threads.items():
        innermost = stacks[-1][-1]
        if '"MainThread"' in name and not RAY.only_serves([Call(innermost.path, innermost.function, {})]):
            return stacks
    return max(threads.values(), key=_signs_of_training)


def _signs_of_training(stacks: Sampled) -> tuple[bool, bool, int]:
    frames = {frame for stack in stacks for frame in stack}
    is_main = any(frame.function == "<module>" and not frame.in_library for frame in frames)
    return any("/torch/" in frame.path for frame in frames), is_main, len(frames)
