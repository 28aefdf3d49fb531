"""This module finds the settings in which jobs are known to differ."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from dstui.common.frozen import frozen
from dstui.job.setting_values import Value, exactly
from dstui.job.settings import Section, Settings, Source, is_of_one_run

NOT_SET = Value("", ())

# Where these keys of a DeepSpeed config say "auto", they repeat an argument.
_FOLLOWS_ARGUMENTS = r"train_\w*batch\w*|gradient_\w+|[bf]p?f?16\.enabled|(?:optimizer|scheduler)\.params\..*"
# These most often decide whether a job runs, and how it learns.
_TELLING = (
    r"(?:^|[._])(?:lr|learning_rate|model|model_name_or_path|dataset|stage|dtype|[bf]p?f?16|precision|optim)$"
    r"|batch|(?:seq|max|cutoff)_len|offload|checkpointing|16\.enabled|^(?:ranks|hosts|gpu|deepspeed)$"
)
_TELLING_PACKAGES = r"torch|deepspeed|transformers|accelerate|peft|flash-attn|triton|nvidia-nccl.*|numpy|datasets"
_NAMES: dict[Source, str] = {
    "arguments": "arguments",
    "deepspeed": "DeepSpeed config",
    "accelerate": "accelerate config",
    "launch": "launch",
    "variables": "variables",
    "gpus": "GPUs",
    "versions": "versions",
}


@frozen
class Difference:
    name: str
    source: Source
    values: tuple[Value | None, ...]  # one for each job; None is unknown


@frozen
class Changes:
    """These have been made since the last run of the same script that went well."""

    earlier: str  # the names by which dstui opens the two jobs
    own: str
    differences: tuple[Difference, ...]
    unknown: tuple[Source, ...]


def source_name(source: Source) -> str:
    return _NAMES[source]


def differences_among(jobs: Sequence[Settings]) -> list[Difference]:
    """The most telling come first."""
    ignored = {name for job in jobs for name in job.of_one_run}
    found: list[Difference] = []
    for source in get_args(Source):
        for difference in _in_source(source, [job.section(source) for job in jobs]):
            is_ignored = source != "versions" and (difference.name in ignored or is_of_one_run(difference.name))
            if not is_ignored and not any(_repeats(difference, earlier) for earlier in found):
                found.append(difference)
    return sorted(_with_distinct_names(found), key=_place)


def _in_source(source: Source, sections: list[Section]) -> Iterator[Difference]:
    is_partly_printed = any(section.values and not section.is_whole for section in sections)
    for name in sorted({name for section in sections for name in section.values}):
        values = tuple(_value(section, name) for section in sections)
        compared = [_comparable(source, name, section, is_partly_printed) for section in sections]
        if len({value.meaning for value in compared if value}) > 1:
            yield Difference(name, source, values)


def _value(section: Section, name: str) -> Value | None:
    if name in section.values:
        return section.values[name]
    return section.defaults.get(name, NOT_SET) if section.is_whole else None


def _comparable(source: Source, name: str, section: Section, is_partly_printed: bool) -> Value | None:
    """A log shows what "auto" has become, and a version with its build."""
    value = _value(section, name)
    if not value:
        return None
    if section.fills_auto and value.text == "auto" and (is_partly_printed or re.fullmatch(_FOLLOWS_ARGUMENTS, name)):
        return None
    if source == "versions" and is_partly_printed:
        return exactly(value.text.partition("+")[0])
    return value


def _repeats(difference: Difference, earlier: Difference) -> bool:
    """A config may repeat an argument, under the same name or under its own."""
    if difference.source == earlier.source or difference.source not in ("deepspeed", "accelerate"):
        return False
    if difference.name != earlier.name and not _are_one_setting(difference.name, earlier.name):
        return False
    pairs = zip(difference.values, earlier.values, strict=True)
    return all(not one or one.text == "auto" or (other and one.meaning == other.meaning) for one, other in pairs)


def _are_one_setting(key: str, flag: str) -> bool:
    kinds = (r"lr$|learning_rate", r"micro_batch|per_device_train_batch", "clipping|grad_norm", "bf16", "fp16")
    return any(re.search(kind, key) and re.search(kind, flag) for kind in (*kinds, "weight_decay", "stage$", "warmup"))


def _with_distinct_names(differences: list[Difference]) -> Iterator[Difference]:
    taken = set()
    for one in differences:
        yield replace(one, name=f"{one.source}.{one.name}") if one.name in taken else one
        taken.add(one.name)


def _place(difference: Difference) -> int:
    if (difference.source, difference.name) == ("launch", "script"):
        return -1
    if difference.source == "versions":
        return 1 if re.fullmatch(_TELLING_PACKAGES, difference.name) else 4
    if difference.source == "variables":
        return 3
    return 0 if re.search(_TELLING, difference.name) else 2
