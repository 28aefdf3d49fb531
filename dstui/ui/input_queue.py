"""Keys and clicks that arrive in a burst take effect one by one, as if they had been typed slowly.

Textual picks an event's widget on arrival. The second key of a burst would go to a dialog that the first one closes, or
miss a dialog that the first one opens.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from textual import events
from textual.app import App
from textual.dom import DOMNode
from textual.errors import NoWidget
from textual.worker import WorkerError


class InputQueue:
    def __init__(self, app: App[Any], handle: Callable[[events.Event], Awaitable[None]]) -> None:
        self._app = app
        self._handle = handle
        self._events: asyncio.Queue[events.Event] = asyncio.Queue()

    def put(self, event: events.Event) -> None:
        self._events.put_nowait(event)

    async def join(self) -> None:
        await self._events.join()

    async def run(self) -> None:
        while True:
            event = await self._events.get()
            await self._deliver(event)
            self._events.task_done()

    async def _deliver(self, event: events.Event) -> None:
        if isinstance(event, events.MouseEvent) and not isinstance(event, events.MouseDown | events.MouseUp):
            self._app.call_later(self._handle, event)  # moves and the wheel come in floods, and open or close nothing
            return
        is_enter = isinstance(event, events.Key) and event.key == "enter"
        if is_enter:
            await _catch_up(self._path_of(event))
            await self._wait_for_matches()
        path = self._path_of(event)
        self._app.call_later(self._handle, event)
        await _catch_up([self._app, *path])
        if is_enter or isinstance(event, events.MouseUp):  # the widget's message of a choice bubbles up in turn
            await _catch_up(path)
        await _catch_up([self._app.screen, self._app])  # a new dialog is mounted, and the focus moves

    def _path_of(self, event: events.Event) -> list[DOMNode]:
        """The nodes that the event will bubble through, if it can change the dialog or the focus."""
        screen = self._app.screen
        if isinstance(event, events.Key | events.Paste):
            return (screen.focused or screen).ancestors_with_self
        if isinstance(event, events.MouseUp):
            with suppress(NoWidget):
                widget, _ = screen.get_widget_at(event.x, event.y)
                return widget.ancestors_with_self
        return []

    async def _wait_for_matches(self) -> None:
        """The command palette searches in a worker, and until that ends it lists the matches of an earlier text."""
        for worker in list(self._app.workers):
            if worker.node is self._app.screen:
                with suppress(WorkerError):
                    await worker.wait()


async def _catch_up(nodes: list[DOMNode]) -> None:
    for node in nodes:
        await _wait_for(node)


async def _wait_for(node: DOMNode) -> None:
    """This returns when the node has handled the messages that it holds now, or is gone."""
    handled = asyncio.get_running_loop().create_future()
    if not node.is_attached or not node.call_later(lambda: handled.set_result(None)):
        return
    if isinstance(node, App):  # it has no task of its own, and its end cancels this one
        await asyncio.wait([handled])
    else:
        await asyncio.wait([handled, node.task], return_when=asyncio.FIRST_COMPLETED)
