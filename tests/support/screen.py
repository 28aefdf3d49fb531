"""The monitor under Textual's Pilot."""

import asyncio
import time

from textual import events
from textual._xterm_parser import XTermParser
from textual.geometry import Size

from dstui.control.reviver import Reviver
from dstui.session.session import Session
from dstui.ui.app import Monitor
from dstui.ui.themes import load_themes


class Onlooker(Reviver):
    """For a simulated recording, which has no job to keep a recorder for."""

    def tend(self, attempt, *_):
        return attempt


def monitor(path, reviver=Reviver, theme=None):
    session = Session.open([path], keep_lines=True)
    return Monitor(session, reviver(session.paths, None), load_themes(theme))


def text_of(app):
    return "\n".join(strip.text.rstrip() for strip in app.screen._compositor.render_strips())


def send(app, text):
    """What a terminal sends reaches the app in one piece, with no time to settle between the events."""
    parser = XTermParser()
    for event in [*parser.feed(text), *parser.feed("")]:
        event.set_sender(app)
        app.post_message(event)


def resize(app, width, height):
    app.post_message(events.Resize(Size(width, height), Size(width, height)))


async def handled(app):
    """This returns when the app has handled all that was sent, or has closed."""
    arrived = asyncio.Event()
    app.call_later(arrived.set)

    async def drain():
        await arrived.wait()
        await app.input_queue.join()

    draining = asyncio.create_task(drain())
    done, _ = await asyncio.wait([draining, app.task], timeout=60, return_when=asyncio.FIRST_COMPLETED)
    draining.cancel()
    assert done, "the screen hangs"


async def until(condition, describe, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, describe()
        await asyncio.sleep(0.03)


async def shows(app, *texts, without=()):
    await until(
        lambda: all(text in text_of(app) for text in texts) and not any(text in text_of(app) for text in without),
        lambda: text_of(app),
    )
    return text_of(app)
