"""Feishu, which is called Lark outside China, refuses a message with a code inside an HTTP 200."""

import base64
import hmac
import re
import time
from urllib.parse import SplitResult, unquote

from dstui.report.message import Message
from dstui.watcher.services.service import INVISIBLE, Post, Refusal, Service, fields_of, json_post

_MOST_BYTES = 4000  # as JSON they stay within the 20 kB of a request
_TOO_FREQUENT = "11232"
_ADVICE = {
    "19021": "Put #secret=SECRET after the URL, with the bot's signing secret, and check this machine's clock.",
    "19022": "Add this machine's public address to the bot's list of allowed IP addresses.",
    "19024": "Add dstui to the bot's keywords.",
}


def _post(message: Message, url: SplitResult) -> Post:
    body = {"msg_type": "text", "content": {"text": message.whole(_MOST_BYTES, _without_markup)}}
    if not url.fragment.startswith("secret="):
        return json_post(body)
    timestamp = str(int(time.time()))
    key = f"{timestamp}\n{unquote(url.fragment.removeprefix('secret='))}"
    sign = base64.b64encode(hmac.digest(key.encode(), b"", "sha256")).decode()
    return json_post(body | {"timestamp": timestamp, "sign": sign})


def _without_markup(text: str) -> str:
    return re.sub(r"(?i)<(?=\s*/?(at|[abius])\b)|\](?=\()", rf"\g<0>{INVISIBLE}", text)


def _refusal(answer: str) -> Refusal | None:
    fields = fields_of(answer)
    code = str(fields.get("code") or fields.get("StatusCode") or 0)
    if code == "0":
        return None
    words = str(fields.get("msg") or fields.get("StatusMessage") or "")
    may_pass = code == _TOO_FREQUENT or "too many request" in words.lower()
    return Refusal(f"code {code}, {words}", may_pass, _ADVICE.get(code, ""))


def unmistakable_refusal(answer: str) -> Refusal | None:
    """Other servers have a `code` too, such as 200 for a success."""
    fields = fields_of(answer)
    is_a_bots = "msg" in fields and re.fullmatch(rf"190\d\d|9499|{_TOO_FREQUENT}", str(fields.get("code")))
    return _refusal(answer) if is_a_bots else None


FEISHU = Service(
    "feishu",
    "a Feishu or Lark message",
    "Copy the URL anew from the settings of the group's custom bot.",
    _post,
    _refusal,
    r"^open\.(feishu\.cn|larksuite\.com|larkoffice\.com)/|/open-apis/bot/v2/hook/",
)
