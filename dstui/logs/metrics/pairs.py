"""This module finds the named numbers in a line of a log."""

import re

from dstui.logs.losses import place_of

_NUMBER = r"[-+]?\d{1,30}(?:\.\d{0,30})?(?:[eE][-+]?\d{1,3})?|(?i:-?nan|-?inf(?:inity)?)"
_WRAPPER = r"(?:(?:tensor|np\.float\d\d|array)\(|['\"\[])?"
_IN_A_DICTIONARY = re.compile(rf"""['"]([^'"]{{1,200}})['"]: ?{_WRAPPER}({_NUMBER})(?=['"\])]{{0,2}}[,}}])""")
_QUALIFIER = r"(?i:train(?:ing)?|eval(?:uation)?|val(?:id(?:ation)?)?|test|grad(?:ient)?|learning|avg|average|mean|lm)"
_QUALITY = r"loss|acc|accuracy|accuracies|rewards?|ppl|perplexity|bleu|rouge\w?|f1|wer|auc"
_PAIR = re.compile(
    rf"(?<![\w/.@-])((?:{_QUALIFIER} )?[A-Za-z][\w/.@-]{{0,80}}(?: ?\([\w/%]{{1,12}}\))?)"
    rf"( ?[:=] {{0,12}}| {{1,4}}){_WRAPPER}({_NUMBER})(?![\d:/-]|\.\d|[a-zA-Z]{{4}}|[hm] ?\d|,\d{{3}}|[KMBTk]\b)"
)
_CELL = re.compile(rf"^ *([A-Za-z][\w/.@()% -]{{0,60}}): *({_NUMBER}) *")
_NEEDS_NO_SIGN = re.compile(rf"^(?:.*[ _/])?(?:{_QUALITY}|lr|norm|gnorm|rate)", re.IGNORECASE)
_NO_VALUE = re.compile(
    r"^(?:.*[ _/])?(?:steps?|iter(?:ation)?s?|it|epochs?|batch(?:_idx)?|rank|pid|eta|v_num|ip|line|episode|node|gpu)"
    r"|^.*\.(?:py|cc|cpp)|INFO|DEBUG|WARNING|cuda|device|mom|train|eval",
    re.IGNORECASE,
)
_HAS_A_QUALITY = re.compile(rf"(?<![a-z])(?:{_QUALITY})(?![a-z])", re.IGNORECASE)
_SETTING = re.compile(
    r"scal|weight|coef|type|factor|lambda|steps|size|len|best|max|min|num|grad|clip|thresh|ratio|model", re.IGNORECASE
)
_EVALUATION = re.compile(r"(?<![a-z])(?:eval(?:uation|uating)?|val(?:id(?:ation|ating)?)?)(?![a-z])", re.IGNORECASE)
_TEST = re.compile(r"(?<![a-z])test(?:ing)?(?![a-z])", re.IGNORECASE)
_STEP = re.compile(
    r"""(?:\b(?:[Ss]tep|[Ii]ter(?:ation)?)|global_step(?:/max_steps)?)['"]?[ :=]{1,12}['"]?(\d{1,12})\b"""
)
_COUNT = re.compile(r"\b(?:step|iter(?:ation)?|batch)[ :=\[]{1,12}(\d{1,12})\b", re.IGNORECASE)
_DICTIONARY = re.compile(r"""\{['"]\w""")


def dictionary_in(text: str) -> dict[str, str]:
    """It returns the numbers as they are printed."""
    start = _DICTIONARY.search(text)
    return dict(_IN_A_DICTIONARY.findall(text, start.start())) if start else {}


def pairs_in(text: str) -> dict[str, float]:
    """A name may have several words where bars part the pairs."""
    pairs: dict[str, float] = {}
    for cell in text.split("|"):
        if "|" in text and (whole := _CELL.fullmatch(cell)):
            pairs.setdefault(whole[1].strip(), float(whole[2]))
            continue
        for name, sign, number in _PAIR.findall(cell):
            if sign.strip() or _NEEDS_NO_SIGN.fullmatch(name):
                pairs.setdefault(name, float(number))
    return {name: value for name, value in pairs.items() if not _NO_VALUE.fullmatch(name)}


def results_in(text: str) -> dict[str, float]:
    """In a line without the training's loss, only such values as accuracies and an evaluation's loss count."""
    if not _HAS_A_QUALITY.search(text):
        return {}
    words = re.sub(r"\S*(?:\.py|://|/\S*/)\S*", "", text)
    prefix = "eval_" if _EVALUATION.search(words) else "test_" if _TEST.search(words) else ""
    results = {}
    for name, value in (dictionary_values(text) or pairs_in(text)).items():
        if _HAS_A_QUALITY.search(name) and not _SETTING.search(name):
            says_its_phase = _EVALUATION.search(name) or _TEST.search(name) or "train" in name.lower()
            results[name if says_its_phase else prefix + name] = value
    return {name: value for name, value in results.items() if place_of(name) is None}


def dictionary_values(text: str) -> dict[str, float]:
    return {name: float(number) for name, number in dictionary_in(text).items()}


def is_of_an_evaluation(name: str) -> bool:
    return bool(_EVALUATION.search(name))


def step_in(text: str) -> int | None:
    found = _STEP.search(text)
    return int(found[1]) if found else None


def count_in(text: str) -> int | None:
    """It may be a step, or an evaluation's batch."""
    found = _COUNT.search(text)
    return int(found[1]) if found else None
