"""This module turns an edited job into a fix: its diff, its files, the line to paste and the command to rerun."""

import posixpath
import re
import zlib
from collections.abc import Iterable
from dataclasses import replace

from dstui.common.tokens import Kind
from dstui.job.command import JobCommand, quoted, shell_line
from dstui.job.config import JobConfig
from dstui.job.documents import Document
from dstui.job.edits import with_arguments_path, with_config_path, with_presets
from dstui.job.environment import is_env, with_assignments
from dstui.job.flags import Flags
from dstui.job.launchers import launcher_of
from dstui.records.diagnosis import Fix, Rerun


def changed(fix: Fix, before: JobConfig, after: JobConfig) -> Fix:
    after = with_presets(before, after)
    diff = _command_diff(before.command, after.command)
    diff += _document_diff(before.config, after.config)
    diff += _document_diff(before.arguments, after.arguments)
    diff += _document_diff(before.accelerate, after.accelerate)
    if after.printed != before.printed or not before.command or not after.command:
        diff += _document_diff(before.printed, after.printed, before.config_path or "the DeepSpeed config")
        where = "" if before.config_path else " Make the change where the script builds or reads its config."
        return replace(fix, detail=fix.detail + where, diff=tuple(diff), unattended=False)
    fix = replace(fix, diff=tuple(diff))
    if replace(after, command=before.command) == before:
        return _with_command(fix, before, after.command, [])
    if not before.fix_folder:
        return replace(fix, unattended=False)
    return _with_command(fix, before, *_new_files(before, after))


def _with_command(fix: Fix, before: JobConfig, new: JobCommand, files: list[tuple[str, str]]) -> Fix:
    if new.doubt:
        return replace(fix, detail=f"{fix.detail} {new.doubt}. Edit the command yourself.".strip(), doubt=new.doubt)
    if files and before.nodes > 1:
        fix = replace(fix, detail=f"{fix.detail} Every node must be able to read the new file.")
    fix = replace(fix, files=tuple(files))
    typed, old = before.typed, before.command
    if typed and old and old.written_in and (retyped := _within(typed, old, new)):
        return replace(fix, command=shell_line(retyped), rerun=Rerun(retyped))
    new = new.with_variables(_launch_variables(before, new))
    rerun = None if typed is None else Rerun(new.argv, new.directory, new.written_in)
    return replace(fix, detail=fix.detail + new.where_to_edit, command=new.line(), rerun=rerun)


def _launch_variables(job: JobConfig, command: JobCommand | None) -> dict[str, str]:
    """These stood before `dstui` or in a wrapper. Without them, a pasted command would start other ranks."""
    if not command or not job.framework.starts_ranks(job) or launcher_of(command):
        return {}
    names = [name for name in job.framework.launch_variables if name not in command.variables]
    return {name: value for name in names if (value := job.variable(name))}


def with_variables(fix: Fix, job: JobConfig, /, **values: str) -> Fix:
    """Variables reach the ranks through any wrapper, so this changes the command as it was typed."""
    if job.on_rocm:
        values = dict(_for_rocm(name, value, job) for name, value in values.items())
    assignments = " ".join(f"{name}={quoted(value)}" for name, value in values.items())
    diff = [f"- {name}={quoted(job.variables[name])}" for name in values if job.typed and name in job.variables]
    fix = replace(fix, diff=(*diff, *(f"+ {name}={quoted(value)}" for name, value in values.items())))
    if miss_other_hosts(job, values):
        fix = replace(
            fix, detail=f"{fix.detail} deepspeed does not pass this on to other nodes: put it in .deepspeed_env too."
        )
    if not (whole := job.whole):
        return replace(fix, command=f"export {assignments}")
    if job.command and job.command.argv == whole.argv:
        values = _launch_variables(job, job.command) | values
        assignments = " ".join(f"{name}={quoted(value)}" for name, value in values.items())
    argv = with_assignments(whole.argv, values)
    line = replace(whole, launcher=(), script=argv).line() if is_env(whole.argv) else whole.line(assignments)
    return replace(fix, command=line, rerun=_rerun(job, argv))


def _for_rocm(name: str, value: str, job: JobConfig) -> tuple[str, str]:
    if name == "CUDA_LAUNCH_BLOCKING":
        return "AMD_SERIALIZE_KERNEL", "3"
    # ROCm heeds these two under either name, so one that the job has is changed where it is.
    if name in ("CUDA_VISIBLE_DEVICES", "PYTORCH_CUDA_ALLOC_CONF") and job.variable(name) is None:
        return name.replace("CUDA", "HIP"), value
    return name, value


def miss_other_hosts(job: JobConfig, variables: Iterable[str]) -> bool:
    if job.nodes == 1 or not job.command or launcher_of(job.command) != "deepspeed":
        return False
    return not all(name.startswith(("NCCL", "PYTHON")) for name in variables)


