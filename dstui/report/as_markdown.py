"""This module writes a report as Markdown for an issue tracker, in which a job's text stays text."""

import re
from collections.abc import Sequence
from dataclasses import replace

from dstui.common import words
from dstui.common.text import one_line
from dstui.report.blocks import Block, BlockKind

_MOST_BYTES = 64_000  # GitHub takes 65,536 characters, and the user will add some
_HEADINGS: dict[BlockKind, str] = {"title": "## ", "heading": "### ", "subheading": "#### "}
_LANGUAGES: dict[BlockKind, str] = {"diff": "diff", "json": "json"}
_WORDS = re.compile(r"(?<!`)`([^`]{1,200})`(?!`)|[^\s`]+|.")
# Trackers find mentions, references, links and emoji after unescaping. Only a code span stops them.
_LIVE = re.compile(r"@|#\d|://|www\.|GH-\d|:[a-z_+-]{1,40}:", re.IGNORECASE)
_SPECIAL = re.compile(r"[\\`*\[\]<>&~$|#]|(?<![^\W_])_|_(?![^\W_])")
_LIST_START = re.compile(r"^(\d{0,9})([-+=]|(?<=\d)[.)](?!\d))")


def to_markdown(blocks: Sequence[Block]) -> str:
    """Too long a report loses the ends of its longest blocks, and then its last blocks."""
    longest = 16_000
    while True:
        text = _laid_out([_cut(block, longest) for block in blocks])
        if len(text.encode()) <= _MOST_BYTES:
            return text
        if longest > 500:
            longest = longest * 2 // 3
        else:
            blocks = [*blocks[: len(blocks) * 3 // 4], Block("text", "The rest is left out for its length.")]


def _cut(block: Block, longest: int) -> Block:
    text = block.text
    if len(text) > longest:
        text = words.shortened(text, longest) + "\n(cut for its length)"
    return replace(block, text=text, label=words.shortened(block.label, 200))


def _laid_out(blocks: Sequence[Block]) -> str:
    """An empty line stands between blocks, except within a list."""
    text = ""
    in_list = False
    for block in blocks:
        is_item = block.kind in ("item", "fact")
        if text and not (is_item and in_list):
            text += "\n"
        text += _block(block) + "\n"
        in_list = is_item
    return text


def _block(block: Block) -> str:
    if block.is_verbatim:
        text = re.sub(r"`{100,}", "`" * 96 + "...", block.text.replace("\r", "\n"))  # parsers cap a fence's length
        fence = "`" * max(3, _longest_run(text) + 1)
        return f"{fence}{_LANGUAGES.get(block.kind, 'text')}\n{text}\n{fence}"
    if block.kind == "fact":
        return f"- **{_inline(block.label)}:** {_inline(block.text)}"
    text = _inline(f"{block.label} {block.text}")
    if block.kind in _HEADINGS:
        return _HEADINGS[block.kind] + text
    text = _LIST_START.sub(r"\1\\\2", text)
    return f"- {text}" if block.kind == "item" else text


def _inline(text: str) -> str:
    parts = [""]
    for word in _WORDS.finditer(one_line(text).strip()):
        if word[1] or _LIVE.search(word[0]):
            if parts[-1].endswith("`"):  # touching spans would merge
                parts.append(" ")
            parts.append(f"`{word[1] or word[0]}`")
        else:
            parts.append(_SPECIAL.sub(r"\\\g<0>", word[0]))
    return "".join(parts)


def _longest_run(text: str) -> int:
    return max(map(len, re.findall(r"`+", text)), default=0)
