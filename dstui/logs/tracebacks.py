"""Rebuild Python tracebacks per speaker, and turn them and signature matches into errors."""

import re
from dataclasses import dataclass, field, replace

from dstui.common.clues import AS_A_HINT, AT_ANY_LEVEL, Error, Frame, Location
from dstui.common.frozen import frozen
from dstui.logs.catalog import Catalog
from dstui.logs.frames import BOX, HEADER, exception_in, frames_in, is_code
from dstui.logs.prefixes import Speaker

_LINKS = ("During handling of the above exception", "The above exception was the direct cause", "Original Traceback")
_IGNORED = ("Exception ignored", "--- Logging error ---", "Exception in thread", "Error in atexit")
LITERALS = ("Traceback (most", 'File "', "Error:", "Exception:", "│ /", *_LINKS, *_IGNORED)

_RECOVERY = re.compile(
    r"\b(?:WARNING|INFO|DEBUG)\b|Warning:|^\[?W\d{3,4} |^\[W |(?i:\b(?:retry(?:ing)?|skipping|fall(?:ing)? back)\b)"
)
_OWN_LINE = re.compile(
    r"\[?\d{4}-\d\d-\d\d|\[?[IWEF]\d{3,4} |\[[IWEF] |pdsh@|\d{1,3}%\||={5}|-{5}|[\w.-]{1,255}:\d+:\d+ \[|srun"
    r"|slurmstepd|wandb"
)
_BOILERPLATE = (
    "CUDA kernel errors might",
    "For debugging consider",
    "Compile with `TORCH_USE",
    "frame #",
    "Search for `",
)
_PATIENCE = 60  # lines of other output after which an open traceback counts as cut off
_MESSAGE_LINES = 6


@dataclass
class _Open:
    began: Location
    last: Location
    chain: tuple[Error, ...]
    handled: bool
    frames: list[Frame] = field(default_factory=list)
    copies: int = 1  # ranks without a prefix print into one another
    after_frame: bool = False


@frozen
class _Message:
    """An exception whose message may go on in the next lines."""

    error: Error
    last_text: str
    lines_left: int = _MESSAGE_LINES


