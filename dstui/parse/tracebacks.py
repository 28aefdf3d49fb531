"""Rebuild Python tracebacks per speaker, and turn them and signature matches into errors."""

import re
from dataclasses import dataclass, field, replace

from dstui.model.clues import Error, Frame, Location
from dstui.parse.catalog import Catalog
from dstui.parse.prefixes import Speaker

LITERALS = (
    "Traceback (most",
    'File "',
    "Error:",
    "Exception:",
    "the above exception",
    "Exception ignored",
    "Exception in thread",
    "Logging error",
)

_HEADER = "Traceback (most recent call last)"
_FRAME = re.compile(r'File "([^"]{1,500})", line (\d{1,9})(?:, in (<[\w ]+>|\w+))?')
_EXCEPTION = re.compile(r"((?:[A-Za-z_]\w{0,80}\.){0,12}[A-Za-z_]\w{0,80})(?:: ?(.*)|$)")
_ERROR_NAME = re.compile(r"(?:\wError|Exception|\.(?:[Ee]rror|timeout|gaierror)|Interrupt|SystemExit)$")
_CLASS_NAME = re.compile(r"(?:\.[A-Z]\w*[a-z]\w*|^(?:[A-Z][a-z0-9]+){2,})(?<!Warning)$")
_LINKS = ("During handling of the above exception", "The above exception was the direct cause", "Original Traceback")
_IGNORED = ("Exception ignored", "--- Logging error ---", "Exception in thread")
_RECOVERY = re.compile(r"\b(?:WARNING|INFO|DEBUG)\b|Warning:|\b(?:[Rr]etrying|[Ss]kipping|[Ff]alling back)\b")
_PATIENCE = 60  # lines of other output after which an open traceback counts as cut off


@dataclass
class _Open:
    began: Location
    last: Location
    chain: tuple[Error, ...]
    handled: bool
    frames: list[Frame] = field(default_factory=list)
    copies: int = 1  # ranks without a prefix print into one another
    after_frame: bool = False


class Tracebacks:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._open: dict[Speaker, _Open] = {}
        self._previous: dict[Speaker, Error] = {}
        self._linked: dict[Speaker, int] = {}  # the line that announced a chained traceback
        self._ignored: dict[Speaker, int] = {}

    @property
    def reading(self) -> bool:
        """Whether every line matters at present."""
        return bool(self._open)

    def fork(self) -> "Tracebacks":
        twin = Tracebacks(self._catalog)
        twin._open = {key: replace(value, frames=list(value.frames)) for key, value in self._open.items()}
        twin._previous, twin._linked, twin._ignored = dict(self._previous), dict(self._linked), dict(self._ignored)
        return twin

    def read(self, speaker: Speaker, content: str, at: Location) -> Error | None:
        if any(link in content for link in _LINKS):
            self._linked[speaker] = at.line
        elif any(words in content for words in _IGNORED):
            self._ignored[speaker] = at.line
        error = self._error(speaker, content, at)
        if _HEADER in content:
            self._begin(speaker, at, content.count(_HEADER))
        if frames := [Frame(path, int(line), name) for path, line, name in _FRAME.findall(content)]:
            current = self._open.get(speaker) or self._begin(speaker, at, 1)
            current.frames = [*current.frames[:20], *current.frames[20:][-200:], *frames]
            current.last, current.after_frame = at, True
        elif speaker in self._open:
            self._open[speaker].after_frame = False
        return error

    def abandon(self, before_line: int | None = None) -> list[Error]:
        """Close the tracebacks that never got their exception line: all, or those long silent."""
        cut = []
        for speaker, current in list(self._open.items()):
            if before_line is None or current.last.line + _PATIENCE < before_line:
                del self._open[speaker]
                if current.frames and current.began.text.count(_HEADER):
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

    def _error(self, speaker: Speaker, content: str, at: Location) -> Error | None:
        current = self._open.get(speaker)
        raised = _EXCEPTION.match(content)
        name = raised[1] if raised else ""
        expected = bool(current and current.frames and not current.after_frame)
        if not (_ERROR_NAME.search(name) or (expected and _CLASS_NAME.search(name))):
            raised = None
        if not raised and current and (current.after_frame or content.startswith(("raise ", 'File "'))):
            return None  # quoted source code
        signature, fields = self._catalog.match(content)
        if not raised and not signature:
            return None
        error = Error(at, speaker.rank, speaker.local_rank, message=content, signature=signature, fields=fields)
        if not raised:
            counts = bool(signature and signature.any_level) or "NCCL WARN" in content
            return replace(error, handled=not counts and bool(_RECOVERY.search(content)))
        error = replace(error, exception=name, message=raised[2] or "")
        if current:
            error = self._close(speaker, current, error)
            current.copies -= 1
            if current.copies <= 0 or speaker.rank is not None:
                del self._open[speaker]
        self._previous[speaker] = error
        return error

    def _close(self, speaker: Speaker, current: _Open, error: Error) -> Error:
        return replace(
            error,
            frames=tuple(current.frames),
            began=current.began,
            chain=current.chain,
            handled=current.handled,
            uncaught=speaker.rank is not None,
        )
