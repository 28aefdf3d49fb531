"""The monitor and the picker share this base: the themes, odd terminals, the order of input, and how a crash ends."""

import os
import signal
from collections.abc import Sequence
from typing import Any, TypeVar

from rich.console import RenderableType
from textual import events
from textual._compositor import ChopsUpdate
from textual.app import App
from textual.driver import Driver
from textual.filter import LineFilter
from textual.screen import Screen

from dstui.ui.ascii import Ascii, needs_ascii
from dstui.ui.changes import Changes, Written
from dstui.ui.input_queue import InputQueue
from dstui.ui.terminal import TerminalDriver
from dstui.ui.themes import WITHOUT_RGB, Themes

Result = TypeVar("Result")

# Textual divides by the width that borders and padding leave. A narrower terminal cuts the picture off.
_LEAST_WIDTH = 16
_JOB_CONTROL = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)  # Textual sets these whatever they were


class ThemedApp(App[Result]):
    CSS_PATH = "app.tcss"
    ALLOW_SELECT = False  # with a selection Ctrl-C would copy and not leave; the terminal selects with Shift

    def __init__(self, themes: Themes) -> None:
        no_colour = bool(os.environ.get("NO_COLOR"))
        if not no_colour:
            os.environ.pop("NO_COLOR", None)  # an empty one does not count, but Textual would count it
        self._ascii = [Ascii()] if needs_ascii() else []
        self._written = Written()
        super().__init__(ansi_color=no_colour or None)
        self.themes = themes
        for theme in themes.all.values():
            self.register_theme(theme)
        self.theme = WITHOUT_RGB if no_colour else themes.chosen
        self.animation_level = "none"
        self.input_queue = InputQueue(self, self._handle_input)
        self._ignored_signals = [number for number in _JOB_CONTROL if signal.getsignal(number) == signal.SIG_IGN]

    def run(self, **options: Any) -> Result | None:
        """The signal handlers are put back afterwards, and a crash is raised once the terminal is restored."""
        handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
        try:
            result = super().run(**options)
        finally:
            for number, handler in handlers.items():
                if handler is not None and signal.getsignal(number) != handler:
                    signal.signal(number, handler)
        if self._exception:
            raise self._exception
        return result

    def get_driver_class(self) -> type[Driver]:
        return TerminalDriver

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._ascii]

    def on_mount(self) -> None:
        for number in self._ignored_signals:
            signal.signal(number, signal.SIG_IGN)
        self.run_worker(self.input_queue.run)  # type: ignore[arg-type]

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.InputEvent | events.Paste) and not event.is_forwarded:
            self.input_queue.put(event)
            return
        if isinstance(event, events.Resize):
            self._written.forget()
            # One of the same size comes when a stopped viewer goes on, in a terminal that has been cleared.
            if self.screen_stack:
                self.screen.refresh()
            event.size = event.size.with_width(max(_LEAST_WIDTH, event.size.width))
        await super().on_event(event)

    def _display(self, screen: Screen[Any], renderable: RenderableType | None) -> None:
        if renderable is not None and self._batch_count:  # Textual drops it, and takes it as painted
            screen.refresh()
        if isinstance(renderable, ChopsUpdate):
            renderable = Changes(renderable, self._written)
        elif renderable is not None:  # the whole screen
            self._written.forget()
        super()._display(screen, renderable)

    async def _handle_input(self, event: events.Event) -> None:
        if not self._exit:  # what follows `q` was meant for the shell
            await super().on_event(event)

    def panic(self, *renderables: RenderableType) -> None:
        """Textual's input thread reports its death only here."""
        if not self._exception:
            self._exception = RuntimeError("the terminal's input cannot be read")
        super().panic(*renderables)

    def _handle_exception(self, error: Exception) -> None:
        """Textual would print every frame's variables, which can hold the job's secrets."""
        if not self._exception:
            self._exception = error
        self._exception_event.set()
        self.panic()
