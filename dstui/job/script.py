"""What a training script's source shows: the flags that it declares, and the libraries that read its arguments."""

import ast
import re
import warnings
from dataclasses import field, replace
from functools import lru_cache

from dstui.common.frozen import frozen
from dstui.common.tokens import Grammar
from dstui.job.declarations import grammar_of, name_of

_TRAINER_CLASS = re.compile(r"TrainingArguments$|^(?:SFT|DPO|GRPO|KTO|ORPO|Reward)Config$")
_READS_BATCH = re.compile(
    r"""(?:\[|get\()['"]train_micro_batch_size_per_gpu['"](?!\] *=[^=])|\.train_micro_batch_size_per_gpu\b"""
)


@frozen
class Script:
    source: str = ""  # empty when it could not be read
    flags: dict[str, object] = field(default_factory=dict)  # with their defaults
    switches: frozenset[str] = frozenset()
    takes_trainer_flags: bool | None = None  # None when the source does not show it
    batch_from_config: bool = False
    grammar: Grammar = field(default_factory=Grammar)

    def mentions(self, *names: str) -> bool:
        return any(name in self.source for name in names)


@lru_cache(maxsize=8)
def read_script(source: str) -> Script:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = list(ast.walk(ast.parse(source.lstrip("\ufeff"))))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return Script(source)
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    classes = {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}
    flags: dict[str, object] = {}
    switches: set[str] = set()
    for call in (call for call in calls if name_of(call.func) == "add_argument"):
        names = [str(one.value) for one in call.args if isinstance(one, ast.Constant)]
        default = _keyword(call, "default")
        # Two subcommands may declare one flag, and then its default is known only if they agree.
        flags |= {name: default if flags.get(name, default) == default else None for name in names if name[:2] == "--"}
        switches |= set(names) if _keyword(call, "action") == "store_true" else set()
    parsers = [
        call
        for call in calls
        if name_of(call.func).endswith(("ArgumentParser", "TrlParser")) and name_of(call.func) != "ArgumentParser"
    ]
    parsed = [
        name_of(node)
        for call in parsers
        for argument in call.args[:1]
        for node in getattr(argument, "elts", [argument])
    ]
    own_classes = [classes[name] for name in parsed if name in classes]
    fields = [line for own in own_classes for line in own.body if isinstance(line, ast.AnnAssign)]
    flags |= {f"--{name_of(line.target)}": _default(line.value) for line in fields}
    bases = [name_of(base) for name in parsed if name in classes for base in classes[name].bases]
    is_trainer = any(
        _TRAINER_CLASS.search(name) for name in [*bases, *(name for name in parsed if name not in classes)]
    )
    is_known = bool(flags) and not bases and all(name in classes for name in parsed)
    takes_trainer_flags = is_trainer or (False if is_known else None)
    grammar = grammar_of(nodes, fields, is_trainer)
    if parsers:  # these declare further arguments of their own
        grammar = replace(grammar, is_complete=False)
    return Script(source, flags, frozenset(switches), takes_trainer_flags, _batch_from_config(source, calls), grammar)


def _batch_from_config(source: str, calls: list[ast.Call]) -> bool:
    if _READS_BATCH.search(source):
        return True
    hands_over = any(
        word.arg == "training_data" for call in calls if name_of(call.func) == "initialize" for word in call.keywords
    )
    return hands_over and not any(name_of(call.func) == "DataLoader" for call in calls)


def _keyword(call: ast.Call, name: str) -> object:
    return next((_default(word.value) for word in call.keywords if word.arg == name), None)


def _default(node: ast.expr | None) -> object:
    if isinstance(node, ast.Call) and name_of(node.func) == "field":
        return _keyword(node, "default")
    return node.value if isinstance(node, ast.Constant) else None
