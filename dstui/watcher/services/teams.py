"""Teams takes the same Adaptive Card through Workflows and through the older connector."""

import re
from urllib.parse import SplitResult

from dstui.report.message import Message
from dstui.watcher.services.service import Post, Refusal, Service, json_post

_MOST_BYTES = 4000  # as JSON they stay within the 28 kB of a message


def _post(message: Message, url: SplitResult) -> Post:
    title = {"type": "TextBlock", "text": message.title, "weight": "Bolder", "wrap": True}
    # A TextBlock would read the job's text as Markdown, and a TextRun does not.
    lines = [
        {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]}
        for line in message.details(_MOST_BYTES).splitlines()
        if line
    ]
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [title, *lines],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    # The same kind of URL also starts flows of the user's own, which read the fields of the JSON.
    fields = message.record if "/workflows/" in url.path else {}
    return json_post(fields | {"type": "message", "summary": message.title, "attachments": [attachment]})


def refusal(answer: str) -> Refusal | None:
    """The connector answers 200, and tells in the body what Teams has answered to it."""
    if found := re.search(r"Teams endpoint returned HTTP error (\d{3})", answer):
        return Refusal(answer, may_pass=found[1] == "429" or found[1].startswith("5"))
    if re.match(r"Webhook message delivery failed|Summary or Text is required|Invalid webhook|Bad payload", answer):
        return Refusal(answer)
    return None


TEAMS = Service(
    "teams",
    "an Adaptive Card for Teams",
    "Copy the whole URL anew from Workflows, in quotes, and check that the flow is on and that anyone may trigger it.",
    _post,
    refusal,
    r"^[^/]+\.webhook\.office\.com/|^outlook\.office(365)?\.com/webhook/|/webhookb2/|/workflows/[^/]+/triggers/manual/",
)
