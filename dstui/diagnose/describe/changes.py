"""This note says what has changed since the last run of the same script that went well. It claims no cause.

Whoever removes the secrets from a report has not read that other run. So the note only holds names and values of
forms that no secret has.
"""

import re

from dstui.common import words
from dstui.job.command import shell_line
from dstui.job.differences import NOT_SET, Changes, Difference, source_name
from dstui.job.setting_values import Value, is_number

_MOST_NAMED = 4
_LONGEST_NUMBER = 10
_PLAIN_NAME = r"(?:(?:[a-z]{1,20}|[A-Z]{1,20})\d{0,3}(?:[._-]|$)){1,10}"
_MAY_BE_SECRET = r"(?i)token(?!s|iz)|key|pass|secret|auth|cred|cookie|webhook|(?:^|[._])(?:pwd?|pin|pat|jwt|otp|code)$"
# The values of these are a library's own words.
_CHOICES = r"(?:^|[._])(?:optim|optimizer|type|dtype|device|precision|strategy|implementation|backend|launcher)$"


def changes_note(changes: Changes) -> str:
    since = f"Since the last run of this script that went well ({changes.earlier}),"
    unknown = f" Not compared: {words.listing(list(map(source_name, changes.unknown)))}." if changes.unknown else ""
    if not changes.differences:
        return f"{since} nothing that dstui records has changed. It records neither code nor data.{unknown}"
    named = [_change(one) for one in changes.differences if re.fullmatch(_PLAIN_NAME, one.name)][:_MOST_NAMED]
    if rest := len(changes.differences) - len(named):
        named.append(f"{rest} more" if named else words.plural(rest, "setting"))
    command = shell_line(("dstui", "compare", changes.earlier, changes.own))
    return f"{since} this has changed: {words.listing(named)}.{unknown} See `{command}`."


def _change(difference: Difference) -> str:
    before, now = difference.values
    if not before or not now or not all(_is_harmless(difference, value) for value in (before, now)):
        return difference.name
    absent = "not installed" if difference.source == "versions" else "not set"
    return f"{difference.name} ({before.text or absent} -> {now.text or absent})"


def _is_harmless(difference: Difference, value: Value) -> bool:
    if value == NOT_SET or difference.source in ("versions", "gpus"):
        return True
    if re.search(_MAY_BE_SECRET, difference.name):
        return False
    if is_number(value.text):
        return len(value.text) <= _LONGEST_NUMBER
    is_choice = re.search(_CHOICES, difference.name) and re.fullmatch(r"\w{1,24}", value.text)
    return bool(is_choice) or value.text.lower() in ("true", "false", "auto", "none")
