"""`@frozen` makes a frozen dataclass that costs next to nothing until it is used.

`@dataclass(frozen=True)` compiles six methods for each class, which was a third of the time of `dstui diagnose`. Here
the constructor is compiled at its first call, and mypy, not the interpreter, refuses an assignment.
"""

import copy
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


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def frozen(kind: type[T]) -> type[T]:
    made: Any = kind
    made.__doc__ = made.__doc__ or made.__name__  # or dataclass would work one out from the signature
    fields = dataclasses.fields(dataclasses.dataclass(init=False, repr=False, eq=False)(made))
    values: Callable[[Any], object] = attrgetter(*(field.name for field in fields))

    def first_construction(self: T, *arguments: object, **named: object) -> None:
        specified = [(field.name, field.type, copy.copy(field)) for field in fields]
        twin: Any = dataclasses.make_dataclass(
            made.__name__, specified, namespace={"__doc__": "-"}, repr=False, eq=False
        )
        made.__init__ = twin.__init__
        made.__init__(self, *arguments, **named)

    def equals(self: T, other: object) -> Any:
        if type(other) is not type(self):
            return NotImplemented
        return values(self) == values(other)

    def represent(self: T) -> str:
        listed = ", ".join(f"{field.name}={getattr(self, field.name)!r}" for field in fields)
        return f"{made.__name__}({listed})"

    made.__init__ = first_construction
    made.__eq__ = equals
    made.__hash__ = lambda self: hash(values(self))
    made.__repr__ = represent
    return kind
