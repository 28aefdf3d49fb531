"""The entry point. Commands are imported when they are chosen, so `diagnose` never loads the screen."""

import gc
import sys
from collections.abc import Sequence

from dstui.cli.arguments import parse_arguments
from dstui.cli.output import say
from dstui.common.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(50_000)  # start-up makes many objects and no garbage
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except InputError as error:
        say(str(error))
        return error.exit_status
    except KeyboardInterrupt:
        return 130


def _dispatch(argv: list[str]) -> int:
    if argv == ["--node"]:
        from dstui.cli import node

        node.main()
        return 0
    arguments = parse_arguments(argv)
    if arguments.action == "diagnose":
        from dstui.cli.diagnose import diagnose_command

        return diagnose_command(arguments.paths, arguments.json)
    if arguments.action == "report":
        from dstui.cli.report import report_command

        return report_command(arguments.paths, arguments.output)
    if arguments.action == "doctor":
        from dstui.cli.doctor import doctor_command

        return doctor_command(arguments.command, arguments.json, arguments.collective, not arguments.no_remote)
    if arguments.action == "completion":
        from dstui.cli.completion import completion_command

        return completion_command(arguments.shell)
    if arguments.action == "stop":
        from dstui.cli.stop import stop_command

        return stop_command(arguments.run, arguments.yes, arguments.grace)
    if arguments.action == "signatures":
        from dstui.cli.signatures import signatures_command

        return signatures_command(arguments.paths)
    if arguments.action in ("list", "status", "prune"):
        from dstui.cli import runs

        if arguments.action == "prune":
            return runs.prune_command(arguments.older_than, arguments.yes)
        return runs.list_command(arguments.json) if arguments.action == "list" else runs.status_command(arguments.run)
    from dstui.cli import watch
    from dstui.cli.options import options_from

    options = options_from(arguments)
    if arguments.action == "demo":
        return watch.demo_command(options)
    if arguments.action == "run":
        return watch.run_command(arguments.command, options)
    if arguments.action == "pick":
        return watch.pick_command(options)
    return watch.attach_command(arguments.paths, arguments.pid, options)
