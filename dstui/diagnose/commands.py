"""Recover a launch's command line, and tell whether two launches do the same work."""

import os
import re

from dstui.common.clues import Launched, Spawned
from dstui.diagnose.launch import Launch
from dstui.job.command import JobCommand, shell_line
from dstui.job.command_lines import launcher_in, module_in, script_words, without_interpreter
from dstui.job.flags import Flags
from dstui.job.frameworks import own_command
from dstui.job.launcher_options import launched_words, launcher_flags, node_launcher_flags
from dstui.job.launchers import DEFAULT_PORT, split_command
from dstui.records.recording import CONSOLE_NAME, Process, Recording

# What a second try may change and still be the same work.
_RETRY_FLAGS = re.compile(
    r"batch|accum|zero|offload|checkpointing|resume|load_(?:ckpt|checkpoint)|workers|port$|config|^--deepspeed$"
    r"|fp16|bf16|dtype|seq_len|length|attempt|retry|timeout|local[-_]rank"
)
_TRY_NUMBER = re.compile(r"(?:attempt|retry|try|run)[-_.]?\d*|[\d:T_-]{8,}")
_STEP_NAME = re.compile(r"(?:step|stage|phase)[-_]?\d+", re.IGNORECASE)


def command_of(launch: Launch, recording: Recording | None, runner: Process | None = None) -> JobCommand | None:
    script = _script(launch)
    if not recording:
        return _rebuilt(launch, script)
    typed = recording.started.command or ()
    script = script[1:] if script[:1] == ("-m",) and launch.launchers else script  # deepspeed spells it --module
    outermost = runner or next(iter(launch.launchers), launch.solo)
    if own := own_command(typed):
        return own
    if not script and outermost:
        script = without_interpreter(outermost.seen.argv)
    if script and (launcher := _before(typed, script)) is not None:
        return JobCommand(launcher, script)
    if script and script_words(typed) == script:  # the user gave --local_rank, and no launcher did
        return split_command(typed)
    cwd = outermost.seen.cwd if outermost else None
    place = cwd if cwd != recording.started.cwd or not typed else None
    wrapper = (outermost.seen.script if outermost else None) or (f"`{shell_line(typed)[:200]}`" if typed else None)
    launcher = _before(_as_typed(outermost), script) if outermost and script else None
    if launcher is None or launcher_flags(launcher).has("--world_info"):
        rebuilt = _rebuilt(launch, script)
        launcher = rebuilt.launcher if rebuilt else None
    return None if launcher is None else JobCommand(launcher, script, place, wrapper)


def same_work(one: Launch, other: Launch) -> bool:
    if one.launchers and other.launchers and one.launchers[-1] is other.launchers[-1]:
        return True  # the launcher restarted its ranks
    places = {launch.ranks[0].seen.cwd for launch in (one, other) if launch.ranks}
    scripts = [_essentials(_script(launch)) for launch in (one, other)]
    names = [
        [log.name for log in launch.logs if not os.path.basename(log.name).startswith(CONSOLE_NAME)]
        for launch in (one, other)
    ]
    redirected = [set(map(_purpose, group)) for group in names]
    same_log = not all(redirected) or bool(redirected[0] & redirected[1])
    return len(places) <= 1 and (not all(scripts) or scripts[0] == scripts[1]) and same_log


def _purpose(log: str) -> tuple[str, ...]:
    """Tries get a log each in one folder, or numbered folders. Steps get folders of their own, or say so."""
    folder, name = os.path.split(log)
    return _TRY_NUMBER.sub("", folder), *_STEP_NAME.findall(name)


def _script(launch: Launch) -> tuple[str, ...]:
    recorded = [process.seen.argv for process in launch.ranks if process.seen.shell is None]
    printed = [line.argv for line in launch.all(Spawned)] + [line.argv for line in launch.reports]
    if argv := next(filter(None, recorded + printed), None):
        return script_words(argv)
    for line in launch.all(Launched):
        if script := launched_words(node_launcher_flags(line.argv)):
            return script
    return ()


def _essentials(script: tuple[str, ...]) -> list[str]:
    """The script's words without the options that a second try may change."""
    kept: list[str] = []
    for token in Flags(script).tokens:
        if not _RETRY_FLAGS.search(token.name):
            kept += script[token.start : token.end]
    return kept


def _before(argv: tuple[str, ...], script: tuple[str, ...]) -> tuple[str, ...] | None:
    """The words before the script, if the command line ends in it."""
    return argv[: -len(script)] if argv[-len(script) :] == script else None


def _as_typed(process: Process) -> tuple[str, ...]:
    """`python /env/bin/deepspeed ...` was typed as `deepspeed ...`."""
    argv = process.seen.argv
    words = without_interpreter(argv)
    if not launcher_in(argv) or module_in(argv):
        return argv
    return (os.path.basename(words[0]), *words[1:])


def _rebuilt(launch: Launch, script: tuple[str, ...]) -> JobCommand | None:
    """The deepspeed command, from what its launcher printed."""
    printed = [line.argv for line in launch.all(Spawned)] + [line.argv for line in launch.reports if line.argv]
    runner = next((line.argv for line in launch.all(Launched)), ())
    if not script or not (printed or runner):
        return None
    words = ["deepspeed"]
    slots = launch.layout.slots if launch.layout and launch.layout.slots else {}
    if len(slots) > 1 or any(gpus != tuple(range(len(gpus))) for gpus in slots.values()):
        words += ["--include", "@".join(f"{host}:{','.join(map(str, gpus))}" for host, gpus in slots.items())]
    elif launch.local_size:
        words += ["--num_gpus", str(launch.local_size)]
    options = node_launcher_flags(runner)
    if (port := options.number("--master_port")) not in (None, DEFAULT_PORT):
        words.append(f"--master_port={port}")
    if options.has("--no_local_rank") or (printed and script_words(printed[0]) == without_interpreter(printed[0])):
        words.append("--no_local_rank")
    if script[0] == "-m" or options.has("--module"):
        words.append("--module")
    return JobCommand(tuple(words), script[1:] if script[0] == "-m" else script)
