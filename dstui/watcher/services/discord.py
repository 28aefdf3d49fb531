"""Discord reads a message as Markdown, so the job's text stands in a code block."""

import re
from urllib.parse import SplitResult

from dstui import __version__
from dstui.report.message import Message
from dstui.watcher.services.service import INVISIBLE, Post, Service, json_post

_MOST_CHARACTERS = 2000
_NO_LINK_PREVIEWS = 1 << 2
_HEADERS = {"User-Agent": f"DiscordBot (dstui, {__version__})"}  # Discord may block any other form


def _post(message: Message, url: SplitResult) -> Post:
    nobody: dict[str, object] = {"allowed_mentions": {"parse": []}}
    frame = f"**{message.title}**\n```\n%s\n```"
    room = _MOST_CHARACTERS - len(frame)
    if url.path.rstrip("/").endswith("/slack"):
        return json_post(nobody | {"text": frame % message.details(room, _without_mentions)}, _HEADERS)
    content = frame % message.details(room, _without_fences)
    return json_post(nobody | {"content": content, "flags": _NO_LINK_PREVIEWS}, _HEADERS)


def _without_fences(text: str) -> str:
    return re.sub("`(?=`)", f"`{INVISIBLE}", text)


def _without_mentions(text: str) -> str:
    """The endpoint for Slack's form is not documented to heed `allowed_mentions`."""
    return re.sub(r"@(?=everyone|here)|<(?=[@!#]|http)", rf"\g<0>{INVISIBLE}", _without_fences(text))


DISCORD = Service(
    "discord",
    "a Discord message",
    "Copy the URL anew from the channel's Integrations. A forum channel needs ?thread_id=ID after it.",
    _post,
    address=r"^(\w+\.)?discord(app)?\.com/|/api/(v\d+/)?webhooks/\d+/[\w.-]+(/slack)?/?$",
)
