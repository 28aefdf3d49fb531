"""This module finds where secrets stand in a text, by their names and by their shapes.

The time is linear: each pattern is bounded, or starts only where a run of its characters starts, or consumes what
it has read.
"""

import base64
import re
from collections.abc import Iterator

from dstui.report.secret import REMOVED, Secret, is_placeholder
from dstui.report.secret_names import names_a_secret, opens_something
from dstui.report.shell_secrets import secrets_in_commands

_NAMED = re.compile(
    r"(?<![\w.-])(?P<name>[\w.-]+)(?P<closed>\\{0,3}['\"]\]?)?"
    r"(?:(?P<sign>[ \t]{0,40}(?:=>|=(?!=)|:(?!:|//))| \.{3,100} )[ \t]{0,100}"
    r"|(?P<comma>,\s{0,100})(?=\\{0,3}['\"])"
    r"|[ \t]{1,40}(?:\\\n[ \t]{0,40})?)"
)
_WORD_BEFORE = re.compile(r"([A-Za-z]{1,40}) $")
_OPENING = re.compile(r"(?!'\\'')[bu$]?(\\{0,3}['\"])")  # a shell's '\'' is a quote inside a word
_QUOTED = {"'": re.compile(r"(?:'\"'\"'|'\\''|\\.|[^'\n])*"), '"': re.compile(r'(?:\\.|[^"\n])*')}
_ESCAPED_QUOTED = re.compile(r"(?:(?!\\{1,3}['\"]).)*")
_BARE = re.compile(r"(?:[^\s'\"]|['\"](?=\w))*")
_IN_A_QUERY = re.compile(r"[^\s'\"&#]*")
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_SCHEME = re.compile(r"(?:bearer|basic|token|digest) +", re.IGNORECASE)
_GROUP = re.compile(r"[\[{][^\]}]{0,4000}")
_GROUP_ITEM = re.compile(r"""(['"])([^'"\n]*)\1(\s{0,9}:)?""")
_YAML_BLOCK = re.compile(r"(?:[|>][+-]?)?\r?\n( +)(?![ \w.-]{0,80}:\s)\S[^\n]*(?:\n\1[^\n]*)*")
# After a name and a space only such a word is a value: it has letters and digits, and is no path or dotted name.
_RANDOM_WORD = re.compile(
    r"""['"]?(?=[^\s\d]{0,60}\d)(?=[^\sA-Za-z]{0,60}[A-Za-z])(\w[\w+/=@#$%^&*!~-]{7,300})(?=[.,;'")]{0,3}(?:\s|$))"""
)
_EVERYDAY_NAMES = ("key", "token", "pass", "auth")
_SHAPES = tuple(
    map(
        re.compile,
        (
            r"(?<![A-Za-z0-9])((?:hf_|api_org_|gh[pousr]_|npm_)[A-Za-z0-9]{20,}"
            r"|(?:github_pat_|glpat-|sk-|[sr]k_live_|wandb_v1_|pypi-Ag|AIza|ya29\.)[\w-]{20,}"
            r"|(?:AKIA|ASIA)[A-Z0-9]{16}|(?:xox[a-z]|xapp)-[\w-]{10,})",
            r"(?<![\w-])(eyJ[\w-]{8,}\.[\w-]{8,}(?:\.[\w-]*)?)",
            r"\b(?i:bearer) +(?=[\w.~+/-]{0,200}\d|[\w.~+/-]{16})([\w.~+/=-]{6,})",
            r"\bBasic +(?=[\w+/]{1,200}[A-Z\d=])([A-Za-z0-9+/]{8,}={0,2})(?![\w-])",
            r"[?&;](?i:sig|signature|x-(?:amz|goog)-signature|policy|code|awsaccesskeyid|key-pair-id)=([^\s'\"&#]+)",
            r"://(?:(?:[\w-]{1,60}\.)?(?:web)?hooks?\.[\w.:-]{1,80}/|[\w.:/-]{1,120}?/(?:web)?hooks?/"
            r"|api\.telegram\.org/bot|ntfy\.sh/|hc-ping\.com/)([^\s'\"<>)]+)",
            r"\blogin \S{1,100}\s{1,9}password (\S+)",  # .netrc
            r"(?<!\S)(?:-u|--user)[ =]['\"]?[\w.@-]{1,100}:(?!\d+\s)([^\s'\"]+)",
        ),
    )
)
# A password may hold an unescaped "@" or "/". Digits before a "/" are a port.
_USERINFO = re.compile(r"://([^\s/\"?#]{1,2000}|[\w.%-]{0,100}:(?!\d+/)[^\s@\"]{1,200})@")
_HEX_KEY = re.compile(r"(?<![\w/@+.-])(?:local-)?[0-9a-f]{40}(?![\w/])")  # wandb's, which looks like a commit
_OF_A_COMMIT = re.compile(r"hash|commit|revision|sha|git|head", re.IGNORECASE)
_PEM = re.compile(r"-----BEGIN [A-Z0-9 ]{1,40}-----")
_PEM_LINE = re.compile(r"(?<![A-Za-z0-9+/=])(?:[A-Za-z0-9+/=]{40,}|([A-Za-z0-9+/=]{4,})(?=\\n|\r|\n| ?$))")
_BASE64_JSON = re.compile(r"(?<![\w+/-])e[wy][\w+/-]{14,}={0,2}")


