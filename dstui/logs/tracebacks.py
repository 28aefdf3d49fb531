"""This module rebuilds each speaker's Python tracebacks, and turns them and signature matches into errors."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from dstui.common.clues import AS_A_HINT, AT_ANY_LEVEL, Error, Frame, Location
from dstui.common.frozen import frozen
from dstui.logs.catalog import Catalog
from dstui.logs.frames import BOX, HEADER, OWN_LINE, exception_in, frames_in, is_code
from dstui.logs.prefixes import Speaker

_LINKS = ("During handling of the above exception", "The above exception was the direct cause", "Original Traceback")
_IGNORED = ("Exception ignored", "--- Logging error ---", "Exception in thread", "Error in atexit")
LITERALS = ("Traceback (most", 'File "', "Error:", "Exception:", "│ /", *_LINKS, *_IGNORED)

_RECOVERY = re.compile(
    r"\b(?:WARNING|INFO|DEBUG)\b|Warning:|^\[?W\d{3,4} |^\[W |(?i:\b(?:retry(?:ing)?|skipping|fall(?:ing)? back)\b)"
)
_BOILERPLATE = (
    "CUDA kernel errors might",
    "For debugging consider",
    "Compile with `TORCH_USE",
    "frame #",
    "Search for `",
)
_REPEATED = re.compile(r" ?(?:\[32m)? ?\[repeated \d{1,9}x across cluster\].*")
# Python's own messages of these have one line, so whatever follows is other output.
_ONE_LINERS = ("KeyError", "NameError", "UnboundLocalError", "ZeroDivisionError", "KeyboardInterrupt")
_PATIENCE = 60  # lines of other output after which an open traceback counts as cut off
_MESSAGE_LINES = 6
_IGNORED_WITHIN = 10  # lines from an announcement such as "Exception ignored" to its traceback
_OUTER_FRAMES = 20
_INNER_FRAMES = 200
_LONGEST_CHAIN = 8


@dataclass
class _OpenTraceback:
    """A traceback is open until its exception's line has come."""

    began: Location
    last: Location
    chain: tuple[Error, ...]
    handled: bool
    frames: list[Frame] = field(default_factory=list)
    copies: int = 1  # ranks without a prefix print into one another
    after_frame: bool = False

    def add_frames(self, frames: list[Frame], at: Location) -> None:
        del self.frames[_OUTER_FRAMES:-_INNER_FRAMES]
        self.frames += frames
        self.last = at
        self.after_frame = not frames[-1].is_compiled  # which shows no source

    def add_line(self, content: str, at: Location, is_error: bool) -> None:
        """The line after a frame, or the one that rich marks, is that frame's source."""
        if self.frames and (self.after_frame or "❱" in content) and not is_error:
            frame = self.frames[-1]
            self.frames[-1] = Frame(frame.path, frame.line, frame.function, content[:200])
        if content.startswith(BOX):
            self.last = at
        self.after_frame = False

    def quotes(self, content: str) -> bool:
        """It tells whether the line is source code, whose text must not be taken for a message."""
        return is_code(content) and (self.after_frame or content.startswith("raise"))

    def ending_in(self, error: Error) -> Error:
        return replace(
            error,
            frames=tuple(self.frames),
            began=self.began,
            chain=self.chain,
            handled=self.handled,
            uncaught=error.rank is not None and not self.handled,
        )


@frozen
class _Message:
    """An exception's message may go on in the next lines."""

    error: Error
    last_text: str
    lines_left: int = _MESSAGE_LINES


