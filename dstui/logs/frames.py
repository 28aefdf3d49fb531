"""This module recognises the single lines of a traceback: frames, quoted source, and the exception."""

from dstui.common.clues import Frame
from dstui.common.patterns import lazy_pattern

HEADER = "Traceback (most recent call last)"
BOX = ("│", "╭", "╰", "❱")
# A line that starts so is no further line of an exception's message.
OWN_LINE = lazy_pattern(
    r"\[?\d{4}-\d\d-\d\d|\[?[IWEF]\d{3,4} |\[[IWEF] |pdsh@|\d{1,3}%\||={5}|-{5}|[\w.-]{1,255}:\d+:\d+ \[|srun"
    r"|slurmstepd|wandb"
)

_FRAMES = (
    lazy_pattern(r'File "([^"]{1,500})", line (\d{1,9})(?:, in (<[\w ]+>|\w+))?'),
    lazy_pattern(r"^│ (\S{1,500}):(\d{1,9}) in(?: (<[\w ]+>|\w+))? *│?$"),  # rich
    lazy_pattern(r"^File (\S{1,500}):(\d{1,9})(?:, in (?:\w+\.)*(\w+))?"),  # IPython
)
_NAME = r"(?:[A-Za-z_]\w{0,80}\.(?:<locals>\.)?){0,12}[A-Za-z_]\w{0,80}"
_EXCEPTION = lazy_pattern(rf"(?:\| )?({_NAME})(?:\([\w()]+\))?(?:: ?(.*)|$)")
_ERROR_NAME = lazy_pattern(r"(?:\wError|Exception|\.(?:[Ee]rror|timeout|gaierror)|Interrupt|SystemExit)$")
_CLASS_NAME = lazy_pattern(r"(?:\.[A-Z]\w*[a-z]\w*|^(?:[A-Z][a-z0-9]+){2,})(?<!Warning)$")
_GLUED = lazy_pattern(r"(?:(?<=it/s\])|(?<=s/it\])|(?<=[)^]))[ ]*(?=(?:[a-z_]\w{0,40}\.){0,8}[A-Z]\w{1,60}Error: )")
_TITLE_TAG = lazy_pattern(r"\[(?i:bug|question|help|issue)\]:? *`?|`(?=[\w.]{1,120}: )")  # of a pasted report
_AFTER_LOG_PREFIX = lazy_pattern(r"(?:\]:?| -| \|) (?=[\w.]{1,120}(?:Error|Exception)(?::|$))")
_CODE = lazy_pattern(
    r"^(?:(?:raise|except|assert|if|elif|return|with|for|import|from|print|-+>|\d+ )\b|[\w.\[\], ]+[=(]|[\"'#]|f\")"
)


def frames_in(content: str) -> list[Frame]:
    if "File " not in content and "│" not in content:
        return []
    for pattern in _FRAMES:
        if found := pattern.findall(content):
            return [Frame(path, int(line), function) for path, line, function in found]
    return []


def exception_in(content: str, expected: bool) -> tuple[str, str] | None:
    """It returns the exception's class and message. Where one is `expected`, any class name will do."""
    tag = _TITLE_TAG.match(content)
    starts = [tag.end() if tag else 0]
    if "Error: " in content and (glued := _GLUED.search(content)):
        starts.append(glued.end())
    if expected and (logged := _AFTER_LOG_PREFIX.search(content, 0, 300)):
        starts.append(logged.end())
    for start in starts:
        found = _EXCEPTION.match(content, start)
        if found and _names_an_exception(found[1], expected):
            name, message = found.groups(default="")
            return _undoubled(name), message.lstrip(": ")
    return None


def _names_an_exception(name: str, expected: bool) -> bool:
    if _ERROR_NAME.search(name):
        return True
    return expected and bool(_CLASS_NAME.search(name))


def is_code(content: str) -> bool:
    return bool(_CODE.match(content)) and not content.startswith("what()")


def _undoubled(name: str) -> str:
    """Two ranks that print at once give "RuntimeErrorRuntimeError"."""
    return name[: (name + name).find(name, 1)]
