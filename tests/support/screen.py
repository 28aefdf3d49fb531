"""The monitor under Textual's Pilot."""

import asyncio
import time

from dstui.recorder.keeper import Keeper
from dstui.session.session import Session
from dstui.ui.app import Monitor
from dstui.ui.themes import load_themes


class Onlooker(Keeper):
    """For a simulated recording, which has no job to keep a recorder for."""

    def tend(self, attempt, *_):
        return attempt


def monitor(path, keeper=Keeper, theme=None):
    session = Session.open([path], keep_lines=True)
    return Monitor(session, keeper(session.paths, None), load_themes(theme))


def text_of(app):
    return "\n".join(strip.text.rstrip() for strip in app.screen._compositor.render_strips())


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
