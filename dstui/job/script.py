"""What a training script's source shows: the flags that it declares, and the libraries that read its arguments."""

import ast
import warnings
from dataclasses import dataclass, field
from functools import lru_cache


@dataclass(frozen=True)
class Script:
    source: str = ""  # empty when it could not be read
    flags: dict[str, object] = field(default_factory=dict)  # with their defaults
    switches: frozenset[str] = frozenset()

    def mentions(self, *names: str) -> bool:
        return any(name in self.source for name in names)


@lru_cache(maxsize=8)
def read_script(source: str) -> Script:
    flags: dict[str, object] = {}
    switches: set[str] = set()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            calls = [node for node in ast.walk(ast.parse(source.lstrip("\ufeff"))) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        calls = []
    for call in calls:
        if isinstance(call.func, ast.Attribute) and call.func.attr == "add_argument":
            given = {word.arg: word.value.value for word in call.keywords if isinstance(word.value, ast.Constant)}
            names = [str(one.value) for one in call.args if isinstance(one, ast.Constant)]
            flags |= {name: given.get("default") for name in names if name.startswith("--")}
            switches |= set(names) if given.get("action") == "store_true" else set()
    return Script(source, flags, frozenset(switches))
