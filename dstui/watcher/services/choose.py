"""This module finds the service that a URL belongs to."""

import re
from urllib.parse import SplitResult, urlsplit

from dstui.common.errors import InputError
from dstui.watcher.services import discord, feishu, ntfy, slack, teams
from dstui.watcher.services.service import Post, Refusal, Service, fields_of


def _any_refusal(answer: str) -> Refusal | None:
    """It knows only the refusals that no server would mean as a success."""
    fields = fields_of(answer)
    if fields.get("errcode") not in (None, 0, "0", 200, "200") and "errmsg" in fields:
        return Refusal(f"code {fields['errcode']}, {fields['errmsg']}")
    refusal = slack.refusal(answer) or teams.refusal(answer) or feishu.unmistakable_refusal(answer)
    return refusal and Refusal(refusal.words, refusal.may_pass)


_ANY_SERVER = Service(
    "json",
    "JSON",
    "Check the URL. If it leads to a chat service, put slack+, discord+, teams+, feishu+ or ntfy+ before it.",
    lambda message, _: Post(message.as_json()),
    _any_refusal,
)
_SERVICES = (slack.SLACK_WORKFLOW, slack.SLACK, discord.DISCORD, teams.TEAMS, feishu.FEISHU, ntfy.NTFY, _ANY_SERVER)
_BY_NAME = {service.name: service for service in _SERVICES} | {"lark": feishu.FEISHU}


def service_for(target: str) -> tuple[Service, SplitResult] | None:
    """It returns None for a command, and raises an InputError that does not show the URL for one that is unusable."""
    found = re.fullmatch(r"(?is)(?:([\w-]+)\+)?(https?://.*)", target.strip())
    if not found:
        return None
    url = _split(found[2])
    if not found[1]:
        address = f"{(url.hostname or '').rstrip('.')}{url.path or '/'}"
        return next((one for one in _SERVICES if one.address and re.search(one.address, address)), _ANY_SERVER), url
    if found[1].lower() not in _BY_NAME:
        raise InputError(f"the name before the URL is none of {', '.join(sorted(_BY_NAME))}")
    return _BY_NAME[found[1].lower()], url


def _split(text: str) -> SplitResult:
    try:
        url = urlsplit(text)
        if url.hostname and url.port != 0 and text.isprintable() and " " not in text:
            return url
    except ValueError:
        pass
    raise InputError("the URL has no host, a wrong port or a space")
