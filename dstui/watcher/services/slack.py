"""Slack ignores fields that it does not know, so it gets those of the JSON too."""

import html
from urllib.parse import SplitResult

from dstui.report.message import Message
from dstui.watcher.services.service import Post, Refusal, Service, fields_of, json_post

_HOST = r"^hooks\.slack(-gov)?\.com/"
_MOST_IN_A_SECTION = 3000


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)


def _webhook_post(message: Message, _: SplitResult) -> Post:
    text = {"type": "plain_text", "text": message.whole(_MOST_IN_A_SECTION, _escaped), "emoji": False}
    as_text = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    return json_post(message.record | as_text | {"blocks": [{"type": "section", "text": text}]})


def _workflow_post(message: Message, _: SplitResult) -> Post:
    """A workflow's variables are text, and none is nested."""
    flat = {name: value for name, value in message.record.items() if not isinstance(value, dict | list)}
    variables = {name: "" if value is None else _escaped(str(value)) for name, value in flat.items()}
    return json_post(variables | {"text": flat["text"], "message": message.whole(_MOST_IN_A_SECTION, _escaped)})


def refusal(answer: str) -> Refusal | None:
    fields = fields_of(answer)
    if fields.get("ok") is not False:
        return None
    error = str(fields.get("error") or answer)
    return Refusal(error, may_pass=error in ("ratelimited", "rate_limited", "internal_error", "service_unavailable"))


SLACK_WORKFLOW = Service(
    "slack-workflow",
    "the variables of a Slack workflow",
    "Check that the workflow is published, and that its variables are among those sent, such as `message`.",
    _workflow_post,
    refusal,
    _HOST + "(triggers|workflows)/",
)
SLACK = Service(
    "slack",
    "a Slack message",
    "Check that the channel still exists, and copy the URL anew from the Slack app's Incoming Webhooks.",
    _webhook_post,
    refusal,
    _HOST,
)
