"""This module recovers a launch's command line, and tells whether two launches do the same work."""

import posixpath
import re

from dstui.common.clues import Launched, Spawned
from dstui.common.patterns import lazy_pattern
from dstui.diagnose.launches.launch import Launch
from dstui.job.command import JobCommand, shell_line
from dstui.job.command_lines import is_python, launcher_in, module_in, script_words, without_interpreter
from dstui.job.flags import Flags
from dstui.job.frameworks import own_command
from dstui.job.launcher_options import launched_words, launcher_flags, node_launcher_flags
from dstui.job.launchers import DEFAULT_PORT, split_command
from dstui.job.splitting import script_behind_a_prefix
from dstui.records.recording import CONSOLE_NAME, Process, Recording

# What a second try may change and still be the same work.
_RETRY_FLAGS = lazy_pattern(
    r"batch|accum|zero|offload|checkpointing|resume|load_(?:ckpt|checkpoint)|workers|port$|config|^--deepspeed$"
    r"|fp16|bf16|dtype|seq_len|length|attempt|retry|timeout|local[-_]rank"
)
_TRY_NUMBER = lazy_pattern(r"(?:attempt|retry|try|run)[-_.]?\d*|[\d:T_-]{8,}")
_STEP_NAME = lazy_pattern(r"(?:step|stage|phase)[-_]?\d+", re.IGNORECASE)


def command_of(launch: Launch, recording: Recording | None, runner: Process | None = None) -> JobCommand | None:
    script = _script(launch)
    if not recording:
        return _rebuilt(launch, script)
    if script[:1] == ("-m",) and launch.launchers:
        script = script[1:]  # deepspeed spells it --module
    outermost = runner or next(iter(launch.launchers), launch.solo)
    if not script and outermost:
        argv = outermost.seen.argv  # a launcher can fail before it has started a rank
        script = split_command(_as_typed(outermost)).script if launcher_in(argv) else _own_script(outermost, recording)
    return _typed(recording.started.command or (), script) or _built_by_a_wrapper(launch, recording, outermost, script)


def _own_script(process: Process, recording: Recording) -> tuple[str, ...]:
    """pyenv's `python` is a shell script at first, so what was typed counts for more than what was seen."""
    if process is recording.job and recording.started.command:
        typed = split_command(recording.started.command)
        if any(map(is_python, typed.launcher)) and not typed.written_in:
            return typed.script
    argv = process.seen.argv
    return script_behind_a_prefix(argv) or without_interpreter(argv)


def same_work(one: Launch, other: Launch) -> bool:
    if one.shares_its_launcher_with(other):
        return True
    places = {launch.ranks[0].seen.cwd for launch in (one, other) if launch.ranks}
    scripts = _essentials(_script(one)), _essentials(_script(other))
    purposes = _purposes(one), _purposes(other)
    has_same_script = not all(scripts) or scripts[0] == scripts[1]
    has_same_log = not all(purposes) or bool(purposes[0] & purposes[1])
    return len(places) <= 1 and has_same_script and has_same_log


def _typed(typed: tuple[str, ...], script: tuple[str, ...]) -> JobCommand | None:
    """It returns the user's own command, if that is the launch itself."""
    if command := own_command(typed):
        return command
    if not script:
        return None
    if (launcher := _before(typed, script)) is not None:
        return JobCommand(launcher, script)
    if script_words(typed) == script:  # the user gave --local_rank, and no launcher did
        return split_command(typed)
    return None


def _built_by_a_wrapper(
    launch: Launch, recording: Recording, outermost: Process | None, script: tuple[str, ...]
) -> JobCommand | None:
    if own := _own_command_of(outermost):
        launcher, script = own.launcher, own.script
    elif (words := _launcher_words(launch, outermost, script)) is not None:
        launcher = words
    elif starter := _starter_that_passes_on(outermost, recording, script):
        if outermost is recording.job:
            return starter
        launcher, script = starter.launcher, starter.script
    else:
        return None
    typed = recording.started.command
    directory = outermost.seen.cwd if outermost else None
    wrapper = outermost.seen.script if outermost else None
    if typed and directory == recording.started.cwd:
        directory = None
    if typed and not wrapper:
        wrapper = f"`{shell_line(typed)[:200]}`"
    return JobCommand(launcher, script, directory, wrapper)


