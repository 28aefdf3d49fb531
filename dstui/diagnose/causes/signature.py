"""A signature can bring its own headline, fixes and advice. This module fills in their values."""

import json
import re
from collections.abc import Callable, Sequence

from dstui.common import words
from dstui.common.clues import PLACEHOLDER, Error, Signature, SignatureFix, groups_named_in
from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation
from dstui.fixes.change import changed, with_variables
from dstui.job.command import quoted
from dstui.job.config import JobConfig
from dstui.job.edits import with_config_values, with_option
from dstui.records.diagnosis import Fix

_LONGEST_VALUE = 200  # characters of a job's text in a sentence
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]{1,17})?(?:e-?[0-9]{1,2})?")
Fields = dict[str, str]


def summary_by_signature(context: Context) -> str | None:
    error = context.error
    headline = error.signature.headline if error and error.signature else None
    if not error or not headline or error.cause != context.failure.cause or not _has_values([headline], error):
        return None
    return context.summary(_in_words(headline, error.fields).removesuffix("."))


def fixes_with_the_signatures(context: Context, explanation: Explanation) -> list[Fix]:
    """What the message itself calls for comes first. Bundled advice yields to a fix in the job's own values."""
    error, fixes = context.error, list(explanation.fixes)
    if not error or not error.signature:
        return fixes
    if error.signature.advice:
        title, _, detail = error.signature.advice.partition(". ")
        fixes.insert(1 if _advice_yields(error.signature, explanation) else 0, Fix(title.rstrip("."), detail))
    fillable = [template for template in error.signature.fixes if _has_values(template.texts, error)]
    return [*(_fix(template, error.fields, context.job) for template in fillable), *fixes]


def _advice_yields(signature: Signature, explanation: Explanation) -> bool:
    if signature.own or not explanation.fixes:
        return False
    first = explanation.fixes[0]
    return explanation.leads_with_its_values or bool(first.files) or first.unattended


def _has_values(texts: Sequence[str], error: Error) -> bool:
    """A group of the regex may be optional."""
    return all(name in error.fields for name in groups_named_in(*texts))


def _fix(template: SignatureFix, fields: Fields, job: JobConfig) -> Fix:
    command = _filled(template.command, fields, quoted) if template.command else None
    fix = Fix(_in_words(template.title, fields), _in_words(template.detail, fields), command, template.effect)
    if template.variables:
        return with_variables(fix, job, **{name: _filled(value, fields) for name, value in template.variables})
    if template.options or template.config:
        return _with_settings(fix, template, fields, job)
    return fix


def _with_settings(fix: Fix, template: SignatureFix, fields: Fields, job: JobConfig) -> Fix:
    options = {flag: _filled_value(value, fields) for flag, value in template.options}
    config = {key: _config_value(value, fields) for key, value in template.config}
    if options and not job.command:  # a pasted error shows no command to edit
        diff = [f"+ {flag}" if value is True else f"+ {flag} {value}" for flag, value in options.items()]
        diff += [f"+ {key}: {json.dumps(value)}" for key, value in config.items()]
        return Fix(fix.title, fix.detail, effect=fix.effect, diff=tuple(diff))
    edited = with_config_values(job, config)
    for flag, value in options.items():
        edited = with_option(edited, flag, value)
    return changed(fix, job, edited)


def _filled_value(value: object, fields: Fields) -> object:
    return _filled(value, fields) if isinstance(value, str) else value


def _config_value(value: object, fields: Fields) -> object:
    """A group that has matched a number gives a number."""
    filled = _filled_value(value, fields)
    return json.loads(str(filled)) if filled != value and _NUMBER.fullmatch(str(filled)) else filled


def _in_words(text: str, fields: Fields) -> str:
    return _filled(text, fields, lambda value: words.shortened(value, _LONGEST_VALUE))


def _filled(text: str, fields: Fields, shown: Callable[[str], str] = str) -> str:
    return PLACEHOLDER.sub(lambda found: found["text"] or shown(fields[found["group"]]), text)
