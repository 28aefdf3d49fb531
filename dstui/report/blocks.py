"""Blocks are the parts of a report, which Markdown and HTML both lay out."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from dstui.common.frozen import frozen

BlockKind = Literal["title", "heading", "subheading", "text", "aside", "item", "fact", "code", "diff", "json", "log"]


@frozen
class Block:
    kind: BlockKind
    text: str
    label: str = ""  # a fact's name, or an item's time

    @property
    def is_verbatim(self) -> bool:
        return self.kind in ("code", "diff", "json", "log")

    def changed(self, change: Callable[[str], str]) -> "Block":
        return replace(self, text=change(self.text), label=change(self.label))


def section(heading: str, blocks: list[Block]) -> list[Block]:
    """A section about which nothing is known has no heading either."""
    return [Block("heading", heading), *blocks] if blocks else []


def facts(known: dict[str, str | None]) -> list[Block]:
    return [Block("fact", value, name) for name, value in known.items() if value]
