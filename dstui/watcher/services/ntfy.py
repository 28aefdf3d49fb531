"""ntfy shows the body of a request as it is."""

from urllib.parse import SplitResult, parse_qs

from dstui.report.message import Message
from dstui.watcher.services.service import Post, Service

_MOST_BYTES = 4095  # a body that reaches 4,096 becomes an attachment
_TAGS = {"failure": "rotating_light", "hang": "hourglass", "alert": "warning", "finish": "checkered_flag"}
_PARAMETERS = {"Title": ("title", "t"), "Priority": ("priority", "prio", "p"), "Tags": ("tags", "tag", "ta")}


def _post(message: Message, url: SplitResult) -> Post:
    priority = "high" if message.event in ("failure", "hang") else "default"
    headers = {"Title": message.title, "Priority": priority, "Tags": _TAGS.get(message.event, "bell")}
    in_the_url = parse_qs(url.query).keys()  # a header would override the user's choice
    headers = {name: value for name, value in headers.items() if in_the_url.isdisjoint(_PARAMETERS[name])}
    if url.username and url.username.startswith("tk_") and not url.password:
        headers["Authorization"] = f"Bearer {url.username}"
    return Post(message.details(_MOST_BYTES).encode(), headers | {"Content-Type": "text/plain; charset=utf-8"})


NTFY = Service(
    "ntfy",
    "an ntfy message",
    "The URL ends in the topic. A protected one needs https://USER:PASSWORD@HOST/TOPIC or https://:TOKEN@HOST/TOPIC.",
    _post,
    address=r"^ntfy\.sh/",
)
