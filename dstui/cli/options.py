"""The commands that watch take their options from the command line, or else from the settings file."""

import os
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from dstui.cli.output import say
from dstui.common.errors import InputError
from dstui.common.frozen import frozen
from dstui.common.settings import default_theme, read_settings
from dstui.records.watch import Resumes, WatchOptions


@frozen
class Options:
    run_dir: Path | None
    plain: bool
    theme: str | None
    default_theme: str | None
    bell: bool
    exit_on_end: bool
    given: WatchOptions  # on the command line
    watch_options: WatchOptions  # with the settings filled in

    @property
    def has_screen(self) -> bool:
        return not self.plain and os.isatty(0) and os.isatty(1) and os.isatty(2) and os.environ.get("TERM") != "dumb"


def options_from(arguments: Namespace) -> Options:
    settings, problems = read_settings()
    for problem in problems:
        say(f"warning: {problem}")
    given = WatchOptions(notify=arguments.notify, hang_after=arguments.hang_after, on_hang=arguments.on_hang)
    from_settings = WatchOptions(
        notify=settings.get("notify"), hang_after=settings.get("hang_after"), on_hang=settings.get("on_hang")
    )
    wants_dumps = arguments.flight_recorder
    watch_options = replace(
        from_settings.updated(given),
        retries=settings.get("retry", 0) if arguments.retry is None else arguments.retry,
        resumes=Resumes(
            limit=settings.get("resume", 0) if arguments.resume is None else arguments.resume,
            as_is=arguments.resume_as_is,
        ),
        remote=settings.get("remote", True) and not arguments.no_remote,
        flight_recorder=settings.get("flight_recorder", False) if wants_dumps is None else wants_dumps,
    )
    if watch_options.on_hang == "stop" and not watch_options.hang_after:
        raise InputError("--on-hang stop needs --hang-after: dstui ends no job on a limit that it has only guessed")
    if arguments.action == "run" and arguments.resume_as_is and not watch_options.resumes.limit:
        raise InputError("--resume-as-is needs --resume N, which says how often")
    if given.on_hang == "stop":
        given = replace(given, hang_after=watch_options.hang_after)
    return Options(
        run_dir=arguments.run_dir,
        plain=arguments.plain,
        theme=arguments.theme,
        default_theme=default_theme(settings.get("theme")),
        bell=settings.get("bell", True),
        exit_on_end=arguments.exit_on_end or settings.get("exit_on_end", False),
        given=given,
        watch_options=watch_options,
    )
