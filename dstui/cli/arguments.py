"""This module defines and parses the command line."""

import argparse
import math
import re
from pathlib import Path
from typing import NoReturn

from dstui import __version__
from dstui.common.errors import InputError

_USAGE = """dstui [OPTIONS] -- CMD...     start CMD under a detached recorder, and watch it
       dstui [OPTIONS] PATH...       watch log files, a log directory or a run directory
       dstui [OPTIONS] --pid PID     watch a job that is already running
       dstui                         choose among your running jobs and recent runs
       dstui diagnose PATH...        print the diagnosis
       dstui report PATH [-o FILE]   write a report without secrets: Markdown, or a page for .html
       dstui metrics PATH            draw every curve of a run, a log or an output folder; also --json, --csv
       dstui compare PATH PATH...    put runs side by side, with the settings that differ
       dstui profile RUN             sample a running job, and say where its time goes; also --pid PID
       dstui doctor [-- CMD...]      check this machine and CMD's settings, without starting it
       dstui stop RUN                end a recorded job and all its processes
       dstui resume RUN [--dry-run]  go on from the last whole checkpoint of a job that has ended
       dstui list | status | prune   list the runs; one line for a status bar; delete old runs
       dstui notify [CMD_OR_URL]     send a test notification
       dstui signatures [PATH...]    check your own signatures against their examples
       dstui completion SHELL        print the completion script for bash, zsh or fish
       dstui demo                    run and watch a small job that really fails"""
_EXAMPLES = """examples:
  dstui -- deepspeed --num_gpus 8 main.py --zero_stage 2
  dstui --resume 3 --hang-after 900 --notify https://hooks.slack.com/... -- bash run.sh
  dstui output/actor-models/1.3b
  dstui doctor -- torchrun --nproc_per_node 8 train.py
  kubectl logs trainer-0 | dstui diagnose - --json"""
_PROGRAMS = ("deepspeed", "torchrun", "accelerate", "python", "python3", "bash", "sh")
_PID_STANDS_ALONE = "--pid finds the logs by itself: give no path and no command"
_VALUE_OPTIONS = (
    "--seconds",
    "--run-dir",
    "--theme",
    "--retry",
    "--resume",
    "--pid",
    "--notify",
    "--hang-after",
    "--on-hang",
)
_LATER_COMMANDS = (
    "metrics",
    "compare",
    "profile",
    "notify",
    "resume",
)  # alone, such a word opened a file of that name before it was a command


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    own, command = _split_at_dashes(argv)
    position = _first_word(own)
    name = None if position is None else own[position]
    if position is not None and name in _SUBCOMMANDS and not _is_a_path(own, position):
        return _parse_subcommand(name, argv[:position] + argv[position + 1 :])
    if command is None and name in _PROGRAMS and not Path(name).exists():
        raise InputError(f"to start a command, put -- before it: dstui -- {name} ...")
    return _parse_watching(own, command)


def _split_at_dashes(argv: list[str]) -> tuple[list[str], list[str] | None]:
    """It returns dstui's own arguments, and those after `--` if that is there."""
    if "--" not in argv:
        return argv, None
    dashes = argv.index("--")
    return argv[:dashes], argv[dashes + 1 :]


def _first_word(own: list[str]) -> int | None:
    """It returns the position of the first argument that is neither an option nor an option's value."""
    for position, word in enumerate(own):
        is_value = position > 0 and own[position - 1] in _VALUE_OPTIONS
        if not word.startswith("-") and not is_value:
            return position
    return None


def _is_a_path(own: list[str], position: int) -> bool:
    name, rest = own[position], own[position + 1 :]
    is_alone = _first_word(rest) is None and not any(word.startswith("--pid") for word in own)
    return name in _LATER_COMMANDS and is_alone and Path(name).exists()


def _parse_subcommand(name: str, argv: list[str]) -> argparse.Namespace:
    parser = _Parser(prog=f"dstui {name}", allow_abbrev=False)
    _SUBCOMMANDS[name](parser)
    own, command = _split_at_dashes(argv)
    if name == "doctor":
        return parser.parse_args(own, argparse.Namespace(action=name, command=command or []))
    if command is None:
        return parser.parse_intermixed_args(argv, argparse.Namespace(action=name))
    return parser.parse_args(argv, argparse.Namespace(action=name))


def _parse_watching(own: list[str], command: list[str] | None) -> argparse.Namespace:
    parser = _Parser(
        prog="dstui",
        usage=_USAGE,
        description="Watch a DeepSpeed job. When it dies, see which rank, when, why, and what to do.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    _main_options(parser)
    arguments = parser.parse_intermixed_args(own, argparse.Namespace(command=command))
    if command is not None:
        _check_start(parser, arguments, command)
        arguments.action = "run"
    else:
        _check_attach(parser, arguments)
        arguments.action = "attach" if arguments.paths or arguments.pid else "pick"
    return arguments


def _check_start(parser: _Parser, arguments: argparse.Namespace, command: list[str]) -> None:
    if not command or not command[0]:
        parser.error("no command after --")
    if arguments.paths:
        parser.error(f"{arguments.paths[0]} stands before --: give paths to watch or a command to start, not both")
    if arguments.pid:
        parser.error(_PID_STANDS_ALONE)


def _check_attach(parser: _Parser, arguments: argparse.Namespace) -> None:
    if arguments.pid and arguments.paths:
        parser.error(_PID_STANDS_ALONE)
    if arguments.retry:
        parser.error("--retry needs a command: dstui does not know all that an attached job was started with")
    if arguments.resume or arguments.resume_as_is:
        parser.error("--resume needs a command. For a job that has ended, there is `dstui resume RUN`")


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)


