"""This page shows every rank's Python stack, with equal ones grouped and the odd rank first."""

from collections.abc import Sequence

from textual.content import Content
from textual.widgets import Static

from dstui.common import words
from dstui.common.text import one_line
from dstui.diagnose.causes.standstill import ALLOW_PTRACE, clause
from dstui.diagnose.incidents.stacks import Group, compare
from dstui.records.watch import REFUSED, Stack
from dstui.report import paragraphs
from dstui.ui.dialogs import TextPage
from dstui.ui.widgets.diagnosis import row_of


def stacks_page(stacks: Sequence[Stack], title: str) -> TextPage:
    comparison = compare(stacks)
    rows = [_group_row(group, is_odd=group in comparison.odd) for group in comparison.groups]
    if any(stack.problem == REFUSED for stack in stacks):
        rows += map(row_of, paragraphs.fix(ALLOW_PTRACE))
    return TextPage(title, rows)


def _group_row(group: Group, is_odd: bool) -> Static:
    lines = [(words.capitalised(clause(group)), "bold $warning" if is_odd else "bold")]
    if hosts := sorted({stack.host for stack in group.stacks if stack.host}):
        lines.append((f"  on {words.shortened(', '.join(hosts), 80)}", ""))
    for frame in reversed(group.frames):
        place = frame.path.rpartition("-packages/")[2]
        lines.append((f"  {frame.function}  {place}:{frame.line}", "dim" if frame.in_library else ""))
    if not group.frames:
        lines.append((f"  No Python stack: {group.stacks[0].problem}.", "dim"))
    content = Content("\n").join(Content.styled(one_line(text), style) for text, style in lines)
    return Static(content, classes="paragraph")
