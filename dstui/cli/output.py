"""This module talks to the user through standard streams that may be closed, full or not UTF-8."""

import os
import select
import sys
from contextlib import suppress

from dstui.common.text import one_line
from dstui.records.diagnosis import Diagnosis
from dstui.report import paragraphs
from dstui.report.as_text import to_text
from dstui.report.paragraphs import Paragraph

STDOUT = 1
STDERR = 2


def write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:  # another program has made the shared terminal non-blocking
            select.select([], [descriptor], [])


def write_line(descriptor: int, text: str) -> None:
    encoding = getattr(sys.__stdout__, "encoding", None) or "utf-8"
    with suppress(OSError):
        write_all(descriptor, f"{text}\n".encode(encoding, "replace"))


def say(message: str) -> None:
    write_line(STDERR, f"dstui: {one_line(message)}")


def can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def confirm(question: str) -> bool:
    say(f"{question} [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def print_diagnosis(descriptor: int, diagnosis: Diagnosis) -> None:
    print_paragraphs(descriptor, paragraphs.whole(diagnosis))


def print_paragraphs(descriptor: int, blocks: list[list[Paragraph]]) -> None:
    width = 120
    terminal = os.isatty(descriptor)
    with suppress(OSError):
        width = min(width, os.get_terminal_size(descriptor).columns or width)
    write_line(descriptor, to_text(blocks, width, colour=terminal and not os.environ.get("NO_COLOR")))
