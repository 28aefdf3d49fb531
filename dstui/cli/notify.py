"""`dstui notify` sends a test message, so that a wrong URL shows before a job fails."""

import os
import socket

from dstui.cli.output import STDOUT, say, write_line
from dstui.common.errors import InputError
from dstui.common.home import configuration_folder
from dstui.common.settings import read_settings
from dstui.report.notification import trial_message
from dstui.watcher.notify import deliver
from dstui.watcher.services.choose import service_for


def notify_command(given: str | None) -> int:
    target = _from_settings() if given is None else given
    if not target.strip():
        settings = configuration_folder() / "settings.toml"
        raise InputError(f'there is nothing to send to: give a command or a URL, or put notify = "..." in {settings}')
    found = service_for(target)
    form = found[0].form if found else "JSON on the command's standard input"
    write_line(STDOUT, f"Sending a test as {form}.")
    problem = deliver(target, trial_message(socket.gethostname()), os.curdir, None, shows_errors=True)
    if problem:
        say(f"the test was not delivered: {problem.text}. {problem.advice}")
        return 1
    write_line(STDOUT, "It was accepted. Check that it has arrived.")
    return 0


def _from_settings() -> str:
    settings, problems = read_settings()
    for problem in problems:
        say(f"warning: {problem}")
    return str(settings.get("notify", ""))