class Tracebacks:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._open: dict[Speaker, _OpenTraceback] = {}
        self._messages: dict[Speaker, _Message] = {}
        self._previous: dict[Speaker, Error] = {}
        self._linked: dict[Speaker, int] = {}  # the line that announced a chained traceback
        self._ignored: dict[Speaker, int] = {}  # the line that announced an ignored one

    @property
    def reading(self) -> bool:
        """Every line matters while a traceback or a message is open."""
        return bool(self._open or self._messages)

    def fork(self) -> "Tracebacks":
        twin = Tracebacks(self._catalog)
        twin._open = {key: replace(value, frames=list(value.frames)) for key, value in self._open.items()}
        twin._messages = self._messages.copy()
        twin._previous = self._previous.copy()
        twin._linked = self._linked.copy()
        twin._ignored = self._ignored.copy()
        return twin

    def read(self, speaker: Speaker, content: str, at: Location) -> Error | None:
        if " across cluster]" not in content:
            return self._read(speaker, content, at)
        error = self._read(speaker, _REPEATED.sub("", content), at)
        return replace(error, repeated=True) if error else None

    def _read(self, speaker: Speaker, content: str, at: Location) -> Error | None:
        is_announcement = self._note_announcement(speaker, content, at.line)
        frames = frames_in(content)
        has_header = HEADER in content
        if frames or has_header or is_announcement:
            self._messages.pop(speaker, None)
        error = self._error_in(speaker, content, at, has_frames=bool(frames))
        if has_header:
            self._read_header(speaker, content, at)
        current = self._open.get(speaker)
        if frames:
            current = current or self._begin(speaker, at, copies=1)
            current.add_frames(frames, at)
        elif current:
            current.add_line(content, at, is_error=error is not None)
        return error

    def abandon(self, before_line: int | None = None) -> list[Error]:
        """It closes the tracebacks that never got their exception line: all, or those that have long been silent."""
        self._forget_messages(before_line)
        cut_off = []
        for speaker, current in list(self._open.items()):
            if before_line is None or current.last.line + _PATIENCE < before_line:
                del self._open[speaker]
                if HEADER in current.began.text and (current.frames or before_line is None):
                    cut_off.append(current.ending_in(_said_by(speaker, current.last)))
        return cut_off

    def _forget_messages(self, before_line: int | None) -> None:
        for speaker, message in list(self._messages.items()):
            if before_line is None or message.error.at.line + 3 * _MESSAGE_LINES < before_line:
                del self._messages[speaker]

    def _note_announcement(self, speaker: Speaker, content: str, line: int) -> bool:
        """It tells whether this line announces a chained or an ignored traceback, here or in an earlier part."""
        for words in _LINKS:
            if words in content:
                self._linked[speaker] = line
                return True
        for words in _IGNORED:
            if words in content:
                self._ignored[speaker] = line
                return True
        return line in (self._linked.get(speaker), self._ignored.get(speaker))

    def _read_header(self, speaker: Speaker, content: str, at: Location) -> None:
        copies = content.count(HEADER)
        if current := self._open.get(speaker):
            current.copies += copies
            return
        current = self._begin(speaker, at, copies)
        # A logger that reports a traceback as a warning has caught it.
        if _RECOVERY.search(content.partition(HEADER)[0]):
            current.handled = True

    def _begin(self, speaker: Speaker, at: Location, copies: int) -> _OpenTraceback:
        previous = self._previous.get(speaker)
        chain: tuple[Error, ...] = ()
        if previous and at.line - self._linked.pop(speaker, -_PATIENCE) < _PATIENCE:
            chain = (*previous.chain[:_LONGEST_CHAIN], replace(previous, chain=()))
        is_ignored = at.line - self._ignored.pop(speaker, -_PATIENCE) < _IGNORED_WITHIN
        handled = is_ignored or any(link.handled for link in chain)
        current = _OpenTraceback(at, at, chain, handled, copies=copies)
        self._open[speaker] = current
        return current

    def _error_in(self, speaker: Speaker, content: str, at: Location, has_frames: bool) -> Error | None:
        if content.startswith(BOX):
            return None
        current = self._open.get(speaker)
        expected = bool(current and current.frames and not current.after_frame)
        if raised := exception_in(content, expected):
            name, message = raised
            return self._exception(speaker, name, message, at)
        if has_frames or content.startswith(_BOILERPLATE):
            return None
        if current and current.quotes(content):
            return None
        return self._other_line(speaker, content, at)

    def _exception(self, speaker: Speaker, name: str, message: str, at: Location) -> Error:
        signature, fields = self._catalog.match(f"{name}: {message}" if message else name)
        error = _said_by(speaker, at, exception=name, message=message, signature=signature, fields=fields)
        if current := self._open.get(speaker):
            error = current.ending_in(error)
            current.copies -= 1
            if current.copies <= 0 or speaker.rank is not None:
                del self._open[speaker]
        self._previous[speaker] = error
        if name in _ONE_LINERS and not message.startswith("Caught "):
            self._messages.pop(speaker, None)
        else:
            self._messages[speaker] = _Message(error, f"{name}: {message}")
        return error

    def _other_line(self, speaker: Speaker, content: str, at: Location) -> Error | None:
        message = self._messages.pop(speaker, None)
        if message and not OWN_LINE.match(content) and speaker not in self._open:
            return self._continuation(speaker, message, content, at)
        return self._lone_line(speaker, content, at)

    def _continuation(self, speaker: Speaker, message: _Message, content: str, at: Location) -> Error | None:
        """A further line of an exception's message is an error of its own if a signature matches it."""
        if message.lines_left:
            self._messages[speaker] = _Message(message.error, content, message.lines_left - 1)
        signature, fields = self._catalog.match(content)
        if not signature and not message.error.signature:  # it may have been wrapped in mid-phrase
            signature, fields = self._catalog.match(f"{message.last_text} {content}")
        if not signature:
            return None
        return _said_by(speaker, at, message=content, signature=signature, fields=fields, continues=message.error.at)

    def _lone_line(self, speaker: Speaker, content: str, at: Location) -> Error | None:
        # A C++ exception is printed after "what():", or by the watchdog that caught it.
        is_native = "what():" in content or "with exception" in content or "NCCL WARN" in content
        signature, fields = self._catalog.match(content, raised=is_native)
        if not signature:
            return None
        always_counts = is_native or signature.counts in (AT_ANY_LEVEL, AS_A_HINT)
        handled = not always_counts and bool(_RECOVERY.search(content))
        return _said_by(speaker, at, message=content, signature=signature, fields=fields, handled=handled)


def _said_by(speaker: Speaker, at: Location, **what: Any) -> Error:
    mpi_rank = speaker.task if speaker.under_mpi else None
    return Error(at, speaker.rank, speaker.local_rank, pid=speaker.pid, mpi_rank=mpi_rank, **what)