def with_fresh_ops(fix: Fix, job: JobConfig) -> Fix:
    assignment = 'TORCH_EXTENSIONS_DIR="$(mktemp -d)"'
    fix = replace(fix, diff=(f"+ {assignment}",))
    if not job.whole:
        return replace(fix, command=f"export {assignment}")
    argv = ("sh", "-c", f'{assignment} exec "$@"', "sh", *job.whole.argv)
    return replace(fix, command=job.whole.line(assignment), rerun=_rerun(job, argv))


def with_limit(fix: Fix, job: JobConfig, option: str, old: int | None, new: str) -> Fix:
    """`new` is shell text for `ulimit`."""
    raising = f"ulimit {option} {new}"
    removed = [] if old is None else [f"- ulimit {option} {old}"]
    fix = replace(fix, diff=(*removed, f"+ {raising}"))
    if not job.whole:
        return replace(fix, command=raising)
    argv = ("sh", "-c", f'{raising} && exec "$@"', "sh", *job.whole.argv)
    return replace(fix, command=f"{raising} && {job.whole.line()}", rerun=_rerun(job, argv))


def _rerun(job: JobConfig, argv: tuple[str, ...]) -> Rerun | None:
    return Rerun(argv, job.whole.directory, job.whole.written_in) if job.typed is not None and job.whole else None


def _new_files(before: JobConfig, after: JobConfig) -> tuple[JobCommand, list[tuple[str, str]]]:
    """It returns the command that names them, and each one's path and text. Each is named in the next."""
    files: list[tuple[str, str]] = []

    def written(document: Document, suffix: str) -> str:
        stem = re.sub(r"-[0-9a-f]{8}$", "", posixpath.splitext(posixpath.basename(document.name))[0])
        text = replace(document, name=suffix).text()
        files.append((f"{before.fix_folder}/{stem[:80]}-{zlib.crc32(text.encode()):08x}{suffix}", text))
        return files[-1][0]

    if after.config and _needs_file(before.config, after.config):
        after = with_config_path(after, written(after.config, ".json"))
    if after.accelerate and _needs_file(before.accelerate, after.accelerate):
        path = written(after.accelerate, posixpath.splitext(after.accelerate.name)[1] or ".yaml")
        after = after.framework.with_launcher_option(after, "--config_file", path)
    if after.arguments and _needs_file(before.arguments, after.arguments):
        after = with_arguments_path(after, written(after.arguments, posixpath.splitext(after.arguments.name)[1]))
    assert after.command
    return after.command, files


def _needs_file(before: Document | None, after: Document) -> bool:
    return after != before and not after.is_preset


def _within(typed: tuple[str, ...], old: JobCommand, new: JobCommand) -> tuple[str, ...] | None:
    """It returns the edited typed command, where that holds the launch once as the text of `sh -c`."""
    whole_words = rf"(?<![^\s;&|(]){re.escape(shell_line(old.argv))}(?=\s*(?:$|[;&|)<>\n]|\d>))"
    places = [(index, found) for index, word in enumerate(typed) for found in re.finditer(whole_words, word)]
    line = shell_line(new.argv)
    if len(places) != 1 or not re.fullmatch(r"-\w*c", typed[places[0][0] - 1]) or "$'" in line:
        return None
    index, found = places[0]
    return *typed[:index], typed[index][: found.start()] + line + typed[index][found.end() :], *typed[index + 1 :]


def _command_diff(before: JobCommand | None, after: JobCommand | None) -> list[str]:
    """The lines of one option stand together."""
    old, new = _arguments(before), _arguments(after)
    by_option: dict[str, list[str]] = {}
    for sign, side, other_side in (("-", old, new), ("+", new, old)):
        for argument in side:
            if argument not in other_side:
                by_option.setdefault(re.split("[ =]", argument)[0], []).append(f"{sign} {argument}")
    return [line for lines in by_option.values() for line in lines]


def _arguments(command: JobCommand | None) -> list[str]:
    """It returns each option with its values, and each other argument."""
    parts: list[Flags] = [command.launcher_flags, command.flags] if command else []
    lines = [f"{name}={quoted(value)}" for name, value in command.variables.items()] if command else []
    for flags in parts:
        places = dict.fromkeys((token.start, token.end) for token in flags.tokens if token.kind is not Kind.SEPARATOR)
        lines += [shell_line(flags.words[start:end]) for start, end in places]
    return lines


def _document_diff(before: Document | None, after: Document | None, name: str = "") -> list[str]:
    if before == after or not after or after.is_preset:
        return []
    if not name:
        name = after.name if before else "a new DeepSpeed config"
    old = before.values() if before else {}
    return [f"@ {name}", *_values_diff(old, after.values())]


def _values_diff(old: dict[str, str], new: dict[str, str]) -> list[str]:
    lines = []
    for key in old | new:
        if not key or old.get(key) == new.get(key):
            continue
        if key in old:
            lines.append(f"- {key}: {old[key]}")
        if key in new:
            lines.append(f"+ {key}: {new[key]}")
    return lines
