"""This module tells whether a flag's, variable's or key's name says that its value is a secret."""

import re
from functools import lru_cache
from itertools import pairwise

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ALWAYS = re.compile(r"passw(?:or)?d|passphrase|secret(?!ar)|credential|apikey|^creds?$|^authori[sz]ation$|^cookie$")
_AT_THE_END = re.compile(r"(?:token|(?<!mon)(?<!hot)key|^o?auth|^pass|^pwd|^pw|^pat|^jwt|^webhook)$")
# As a name's last word: the value is about a secret, and is none.
_ABOUT = frozenset(
    "file path dir folder type mode method backend name length len size enabled timeout error exception warning "
    "helper provider sock py stdin".split()
)
# As a name's last word: the word before it decides.
_SUFFIXES = ("value", "string", "str", "header", "url", "prod", "dev")
# Before "token" or "key": it opens something, whatever follows.
_OPENS = frozenset(
    "api access auth private hf hub huggingface github gh gitlab wandb openai session refresh bearer account".split()
)
# Before "token", "key" or "pass": it is a part of a text, of a dictionary or of a training step.
_OF_TRAINING = frozenset(
    "pad padding eos bos eod eot unk sep cls mask special start end stop image video audio vision next last first new "
    "per max min num label labels text input output prompt response target chosen rejected question answer content "
    "messages json jsonl data dataset metric sort cache column dict state missing unexpected unknown duplicate "
    "barrier store added rdzv public query forward backward second single multi".split()
)


def opens_something(word: str) -> bool:
    """A "token" or "key" after such a word is a secret."""
    return word.lower() in _OPENS


@lru_cache(maxsize=4096)
def names_a_secret(name: str, before: str = "") -> bool:
    """`before` is the word before it in a sentence, as in "Missing key: bias"."""
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or words[-1] in _ABOUT or name in ("PWD", "OLDPWD"):
        return False
    if any(map(_ALWAYS.search, words)):
        return True
    if words[0] in ("token", "key") and words[-1] in _OPENS:  # TOKEN_HF
        return True
    phrase = [before.lower(), *words]
    return _has_an_opening_key(phrase) or _ends_like_a_secret(phrase)


def _has_an_opening_key(phrase: list[str]) -> bool:
    return any(first in _OPENS and second in ("token", "key") for first, second in pairwise(phrase))


def _ends_like_a_secret(phrase: list[str]) -> bool:
    """The phrase is the word before the name, and then the name's words."""
    if phrase[-1] in ("tokens", "keys"):
        return phrase[-2] in _OPENS
    if phrase[-1] in _SUFFIXES and len(phrase) > 2:
        phrase = phrase[:-1]
    return bool(_AT_THE_END.search(phrase[-1])) and phrase[-2] not in _OF_TRAINING
