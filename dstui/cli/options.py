"""The options of the commands that watch: from the command line, or else from the settings file."""

import os
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from dstui.cli.output import say
from dstui.common.errors import InputError
from dstui.common.frozen import frozen
from dstui.common.settings import default_theme, read_settings
from dstui.records.watch import WatchOptions


@frozen
class Options:
    run_dir: Path | None
    plain: bool
    theme: str | None
    default_theme: str | None
    bell: bool
    exit_on_end: bool
    given: WatchOptions  # on the command line
    orders: WatchOptions  # with the settings filled in

    @property
    def has_screen(self) -> bool:
        return not self.plain and os.isatty(0) and os.isatty(1) and os.isatty(2) and os.environ.get("TERM") != "dumb"


def options_from(arguments: Namespace) -> Options:
    settings, problems = read_settings()
    for problem in problems:
        say(f"warning: {problem}")
    given = WatchOptions(0, arguments.notify, arguments.hang_after, arguments.on_hang)
    orders = WatchOptions(0, settings.get("notify"), settings.get("hang_after"), settings.get("on_hang")).updated(given)
    orders = replace(orders, retries=settings.get("retry", 0) if arguments.retry is None else arguments.retry)
    orders = replace(orders, remote=settings.get("remote", True) and not arguments.no_remote)
    if orders.on_hang == "stop" and not orders.hang_after:
        raise InputError("--on-hang stop needs --hang-after: dstui ends no job on a limit that it has only guessed")
    if given.on_hang == "stop":
        given = replace(given, hang_after=orders.hang_after)
    themes = arguments.theme, default_theme(settings.get("theme"))
    exit_on_end = arguments.exit_on_end or settings.get("exit_on_end", False)
    return Options(arguments.run_dir, arguments.plain, *themes, settings.get("bell", True), exit_on_end, given, orders)
