"""This module numbers the frames of a host's samples, and looks the user's own up in their source files."""

import ast
import os
import warnings
from dataclasses import replace

from dstui.common import words
from dstui.common.clues import Frame
from dstui.job.files import read_small
from dstui.probes import procfs
from dstui.probes.stack_sampler import Sampled
from dstui.records.profile import Stacks

_MOST_FILES = 30
_LONGEST_LINE = 160
_NO_GRADIENTS, _TRAINING = {"no_grad", "inference_mode"}, {"backward", "step"}
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class FrameTable:
    def __init__(self, pid: int) -> None:
        """Files are read as that process sees them."""
        self.frames: list[Frame] = []
        self.generators: list[int] = []
        self.without_gradients: list[int] = []
        self._numbers: dict[Frame, int] = {}
        self._root = f"/proc/{pid}/root" if procfs.link(f"/proc/{pid}/root") else ""
        self._folder = procfs.link(f"/proc/{pid}/cwd") or "/"
        self._sources: dict[str, _Source] = {}

    def add(self, sampled: Sampled) -> Stacks:
        distinct: dict[tuple[int, ...], int] = {}
        order = [distinct.setdefault(tuple(map(self._number, stack)), len(distinct)) for stack in sampled]
        return Stacks(tuple(distinct), tuple(order))

    def _number(self, frame: Frame) -> int:
        if frame not in self._numbers:
            number = self._numbers[frame] = len(self.frames)
            source = None if frame.in_library else self._source(frame.path)
            self.frames.append(replace(frame, source=source.line_of(frame)) if source else frame)
            if source and source.is_in_generator(frame):
                self.generators.append(number)
            if source and source.loops_without_gradients(frame):
                self.without_gradients.append(number)
        return self._numbers[frame]

    def _source(self, path: str) -> "_Source | None":
        if path not in self._sources and len(self._sources) < _MOST_FILES:
            self._sources[path] = _Source(self._root + os.path.join(self._folder, path))
        return self._sources.get(path)


class _Source:
    """The file may have been edited since the job read it, so a line counts only if it lies in its function."""

    def __init__(self, path: str) -> None:
        self._lines: list[str] = []
        self._functions: list[_Function] = []
        try:
            text = read_small(path).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = ast.parse(text)
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
            return
        self._lines = text.split("\n")
        self._functions = [node for node in ast.walk(tree) if isinstance(node, _Function)]

    def line_of(self, frame: Frame) -> str:
        is_in_place = frame.function.endswith(">") or self._function_of(frame)
        if not is_in_place or not 0 < frame.line <= len(self._lines):
            return ""
        return words.shortened(self._lines[frame.line - 1].strip(), _LONGEST_LINE)

    def is_in_generator(self, frame: Frame) -> bool:
        function = self._function_of(frame)
        return function is not None and _yields(function)

    def loops_without_gradients(self, frame: Frame) -> bool:
        if not (function := self._function_of(frame)):
            return False
        blocks = (node for node in ast.walk(function) if isinstance(node, ast.With | ast.For | ast.While))
        around = [block for block in blocks if block.lineno <= frame.line <= (block.end_lineno or 0)]
        contexts = [item for block in around if isinstance(block, ast.With) for item in block.items]
        loops = [block for block in around if not isinstance(block, ast.With)]
        has_no_gradients = any(_names(node) & _NO_GRADIENTS for node in (*function.decorator_list, *contexts))
        return has_no_gradients and bool(loops) and not _names(loops[-1]) & _TRAINING

    def _function_of(self, frame: Frame) -> _Function | None:
        name = frame.function.rpartition(".")[2]
        named = (function for function in self._functions if function.name == name)
        return next((one for one in named if one.lineno <= frame.line <= (one.end_lineno or 0)), None)


def _names(tree: ast.AST) -> set[str]:
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute | ast.Name))
    return {node.attr if isinstance(node, ast.Attribute) else node.id for node in nodes}


def _yields(function: _Function) -> bool:
    nodes: list[ast.AST] = list(function.body)
    for node in nodes:
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return True
        if not isinstance(node, _Function):
            nodes += ast.iter_child_nodes(node)
    return False
