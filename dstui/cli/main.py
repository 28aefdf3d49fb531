"""This is the entry point. Commands are imported when they are chosen, so `diagnose` never loads the screen."""

import atexit
import gc
import sys
from argparse import Namespace
from collections.abc import Sequence

from dstui.cli.arguments import parse_arguments
from dstui.cli.output import say
from dstui.common.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(50_000)  # start-up makes many objects and no garbage
    atexit.register(gc.freeze)  # and collecting them at the exit would take longer than a small diagnosis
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
    return _run(parse_arguments(argv))


def _run(arguments: Namespace) -> int:
    match arguments.action:
        case "diagnose":
            from dstui.cli.diagnose import diagnose_command

            return diagnose_command(arguments.paths, arguments.json)
        case "report":
            from dstui.cli.report import report_command

            return report_command(arguments.paths, arguments.output)
        case "metrics":
            from dstui.cli.metrics import metrics_command

            return metrics_command(arguments.path, arguments.json, arguments.csv, arguments.only)
        case "compare":
            from dstui.cli.compare import compare_command

            return compare_command(arguments.paths, arguments.json, arguments.only)
        case "profile":
            from dstui.cli.profile import profile_command

            return profile_command(arguments.run, arguments.pid, arguments.seconds, arguments.json)
        case "doctor":
            from dstui.cli.doctor import doctor_command

            return doctor_command(arguments.command, arguments.json, arguments.collective, not arguments.no_remote)
        case "completion":
            from dstui.cli.completion import completion_command

            return completion_command(arguments.shell)
        case "stop":
            from dstui.cli.stop import stop_command

            return stop_command(arguments.run, arguments.yes, arguments.grace)
        case "notify":
            from dstui.cli.notify import notify_command

            return notify_command(arguments.target)
        case "signatures":
            from dstui.cli.signatures import signatures_command

            return signatures_command(arguments.paths)
        case "list":
            from dstui.cli.runs import list_command

            return list_command(arguments.json)
        case "status":
            from dstui.cli.runs import status_command

            return status_command(arguments.run)
        case "prune":
            from dstui.cli.runs import prune_command

            return prune_command(arguments.older_than, arguments.yes)
        case _:
            return _watch(arguments)


def _watch(arguments: Namespace) -> int:
    gc.disable()  # until the first screen is drawn, which collecting would delay by a twentieth
    from dstui.cli import watch
    from dstui.cli.options import options_from

    options = options_from(arguments)
    if not options.has_screen:
        gc.enable()
    match arguments.action:
        case "demo":
            return watch.demo_command(options)
        case "run":
            return watch.run_command(arguments.command, options)
        case "resume":
            from dstui.cli.resume import resume_command

            return resume_command(arguments.run, arguments.dry_run, options)
        case "pick":
            return watch.pick_command(options)
        case _:
            return watch.attach_command(arguments.paths, arguments.pid, options)
