"""The small dialogs are a page of text, a list to choose from, and a line to type."""

from collections.abc import Sequence
from typing import ClassVar, TypeVar

from textual.app import ComposeResult
from textual.await_complete import AwaitComplete
from textual.binding import Binding, BindingType
from textual.command import CommandPalette
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input, OptionList, Static

from dstui.ui.keys import CURVE_KEYS, KEYS, label_of

Answer = TypeVar("Answer")
_PAGING = ("page_up", "page_down")


class Dialog(ModalScreen[Answer]):
    def dismiss(self, result: Answer | None = None) -> AwaitComplete:
        """A dialog answers once. Textual would answer again, and close the screen below."""
        if not self.is_active:
            return AwaitComplete()
        return super().dismiss(result)


class Options(OptionList):
    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in _PAGING or _has_rows(self)


class Palette(CommandPalette):
    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "command_list" and parameters[0] in _PAGING:
            return _has_rows(self.query_one(OptionList))
        return True


def _has_rows(options: OptionList) -> bool:
    """Textual fails to turn the page of a list that has no room on the screen."""
    return bool(options.scrollable_content_region)


class Scroller(VerticalScroll):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j", "scroll_down"),
        Binding("k", "scroll_up"),
        Binding("space", "page_down"),
    ]


class TextPage(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,p,question_mark,enter,ctrl+c", "dismiss")]

    def __init__(self, title: str, rows: Sequence[Widget]) -> None:
        super().__init__()
        self._dialog = Vertical(Scroller(*rows), classes="dialog")
        self._dialog.border_title = title
        self._dialog.border_subtitle = "Esc closes"

    def compose(self) -> ComposeResult:
        yield self._dialog


class Choice(Dialog[int | None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q,ctrl+c", "dismiss(None)"),
        Binding("j", "move(1)"),
        Binding("k", "move(-1)"),
    ]

    def __init__(self, title: str, options: Sequence[Content], chosen: int = 0) -> None:
        super().__init__()
        self._list = Options(*options, classes="dialog")
        self._list.border_title = title
        self._list.border_subtitle = "Enter chooses, Esc closes"
        self._chosen = chosen

    def compose(self) -> ComposeResult:
        yield self._list

    def on_mount(self) -> None:
        self._list.highlighted = self._chosen
        self.call_after_refresh(self._list.scroll_to_highlight)

    def action_move(self, by: int) -> None:
        self._list.highlighted = ((self._list.highlighted or 0) + by) % self._list.option_count

    def on_option_list_option_selected(self, chosen: OptionList.OptionSelected) -> None:
        self.dismiss(chosen.option_index)


class Prompt(Dialog[str | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c", "dismiss(None)", priority=True)]

    def __init__(self, label: str, allowed: str | None = None) -> None:
        super().__init__()
        self._label = label
        self._input = Input(restrict=allowed, compact=True, select_on_focus=False)
        self._input.cursor_blink = False

    def compose(self) -> ComposeResult:
        yield Horizontal(Static(Content(self._label)), self._input)

    def on_mount(self) -> None:
        self.set_focus(self._input)

    def on_input_submitted(self, typed: Input.Submitted) -> None:
        self.dismiss(typed.value)


def help_page() -> TextPage:
    sections = []
    for title, keys in {**KEYS, "The curves, after C": CURVE_KEYS}.items():
        rows = [Content.assemble((f" {label_of(key):<10}", "bold $primary"), key.does) for key in keys]
        sections.append(Static(Content("\n").join([Content.styled(title, "bold"), *rows]), classes="paragraph"))
    legend = "Timeline: ▷ launch  » resume  · phase  ◆ checkpoint  ! warning  ✕ first failure  † death  ■ end\n"
    legend += "Ranks: ● running  ○ ended  ! unlike the others  ? suspect  ✕ or ▶ failed"
    return TextPage("Keys", [*sections, Static(Content.styled(legend, "dim"))])
