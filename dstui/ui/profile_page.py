"""This page shows a profile as the diagnosis is shown: the headline, the fixes, the evidence and each rank's shares."""

from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Static

from dstui.common.text import one_line
from dstui.records.diagnosis import Fix
from dstui.records.profile import Profile
from dstui.report.paragraphs import Paragraph
from dstui.report.profile import whole
from dstui.ui.dialogs import Dialog, Scroller
from dstui.ui.widgets.diagnosis import row_of


class ProfilePage(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q,enter,ctrl+c", "dismiss"),
        Binding("P", "app.profile"),
        Binding("c,y", "copy(1)"),
        *(Binding(str(number), f"copy({number})") for number in range(1, 10)),
    ]

    def __init__(self, copy: Callable[[Fix], None]) -> None:
        super().__init__()
        self._copy = copy
        self._profile: Profile | None = None
        self._title = "Profile"
        self._state = ""

    def show(self, profile: Profile | None, title: str, state: str) -> None:
        """`state` stands above the profile: that a new one is being taken, or why none could be."""
        self._profile, self._title, self._state = profile, title, state
        self.refresh(recompose=True)

    def compose(self) -> ComposeResult:
        blocks = _blocks(self._profile) if self._profile else []
        parts = [Vertical(*map(row_of, block), classes="block") for block in blocks if block]
        state = [Static(Content.styled(one_line(self._state), "$warning"), classes="block")] if self._state else []
        scroller = Scroller(*state, *parts)
        dialog = Vertical(scroller, classes="dialog")
        dialog.border_title = self._title
        copying = "1-9 copy a fix, " if self._profile and self._profile.fixes else ""
        dialog.border_subtitle = f"{copying}P takes another, Esc closes"
        yield dialog
        self.call_after_refresh(scroller.focus)

    def action_copy(self, number: int) -> None:
        if self._profile and number <= len(self._profile.fixes):
            self._copy(self._profile.fixes[number - 1])


def _blocks(profile: Profile) -> list[list[Paragraph]]:
    """The fixes move up, or a small screen would show none."""
    headline, evidence, shares, *fixes = whole(profile)
    return [headline, *fixes, evidence, shares]