def _starter_that_passes_on(
    process: Process | None, recording: Recording, script: tuple[str, ...]
) -> JobCommand | None:
    """The user's own program may start the ranks with another script. Its options are theirs if it hands them on."""
    if not process or len(script) < 2:
        return None
    typed = recording.started.command if process is recording.job else None
    command = split_command(typed or process.seen.argv)
    is_a_python_program = bool(command.launcher) and command.script[:1] != () and command.script[0].endswith(".py")
    return command if is_a_python_program and _before(command.script, script[1:]) else None


def _own_command_of(process: Process | None) -> JobCommand | None:
    """A framework's program may be the launcher itself, and its ranks then run another script."""
    command = own_command(process.seen.argv) if process else None
    if not command or launcher_in(command.argv):
        return None
    if command.script[0] == "-m":
        return command
    return JobCommand((), (posixpath.basename(command.script[0]), *command.script[1:]))


def _launcher_words(launch: Launch, outermost: Process | None, script: tuple[str, ...]) -> tuple[str, ...] | None:
    seen = _before(_as_typed(outermost), script) if outermost and script else None
    if seen is not None and not launcher_flags(seen).has("--world_info"):
        return seen
    rebuilt = _rebuilt(launch, script)
    return rebuilt.launcher if rebuilt else None


def _purposes(launch: Launch) -> set[tuple[str, ...]]:
    """Tries get a log each in one folder, or numbered folders. Steps get folders of their own, or say so."""
    found = set()
    for log in launch.logs:
        folder, name = posixpath.split(log.name)
        if not name.startswith(CONSOLE_NAME):
            found.add((_TRY_NUMBER.sub("", folder), *_STEP_NAME.findall(name)))
    return found


def _script(launch: Launch) -> tuple[str, ...]:
    recorded = [process.seen.argv for process in launch.ranks if process.seen.shell is None]
    for argv in (*recorded, *_printed_commands(launch)):
        if argv:
            return script_words(argv)
    for line in launch.all(Launched):
        if script := launched_words(node_launcher_flags(line.argv)):
            return script
    return ()


def _printed_commands(launch: Launch) -> list[tuple[str, ...]]:
    return [line.argv for line in launch.all(Spawned)] + [line.argv for line in launch.reports if line.argv]


def _essentials(script: tuple[str, ...]) -> list[str]:
    """These are the script's words without the options that a second try may change."""
    kept: list[str] = []
    for token in Flags(script).tokens:
        if not _RETRY_FLAGS.search(token.name):
            kept += script[token.start : token.end]
    return kept


def _before(argv: tuple[str, ...], script: tuple[str, ...]) -> tuple[str, ...] | None:
    """It returns the words before the script, if the command line ends in it."""
    return argv[: -len(script)] if argv[-len(script) :] == script else None


def _as_typed(process: Process) -> tuple[str, ...]:
    """`python /env/bin/deepspeed ...` was typed as `deepspeed ...`."""
    argv = process.seen.argv
    if not launcher_in(argv) or module_in(argv):
        return argv
    program, *arguments = without_interpreter(argv)
    return (posixpath.basename(program), *arguments)


def _rebuilt(launch: Launch, script: tuple[str, ...]) -> JobCommand | None:
    """It builds the deepspeed command from what its launcher printed."""
    printed = _printed_commands(launch)
    runner = next((line.argv for line in launch.all(Launched)), ())
    if not script or not (printed or runner):
        return None
    is_module = script[0] == "-m"
    options = _runner_options(node_launcher_flags(runner), printed, is_module)
    return JobCommand(("deepspeed", *_gpu_options(launch), *options), script[1:] if is_module else script)


def _gpu_options(launch: Launch) -> list[str]:
    slots = launch.slots
    if len(slots) > 1 or any(gpus != tuple(range(len(gpus))) for gpus in slots.values()):
        return ["--include", "@".join(f"{host}:{','.join(map(str, gpus))}" for host, gpus in slots.items())]
    return ["--num_gpus", str(launch.local_size)] if launch.local_size else []


def _runner_options(flags: Flags, printed: list[tuple[str, ...]], is_module: bool) -> list[str]:
    words = []
    if (port := flags.number("--master_port")) not in (None, DEFAULT_PORT):
        words.append(f"--master_port={port}")
    if flags.has("--no_local_rank") or (printed and script_words(printed[0]) == without_interpreter(printed[0])):
        words.append("--no_local_rank")
    if is_module or flags.has("--module"):
        words.append("--module")
    return words
