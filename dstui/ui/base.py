"""What the monitor and the picker share: the themes, and terminals without colour or UTF-8."""

import os
from collections.abc import Sequence
from typing import TypeVar

from textual.app import App
from textual.filter import LineFilter

from dstui.ui.ascii import Ascii, needs_ascii
from dstui.ui.themes import WITHOUT_RGB, Themes

Result = TypeVar("Result")


class ThemedApp(App[Result]):
    CSS_PATH = "app.tcss"

    def __init__(self, themes: Themes) -> None:
        if not (no_colour := bool(os.environ.get("NO_COLOR"))):
            os.environ.pop("NO_COLOR", None)  # an empty one does not count, but Textual would count it
        self._ascii = [Ascii()] * needs_ascii()
        super().__init__(ansi_color=no_colour or None)
        self.themes = themes
        for theme in themes.all.values():
            self.register_theme(theme)
        self.theme = WITHOUT_RGB if no_colour else themes.chosen
        self.animation_level = "none"

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._ascii]
