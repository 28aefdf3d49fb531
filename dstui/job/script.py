"""What a training script's source shows: the flags that it declares, and the libraries that read its arguments."""

import ast
import re
import warnings
from dataclasses import field
from functools import lru_cache

from dstui.model.frozen import frozen

_TRAINER_CLASS = re.compile(r"TrainingArguments$|^(?:SFT|DPO|GRPO|KTO|ORPO|Reward)Config$")


@frozen
class Script:
    source: str = ""  # empty when it could not be read
    flags: dict[str, object] = field(default_factory=dict)  # with their defaults
    switches: frozenset[str] = frozenset()
    takes_trainer_flags: bool | None = None  # None when the source does not show it
    batch_from_config: bool = False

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
    for call in (call for call in calls if _name(call.func) == "add_argument"):
        names = [str(one.value) for one in call.args if isinstance(one, ast.Constant)]
        flags |= {name: _keyword(call, "default") for name in names if name.startswith("--")}
        switches |= set(names) if _keyword(call, "action") == "store_true" else set()
    parsers = [
        call
        for call in calls
        if _name(call.func).endswith(("ArgumentParser", "TrlParser")) and _name(call.func) != "ArgumentParser"
    ]
    parsed = [
        _name(node) for call in parsers for argument in call.args[:1] for node in getattr(argument, "elts", [argument])
    ]
    for own in filter(None, map(classes.get, parsed)):
        flags |= {
            f"--{_name(line.target)}": _default(line.value) for line in own.body if isinstance(line, ast.AnnAssign)
        }
    bases = [_name(base) for name in parsed if name in classes for base in classes[name].bases]
    is_trainer = any(
        _TRAINER_CLASS.search(name) for name in [*bases, *(name for name in parsed if name not in classes)]
    )
    is_known = bool(flags) and not bases and all(name in classes for name in parsed)
    hands_over = any(
        word.arg == "training_data" for call in calls if _name(call.func) == "initialize" for word in call.keywords
    )
    reads = bool(
        re.search(
            r"""(?:\[|get\()['"]train_micro_batch_size_per_gpu['"](?!\] *=[^=])|\.train_micro_batch_size_per_gpu\b""",
            source,
        )
    )
    from_config = reads or (hands_over and not any(_name(call.func) == "DataLoader" for call in calls))
    return Script(source, flags, frozenset(switches), is_trainer or (False if is_known else None), from_config)


def _name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _keyword(call: ast.Call, name: str) -> object:
    return next((_default(word.value) for word in call.keywords if word.arg == name), None)


def _default(node: ast.expr | None) -> object:
    if isinstance(node, ast.Call) and _name(node.func) == "field":
        return _keyword(node, "default")
    return node.value if isinstance(node, ast.Constant) else None