def secrets_in(text: str) -> Iterator[Secret]:
    yield from _named(text)
    yield from secrets_in_commands(text)
    for shape in _SHAPES:
        yield from (_secret(text, *found.span(1)) for found in shape.finditer(text))
    for found in _USERINFO.finditer(text):
        user, _, password = found[1].partition(":")
        yield Secret(*found.span(1), (password, user) if len(user) >= 20 else (password,))
    for found in _HEX_KEY.finditer(text):
        if not _OF_A_COMMIT.search(text, max(0, found.start() - 24), found.start()):
            yield _secret(text, *found.span())
    yield from _in_pem_blocks(text)
    yield from _in_base64(text)


def _secret(text: str, start: int, end: int) -> Secret:
    return Secret(start, end, (text[start:end],))


def _named(text: str) -> Iterator[Secret]:
    position = 0
    while named := _NAMED.search(text, position):
        position = named.end()
        name = named["name"]
        takes_a_value = named["sign"] or name.startswith("-") or (named["comma"] and name.isupper())
        if takes_a_value:
            secrets, position = _assigned(text, named)
            yield from secrets
        elif (word := _RANDOM_WORD.match(text, position)) and _announces_a_secret(text, named):
            yield _secret(text, *word.span(1))


def _assigned(text: str, named: re.Match[str]) -> tuple[list[Secret], int]:
    """It returns the secrets that this name is given, if any, and where the search goes on."""
    name = named["name"]
    lead = text[max(0, named.start() - 40) : named.start()]
    before = _last_word(lead) if name.isalpha() else ""
    if not names_a_secret(name[-100:], before):
        return [], named.end()
    secrets, end = _value(text, named, lead)
    return [one for one in secrets if not is_placeholder(text[one.start : one.end])], end


def _last_word(lead: str) -> str:
    found = _WORD_BEFORE.search(lead)
    return found[1] if found else ""


def _announces_a_secret(text: str, named: re.Match[str]) -> bool:
    """The words "password" and "API key" do, but a key or a token alone may be a dictionary's or a text's."""
    name = named["name"][-100:]
    if named["comma"] or named["closed"] or text.endswith(("/", "-e ", "--env "), 0, named.start()):
        return False
    if name.lower() not in _EVERYDAY_NAMES:
        return "." not in name and names_a_secret(name)
    return opens_something(_last_word(text[max(0, named.start() - 40) : named.start()]))


