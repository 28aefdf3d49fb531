"""This module makes one try at posting a message to a URL, and judges the answer."""

import base64
import re
import threading
import urllib.request
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from urllib.parse import SplitResult, quote, unquote

from dstui.common.text import decode, plain
from dstui.common.words import shortened
from dstui.report.message import Message
from dstui.report.secret import REMOVED
from dstui.watcher import thresholds
from dstui.watcher.notify import Problem
from dstui.watcher.services.service import Refusal, Service, fields_of

_MOST_BYTES = 16384  # of an answer
_MOST_WORDS = 200  # the characters of it that are shown
_KEPT_IN_A_URL = "%/:@!$&'()*+,;=?[]{}|^`<>\"\\"
_CHECK_THE_WAY = "Check the URL's host, and that this machine can reach it. A proxy is taken from https_proxy."


@dataclass
class _Answer:
    status: int | None = None
    retry_after: str | None = None
    body: bytes = b""
    error: Exception | None = None


class _AnyStatus(urllib.request.HTTPErrorProcessor):
    """It also keeps urllib from following a redirect, which would become a GET without the body."""

    def http_response(self, request: urllib.request.Request, response: HTTPResponse) -> HTTPResponse:
        return response

    https_response = http_response


def post(service: Service, url: SplitResult, message: Message) -> Problem | None:
    answer = _exchange(_request(service, url, message))
    if answer.status is not None:
        return _judge(service, url, answer.status, answer)
    if answer.error is None or isinstance(answer.error, TimeoutError):  # the message may have arrived
        return Problem(f"the server did not answer within {thresholds.NOTIFY_TIMEOUT:.0f} s", _CHECK_THE_WAY)
    cause = getattr(answer.error, "reason", answer.error)
    why = _presentable(getattr(cause, "strerror", None) or type(cause).__name__, url)
    return Problem(f"the server could not be reached ({why})", _CHECK_THE_WAY, may_pass=True)


def _request(service: Service, url: SplitResult, message: Message) -> urllib.request.Request:
    made = service.post(message, url)
    headers = {"Content-Type": "application/json", "User-Agent": "dstui"}
    if url.username or url.password:
        credentials = unquote(f"{url.username}:{url.password or ''}")
        headers["Authorization"] = f"Basic {base64.b64encode(credentials.encode()).decode()}"
    path, query = quote(url.path, _KEPT_IN_A_URL), quote(url.query, _KEPT_IN_A_URL)
    address = SplitResult(url.scheme, url.netloc.rpartition("@")[2], path, query, "")
    return urllib.request.Request(address.geturl(), made.body, headers | made.headers)


def _exchange(request: urllib.request.Request) -> _Answer:
    """A thread does the waiting, since a socket's timeout begins anew with each byte of an endless answer."""
    answer = _Answer()
    has_begun = threading.Event()

    def talk() -> None:
        try:
            with urllib.request.build_opener(_AnyStatus).open(request, timeout=thresholds.NOTIFY_TIMEOUT) as response:
                answer.retry_after, answer.status = response.headers["Retry-After"], response.status
                has_begun.set()
                while len(answer.body) < _MOST_BYTES and (more := response.read1(_MOST_BYTES)):
                    answer.body += more
        except (OSError, ValueError, HTTPException) as error:
            answer.error = error
        has_begun.set()

    thread = threading.Thread(target=talk, daemon=True)
    thread.start()
    has_begun.wait(thresholds.NOTIFY_TIMEOUT)
    thread.join(thresholds.NOTIFY_BODY_TIMEOUT)
    return answer


def _judge(service: Service, url: SplitResult, status: int, answer: _Answer) -> Problem | None:
    text = decode(answer.body).strip()
    refusal = service.refusal(text)
    is_success = 200 <= status < 300
    if is_success and not refusal:
        return None
    refusal = refusal or Refusal(_error_in(text))
    told = "the server refused it" if is_success else f"the server answered {status}"
    if words := _presentable(refusal.words, url):
        told += f" ({words})"
    if refusal.may_pass or status >= 500 or status == 429:
        return Problem(told, "Try again in a while.", may_pass=True, wait=_wait(text, answer.retry_after))
    if 300 <= status < 400:
        return Problem(told, "Give the URL that it redirects to, such as the one with https.")
    return Problem(told, refusal.advice or service.advice)


def _error_in(text: str) -> str:
    if text.startswith("<"):  # a whole page says no more than its status
        return ""
    fields = fields_of(text)
    error = fields.get("error") or fields.get("message") or text
    return str(error.get("message", error) if isinstance(error, dict) else error)


def _wait(text: str, header: str | None) -> float:
    for seconds in (fields_of(text).get("retry_after"), header):
        with suppress(ValueError):
            return max(0.0, float(str(seconds)))
    return 0


def _presentable(words: str, url: SplitResult) -> str:
    """A server may repeat the URL, or the part of it that is the key."""
    segments = [segment for segment in url.path.split("/") if segment]
    values = [pair.partition("=")[2] for pair in url.query.split("&")]
    keys = [part for part in (*segments, *values) if len(part) >= 8]
    keys += [*segments[-1:], url.path.strip("/"), url.username or "", url.password or ""]
    words = re.sub(r"(?i)https?:\\?/\\?/\S+", REMOVED, " ".join(plain(words).split()))
    forms = {*keys, *map(unquote, keys)} - {""}
    for key in sorted(forms, key=len, reverse=True):
        pattern = re.escape(key) if len(key) > 8 else rf"(?<!\w){re.escape(key)}(?!\w)"
        words = re.sub(pattern, REMOVED, words)
    return shortened(words, _MOST_WORDS)
