"""`@frozen` makes a frozen dataclass that costs next to nothing until it is used.

`@dataclass(frozen=True)` compiles six methods for each class, which was a third of the time of `dstui diagnose`. Here
the fields are worked out and the constructor is compiled at their first use, and mypy, not the interpreter, refuses an
assignment.
"""

import dataclasses
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_):
        return lambda decorator: decorator


class _AtFirstUse:
    """It stands for an attribute that `_complete` gives to the class."""

    def __init__(self, kind: type, name: str) -> None:
        self._kind = kind
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        _complete(self._kind)
        attribute = getattr(self._kind, self._name)
        return attribute.__get__(instance, owner) if callable(attribute) else attribute


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def frozen(kind: type[T]) -> type[T]:
    made: Any = kind
    made.__init__ = _AtFirstUse(kind, "__init__")
    made.__dataclass_fields__ = _AtFirstUse(kind, "__dataclass_fields__")
    made.__eq__ = _equals
    made.__hash__ = _hash
    made.__repr__ = _represent
    return kind


def _complete(kind: Any) -> None:
    """`dataclass` works on a twin, so that a second thread never meets a class that is half changed."""
    defaults = {name: vars(kind)[name] for name in kind.__annotations__ if name in vars(kind)}
    # Without a docstring, `dataclass` would work one out from the signature.
    body = {"__annotations__": kind.__annotations__, "__module__": kind.__module__, "__doc__": "-", **defaults}
    twin: Any = dataclasses.dataclass(repr=False, eq=False)(type(kind.__name__, kind.__bases__, body))
    values: Callable[[Any], object] = attrgetter(*(field.name for field in dataclasses.fields(twin)))
    kind._field_values = staticmethod(values)
    kind.__dataclass_params__ = twin.__dataclass_params__
    kind.__dataclass_fields__ = twin.__dataclass_fields__
    kind.__init__ = twin.__init__


def _equals(self: Any, other: Any) -> Any:
    if type(other) is not type(self):
        return NotImplemented
    return self._field_values(self) == self._field_values(other)


def _hash(self: Any) -> int:
    return hash(self._field_values(self))


def _represent(self: Any) -> str:
    listed = ", ".join(f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self))
    return f"{type(self).__name__}({listed})"


def replace(record: T, **changes: object) -> T:
    """It is `dataclasses.replace` in a quarter of the time, for code that runs on every line or sample."""
    return type(record)(**vars(record) | changes)