class Tracebacks:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._open: dict[Speaker, _Open] = {}
        self._messages: dict[Speaker, _Message] = {}
        self._previous: dict[Speaker, Error] = {}
        self._linked: dict[Speaker, int] = {}  # the line that announced a chained traceback
        self._ignored: dict[Speaker, int] = {}

    @property
    def reading(self) -> bool:
        """Whether every line matters at present."""
        return bool(self._open or self._messages)

    def fork(self) -> "Tracebacks":
        twin = Tracebacks(self._catalog)
        twin._open = {key: replace(value, frames=list(value.frames)) for key, value in self._open.items()}
        twin._messages, twin._previous = dict(self._messages), dict(self._previous)
        twin._linked, twin._ignored = dict(self._linked), dict(self._ignored)
        return twin

    def read(self, speaker: Speaker, content: str, at: Location) -> Error | None:
        if any(link in content for link in _LINKS):
            self._linked[speaker] = at.line
        elif any(words in content for words in _IGNORED):
            self._ignored[speaker] = at.line
        frames = frames_in(content)
        if frames or HEADER in content or at.line in (self._linked.get(speaker), self._ignored.get(speaker)):
            self._messages.pop(speaker, None)
        error = None if content.startswith(BOX) else self._error(speaker, content, at, bool(frames))
        if HEADER in content:
            # A logger that reports a traceback as a warning has caught it.
            logged = _RECOVERY.search(content.partition(HEADER)[0]) and speaker not in self._open
            self._begin(speaker, at, content.count(HEADER)).handled |= bool(logged)
        current = self._open.get(speaker) or (self._begin(speaker, at, 1) if frames else None)
        if current and frames:
            current.frames = [*current.frames[:20], *current.frames[20:][-200:], *frames]
            current.last, current.after_frame = at, True
        elif current:
            if current.frames and (current.after_frame or "❱" in content) and not error:
                current.frames[-1] = replace(current.frames[-1], source=content[:200])
            current.last = at if content.startswith(BOX) else current.last
            current.after_frame = False
        return error

    def abandon(self, before_line: int | None = None) -> list[Error]:
        """Close the tracebacks that never got their exception line: all, or those long silent."""
        for speaker, message in list(self._messages.items()):
            if before_line is None or message.error.at.line + 3 * _MESSAGE_LINES < before_line:
                del self._messages[speaker]
        cut = []
        for speaker, current in list(self._open.items()):
            if before_line is None or current.last.line + _PATIENCE < before_line:
                del self._open[speaker]
                if HEADER in current.began.text and (current.frames or before_line is None):
                    cut.append(self._close(speaker, current, Error(current.last, speaker.rank, speaker.local_rank)))
        return cut

    def _begin(self, speaker: Speaker, at: Location, copies: int) -> _Open:
        if current := self._open.get(speaker):
            current.copies += copies
            return current
        previous = self._previous.get(speaker)
        chain: tuple[Error, ...] = ()
        if previous and at.line - self._linked.pop(speaker, -_PATIENCE) < _PATIENCE:
            chain = (*previous.chain[:8], replace(previous, chain=()))
        handled = at.line - self._ignored.pop(speaker, -_PATIENCE) < 10 or any(link.handled for link in chain)
        self._open[speaker] = _Open(at, at, chain, handled, copies=copies)
        return self._open[speaker]

    def _error(self, speaker: Speaker, content: str, at: Location, has_frames: bool) -> Error | None:
        current = self._open.get(speaker)
        error = Error(at, speaker.rank, speaker.local_rank, message=content)
        raised = exception_in(content, expected=bool(current and current.frames and not current.after_frame))
        if not raised:
            quoted = has_frames or (
                current and is_code(content) and (current.after_frame or content.startswith("raise"))
            )
            return None if quoted or content.startswith(_BOILERPLATE) else self._matched_line(speaker, error)
        name, message = raised
        signature, fields = self._catalog.match(f"{name}: {message}" if message else name)
        error = replace(error, exception=name, message=message, signature=signature, fields=fields)
        if current:
            error = self._close(speaker, current, error)
            current.copies -= 1
            if current.copies <= 0 or speaker.rank is not None:
                del self._open[speaker]
        self._previous[speaker] = error
        self._messages[speaker] = _Message(error, f"{name}: {message}")
        return error

    def _matched_line(self, speaker: Speaker, line: Error) -> Error | None:
        content = line.message
        message = self._messages.pop(speaker, None)
        if message and not _OWN_LINE.match(content) and speaker not in self._open:
            if message.lines_left:
                self._messages[speaker] = _Message(message.error, content, message.lines_left - 1)
            signature, fields = self._catalog.match(content)
            if not signature and not message.error.signature:  # it may have been wrapped in mid-phrase
                signature, fields = self._catalog.match(f"{message.last_text} {content}")
            return replace(line, signature=signature, fields=fields, continues=message.error.at) if signature else None
        # A C++ exception is printed after "what():", or by the watchdog that caught it.
        thrown = "what():" in content or "with exception" in content
        signature, fields = self._catalog.match(content, raised=thrown or "NCCL WARN" in content)
        if not signature:
            return None
        counts = thrown or signature.counts in (AT_ANY_LEVEL, AS_A_HINT) or "NCCL WARN" in content
        return replace(line, signature=signature, fields=fields, handled=not counts and bool(_RECOVERY.search(content)))

    def _close(self, speaker: Speaker, current: _Open, error: Error) -> Error:
        return replace(
            error,
            frames=tuple(current.frames),
            began=current.began,
            chain=current.chain,
            handled=current.handled,
            uncaught=speaker.rank is not None and not current.handled,
        )