def _seconds(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is no number of 0 or more")


def _pid(text: str) -> int:
    if not text.isascii() or not text.isdigit() or not 0 < int(text[:12]) < 1 << 31:
        raise argparse.ArgumentTypeError(f"{text!r} is no pid")
    return int(text)


def _some_seconds(text: str) -> float:
    if not _seconds(text):
        raise argparse.ArgumentTypeError("it must be above 0")
    return float(text)


def _count(text: str) -> int:
    if not text.isascii() or not text.isdigit() or len(text) > 4:
        raise argparse.ArgumentTypeError(f"{text!r} is no count")
    return int(text)


def _main_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", type=_path, help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=f"dstui {__version__}")
    parser.add_argument("--pid", type=_pid, help="record and watch a running job, from its launcher's or a rank's pid")
    _watch_options(parser)


def _watch_options(parser: argparse.ArgumentParser) -> None:
    default = "a new folder under $XDG_STATE_HOME/dstui/runs"
    parser.add_argument("--run-dir", type=_path, metavar="DIR", help=f"record into DIR (default: {default})")
    _job_options(parser)


def _job_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plain", action="store_true", help="no full screen (the default without a terminal)")
    parser.add_argument(
        "--theme", metavar="NAME", help="dark, light, high-contrast, colour-blind, 16-colour, or your own"
    )
    parser.add_argument("--exit-on-end", action="store_true", help="leave the full screen when the job ends")
    parser.add_argument(
        "--no-remote", action="store_true", help="start no recorder on the other hosts of a deepspeed hostfile"
    )
    parser.add_argument(
        "--retry",
        type=_count,
        metavar="N",
        help="after a failure that has a safe fix, run again with it, at most N times",
    )
    parser.add_argument(
        "--resume",
        type=_count,
        metavar="N",
        help="after a failure that a restart can get past, go on from the last whole checkpoint, "
        "at most N times in a row without a newer one",
    )
    parser.add_argument(
        "--resume-as-is",
        action="store_true",
        help="resume with the command unchanged: it finds its checkpoint itself, or in $DSTUI_CHECKPOINT",
    )
    parser.add_argument(
        "--hang-after",
        type=_some_seconds,
        metavar="SECONDS",
        help="call the job hung after so long without progress (default: learned from its pace)",
    )
    parser.add_argument(
        "--flight-recorder",
        action=argparse.BooleanOptionalAction,
        help="set torch's variables for dumps of the job's collectives, at a timeout or a hang",
    )
    parser.add_argument(
        "--on-hang", choices=("watch", "stop"), help="stop saves the stacks and ends the job; it needs --hang-after"
    )
    parser.add_argument(
        "--notify",
        metavar="CMD_OR_URL",
        help="on a failure, hang, warning or finish, tell Slack, Discord, Teams, Feishu or ntfy, "
        "or send the diagnosis as JSON to a command or another URL",
    )


def _completion(parser: argparse.ArgumentParser) -> None:
    parser.description = 'Print a completion script. In ~/.bashrc or ~/.zshrc: eval "$(dstui completion bash)"'
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def options_by_command() -> dict[str, list[str]]:
    """The empty name stands for watching."""
    found = {}
    for name, define in {"": _main_options, **_SUBCOMMANDS}.items():
        parser = _Parser()
        define(parser)
        found[name] = re.findall(r"^  (?:-\w(?: \w+)?, )?(--[\w-]+)", parser.format_help(), re.MULTILINE)
    return found


def _demo(parser: argparse.ArgumentParser) -> None:
    parser.description = "Run and watch a small bundled job that really fails. It needs no GPU and no torch."
    _watch_options(parser)


def _diagnose(parser: argparse.ArgumentParser) -> None:
    parser.description = "Print the diagnosis. Exits 0 for no failure, 1 for a failure, 2 for input it cannot use."
    help_text = "log files, a log directory or a run directory; - reads standard input"
    parser.add_argument("paths", nargs="+", type=_path, metavar="PATH", help=help_text)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _report(parser: argparse.ArgumentParser) -> None:
    parser.description = "Write a report for an issue tracker, with tokens, keys and passwords removed."
    help_text = "log files, a log directory or a run directory; - reads standard input"
    parser.add_argument("paths", nargs="+", type=_path, metavar="PATH", help=help_text)
    help_text = "a page with charts for .html, or else Markdown (default: Markdown on standard output)"
    parser.add_argument("-o", "--output", type=_path, metavar="FILE", help=help_text)


def _metrics(parser: argparse.ArgumentParser) -> None:
    parser.description = "Draw or print every series that a job has reported. Exits 2 for input without any."
    help_text = "a run directory, a log, a job's output folder or one metric file; - reads standard input"
    parser.add_argument("path", type=_path, metavar="PATH", help=help_text)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print one JSON object")
    form.add_argument("--csv", action="store_true", help="print the columns series, step and value")
    parser.add_argument("--only", metavar="TEXT", help="keep the series with this text in their name")


def _compare(parser: argparse.ArgumentParser) -> None:
    parser.description = "Put runs side by side: their figures, the settings and versions that differ, and the curves."
    help_text = "two or more run directories, logs or output folders"
    parser.add_argument("paths", nargs="*", type=_path, metavar="PATH", help=help_text)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    help_text = "draw the series with TEXT in their name (default: the loss and the evaluation loss)"
    parser.add_argument("--only", action="append", default=[], metavar="TEXT", help=help_text)


def _profile(parser: argparse.ArgumentParser) -> None:
    parser.description = "Sample a running job without pausing it, and say where its time goes."
    parser.add_argument("run", nargs="?", type=_path, metavar="RUN", help="its run directory, or that directory's name")
    parser.add_argument("--pid", type=_pid, help="in place of RUN: its launcher, its wrapper, or a single process")
    parser.add_argument(
        "--seconds", type=_length_of_profile, metavar="S", help="how long to sample, at most 600 (default: 20)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _length_of_profile(text: str) -> float:
    from dstui.records.profile import MOST_SECONDS

    if not 0 < _seconds(text) <= MOST_SECONDS:
        raise argparse.ArgumentTypeError(f"it must be above 0, and at most {MOST_SECONDS}")
    return float(text)


def _doctor(parser: argparse.ArgumentParser) -> None:
    parser.usage = "dstui doctor [--json] [--collective] [--no-remote] [-- CMD...]"
    parser.description = "Check this machine, and CMD's settings, without starting it. Exits 1 if a check fails."
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--collective", action="store_true", help="also run a small real all-reduce through CMD's launcher"
    )
    parser.add_argument("--no-remote", action="store_true", help="do not check the other hosts of CMD's hostfile")


def _stop(parser: argparse.ArgumentParser) -> None:
    parser.description = "End a recorded job and all its processes: SIGTERM, then SIGKILL."
    parser.add_argument("run", type=_path, metavar="RUN", help="its run directory, or that directory's name")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")
    parser.add_argument("--grace", type=_seconds, metavar="SECONDS", help="time between the two signals (default: 10)")


def _resume(parser: argparse.ArgumentParser) -> None:
    parser.description = "Go on from the last whole checkpoint of a job that has ended. Exits 2 if dstui declines."
    parser.add_argument("run", type=_path, metavar="RUN", help="its run directory, or that directory's name")
    parser.add_argument("--dry-run", action="store_true", help="print the command, and start nothing")
    parser.set_defaults(run_dir=None)
    _job_options(parser)


def _list(parser: argparse.ArgumentParser) -> None:
    parser.description = "List your running jobs and recorded runs, with their verdicts."
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _status(parser: argparse.ArgumentParser) -> None:
    parser.description = "Print one line, such as for tmux: set -g status-right '#(dstui status)'"
    parser.add_argument(
        "run",
        nargs="?",
        type=_path,
        metavar="RUN",
        help="default: the running job that most needs you, or else the latest run",
    )


def _prune(parser: argparse.ArgumentParser) -> None:
    parser.description = "Delete old finished runs from the default folder, after listing them and asking."
    parser.add_argument("--older-than", type=_seconds, default=30, metavar="DAYS", help="default: 30")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")


def _notify(parser: argparse.ArgumentParser) -> None:
    parser.description = "Send a test notification. Exits 0 if it is accepted, 1 if not, 2 with nothing to send to."
    help_text = "as for --notify; ntfy+https://... names the service of any URL (default: notify in settings.toml)"
    parser.add_argument("target", nargs="?", metavar="CMD_OR_URL", help=help_text)


def _signatures(parser: argparse.ArgumentParser) -> None:
    parser.description = "Check your own signatures against their examples. Exits 1 if one is wrong."
    help_text = "TOML files or folders (default: $XDG_CONFIG_HOME/dstui/signatures)"
    parser.add_argument("paths", nargs="*", type=_path, metavar="PATH", help=help_text)


_SUBCOMMANDS = {
    "signatures": _signatures,
    "demo": _demo,
    "completion": _completion,
    "diagnose": _diagnose,
    "report": _report,
    "metrics": _metrics,
    "compare": _compare,
    "profile": _profile,
    "doctor": _doctor,
    "stop": _stop,
    "resume": _resume,
    "list": _list,
    "status": _status,
    "prune": _prune,
    "notify": _notify,
}
