"""This module writes a report as one page that needs no script and loads nothing."""

import re
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from itertools import groupby

from dstui.report.blocks import Block, BlockKind

_TAGS: dict[BlockKind, str] = {"title": "h1", "heading": "h2", "subheading": "h3", "item": "li"}
_LISTS: dict[BlockKind, str] = {"item": "ul", "fact": "dl"}
_LINE_CLASSES: dict[tuple[BlockKind, str], str] = {
    ("diff", "-"): "removed",
    ("diff", "+"): "added",
    ("log", ">"): "marked",
}
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""


def to_html(blocks: Sequence[Block], figures: Sequence[str]) -> str:
    """The figures are HTML already, and follow the headline."""
    first = next((index for index, block in enumerate(blocks) if block.kind == "heading"), len(blocks))
    style = files("dstui.report").joinpath("page.css").read_text(encoding="utf-8")
    charts = ['<div class="charts">', *figures, "</div>"] if figures else []
    head = [_HEAD, f"<title>dstui: {escape(blocks[0].text)}</title>", f"<style>\n{style}</style>"]
    body = [*_laid_out(blocks[:first]), *charts, *_laid_out(blocks[first:])]
    return "\n".join([*head, "<main>", *body, "</main>", "</html>", ""])


def _laid_out(blocks: Sequence[Block]) -> list[str]:
    parts = []
    for tag, group in groupby(blocks, key=lambda block: _LISTS.get(block.kind)):
        inner = "\n".join(map(_block, group))
        parts.append(f"<{tag}>\n{inner}\n</{tag}>" if tag else inner)
    return parts


def _block(block: Block) -> str:
    if block.is_verbatim:
        lines = (_line(line, _LINE_CLASSES.get((block.kind, line[:1]))) for line in block.text.splitlines())
        return f'<pre class="{block.kind}">{"".join(lines)}</pre>'
    if block.kind == "fact":
        return f"<dt>{escape(block.label)}</dt><dd>{escape(block.text)}</dd>"
    tag = _TAGS.get(block.kind, "p")
    label = f'<span class="aside">{escape(block.label)}</span> ' if block.label else ""
    text = re.sub(r"`([^`]{1,200})`", r"<code>\1</code>", escape(block.text))
    return f'<{tag} class="{block.kind}">{label}{text}</{tag}>'


def _line(text: str, style: str | None) -> str:
    opening = f'<span class="{style}">' if style else "<span>"
    return f"{opening}{escape(text)}\n</span>"