def _value(text: str, named: re.Match[str], lead: str) -> tuple[list[Secret], int]:
    """It returns what follows a secret's name, and where that ends. `lead` stands before the name."""
    start = named.end()
    if text.startswith(REMOVED, start):
        return [], start
    if _has_colon(named) and (block := _YAML_BLOCK.match(text, start)):
        lines = tuple(line.strip("\r -'\"") for line in block[0].split("\n")[1:])
        return [Secret(block.end(1), block.end(), lines)], block.end()
    if group := _GROUP.match(text, start):
        secrets = _in_group(text, group)
        return secrets, secrets[-1].end
    return _single_value(text, named, lead)


def _has_colon(named: re.Match[str]) -> bool:
    return (named["sign"] or "").endswith(":")


def _in_group(text: str, group: re.Match[str]) -> list[Secret]:
    """Of a list or a dictionary it takes the quoted values, not the keys, or else the first word."""
    start, end = group.span()
    quoted = [_secret(text, *item.span(2)) for item in _GROUP_ITEM.finditer(text, start, end) if not item[3]]
    return quoted or [_secret(text, start + 1, _end(_BARE, text, start, end))]


def _single_value(text: str, named: re.Match[str], lead: str) -> tuple[list[Secret], int]:
    start = named.end()
    if opening := _OPENING.match(text, start):
        start = opening.end()
        pattern = _QUOTED.get(opening[1], _ESCAPED_QUOTED)
    else:
        pattern = _unquoted_pattern(named, lead)
    if not named["sign"] and text.startswith("--", start):  # the name was a switch
        return [], named.end()
    if scheme := _SCHEME.match(text, start):
        start = scheme.end()
    end = _end(pattern, text, start, len(text))
    value = text[start:end]
    if not opening:
        value = value.rstrip(",;)]} \\")
    values: tuple[str, ...] = (value,)
    if pattern is _REST_OF_LINE:  # a comment may follow the first word
        values = (value, *value.split()[:1])
    elif pattern is _BARE and _has_colon(named) and _is_prose(value, text, end):
        values = ()
    return [Secret(start, start + len(value), values)], end


def _unquoted_pattern(named: re.Match[str], lead: str) -> re.Pattern[str]:
    """Where a value has no quote of its own, what stands before its name shows how far it goes."""
    if lead.endswith(("?", "&")):
        return _IN_A_QUERY
    if named["closed"]:
        return _BARE
    if lead.endswith(("'", '"')) and named["sign"]:  # '--password=two words'
        return _QUOTED[lead[-1]]
    starts_its_line = not lead.rpartition("\n")[2].strip()
    if _has_colon(named) and starts_its_line:  # YAML
        return _REST_OF_LINE
    return _BARE


def _is_prose(value: str, text: str, end: int) -> bool:
    """In "bad token: expected a string" the word is no secret, and would go from every other line too."""
    return value.isalpha() and len(value) < 16 and text.startswith(" ", end)


def _end(pattern: re.Pattern[str], text: str, start: int, limit: int) -> int:
    found = pattern.match(text, start, limit)
    return found.end() if found else start


def _in_pem_blocks(text: str) -> Iterator[Secret]:
    """Each line is a secret, since each may follow a rank's prefix, and be quoted without the others."""
    position = 0
    while begin := _PEM.search(text, position):
        limit = begin.end() + 16_000
        end = text.find("-----END", begin.end(), limit)
        is_closed = end >= 0
        position = end if is_closed else limit
        for line in _PEM_LINE.finditer(text, begin.end(), position):
            is_short = bool(line[1])
            if is_closed or not is_short:
                yield _secret(text, *line.span())


def _in_base64(text: str) -> Iterator[Secret]:
    """DeepSpeed takes its config in this form. It may have been cut anywhere."""
    for found in _BASE64_JSON.finditer(text):
        digits = found[0].rstrip("=")
        if len(digits) % 4 == 1:  # a lone digit holds no whole byte
            digits = digits[:-1]
        if not digits.isascii():
            continue
        decoded = base64.urlsafe_b64decode(digits + "==").decode(errors="replace")
        if inner := list(secrets_in(decoded)):
            yield Secret(*found.span(), (found[0], *(value for secret in inner for value in secret.values)))
