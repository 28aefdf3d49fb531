"""Compiling every module's regexes would be a tenth of the start-up, and a run uses only half of them."""

import re
from typing import Any, AnyStr, cast


class LazyPattern:
    def __init__(self, source: Any, flags: int) -> None:
        self._source = source
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        """It is asked once for each name. After that the compiled pattern's own method is called."""
        attribute = getattr(re.compile(self._source, self._flags), name)
        setattr(self, name, attribute)
        return attribute


def lazy_pattern(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """It is `re.compile` at the first use. Call the result's methods: the functions of `re` do not take it."""
    return cast(re.Pattern[AnyStr], LazyPattern(source, flags))
