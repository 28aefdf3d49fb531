"""These are the parts that describe a service."""

import json
from collections.abc import Callable
from dataclasses import field
from typing import Any
from urllib.parse import SplitResult

from dstui.common.frozen import frozen
from dstui.report.message import Message

INVISIBLE = "\u200b"  # it breaks markup where a service has no escape


@frozen
class Post:
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)


@frozen
class Refusal:
    words: str  # the service's own
    may_pass: bool = False
    advice: str = ""


@frozen
class Service:
    name: str  # as in NAME+https://
    form: str
    advice: str  # for a refusal that has none of its own
    post: Callable[[Message, SplitResult], Post]
    refusal: Callable[[str], Refusal | None] = lambda _: None  # in the body of an answer, whatever its status
    address: str | None = None  # a pattern that is searched in HOST/PATH


def json_post(value: object, headers: dict[str, str] | None = None) -> Post:
    return Post(json.dumps(value).encode(), headers or {})


def fields_of(answer: str) -> dict[str, Any]:
    """An answer that is no JSON object has no fields."""
    try:
        value = json.loads(answer)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
