"""Turn an edited job into a fix: its diff, the files to write, the line to paste and the command to rerun."""

import os
import re
import zlib
from dataclasses import replace

from dstui.job.command import JobCommand, quoted, shell_line
from dstui.job.config import JobConfig
from dstui.job.documents import Document
from dstui.job.edits import with_arguments_path, with_config_path
from dstui.job.environment import is_env, with_assignments
from dstui.job.flags import Flags
from dstui.job.launchers import launcher_of
from dstui.records.diagnosis import Fix, Rerun


def changed(fix: Fix, before: JobConfig, after: JobConfig) -> Fix:
    diff = _command_diff(before.command, after.command)
    for kind in ("config", "arguments", "accelerate"):
        diff += _document_diff(getattr(before, kind), getattr(after, kind))
    if after.printed != before.printed or not before.command or not after.command:
        diff += _document_diff(before.printed, after.printed, before.config_path or "the DeepSpeed config")
        where = "" if before.config_path else " Make the change where the script builds or reads its config."
        return replace(fix, detail=fix.detail + where, diff=tuple(diff), unattended=False)
    files: list[tuple[str, str]] = []
    if replace(after, command=before.command) != before:
        if not before.fix_folder:
            return replace(fix, diff=tuple(diff), unattended=False)
        after = _with_new_files(before, after, files)
    assert after.command
    fix = replace(fix, diff=tuple(diff))
    if doubt := after.command.doubt:
        return replace(fix, detail=f"{fix.detail} {doubt}. Edit the command yourself.".strip(), doubt=doubt)
    if files and before.nodes > 1:
        fix = replace(fix, detail=f"{fix.detail} Every node must be able to read the new file.")
    return _with_command(replace(fix, files=tuple(files)), before.typed, before.command, after.command)


def _with_command(fix: Fix, typed: tuple[str, ...] | None, old: JobCommand, new: JobCommand) -> Fix:
    if typed and old.written_in and (retyped := _within(typed, old, new)):
        return replace(fix, command=shell_line(retyped), rerun=Rerun(retyped))
    rerun = None if typed is None else Rerun(new.argv, new.directory, new.written_in)
    return replace(fix, detail=fix.detail + new.where_to_edit, command=new.line(), rerun=rerun)


def with_variables(fix: Fix, job: JobConfig, **values: str) -> Fix:
    """Variables reach the ranks through any wrapper, so this changes the command as it was typed."""
    assignments = " ".join(f"{name}={quoted(value)}" for name, value in values.items())
    diff = [f"- {name}={quoted(job.variables[name])}" for name in values if job.typed and name in job.variables]
    fix = replace(fix, diff=(*diff, *(f"+ {name}={quoted(value)}" for name, value in values.items())))
    if (
        job.nodes > 1
        and job.command
        and launcher_of(job.command) == "deepspeed"
        and not all(name.startswith(("NCCL", "PYTHON")) for name in values)
    ):
        fix = replace(
            fix, detail=f"{fix.detail} deepspeed does not pass this on to other nodes: put it in .deepspeed_env too."
        )
    if not (whole := job.whole):
        return replace(fix, command=f"export {assignments}")
    argv = with_assignments(whole.argv, values)
    line = replace(whole, launcher=(), script=argv).line() if is_env(whole.argv) else whole.line(assignments)
    return replace(fix, command=line, rerun=_rerun(job, argv))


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
    fix = replace(fix, diff=(*[f"- ulimit {option} {old}"] * (old is not None), f"+ {raising}"))
    if not job.whole:
        return replace(fix, command=raising)
    argv = ("sh", "-c", f'{raising} && exec "$@"', "sh", *job.whole.argv)
    return replace(fix, command=f"{raising} && {job.whole.line()}", rerun=_rerun(job, argv))


def _rerun(job: JobConfig, argv: tuple[str, ...]) -> Rerun | None:
    return Rerun(argv, job.whole.directory, job.whole.written_in) if job.typed is not None and job.whole else None


def _with_new_files(before: JobConfig, after: JobConfig, files: list[tuple[str, str]]) -> JobConfig:
    """Each file is named in the next, so the order matters."""

    def written(document: Document, suffix: str) -> str:
        stem = re.sub(r"-[0-9a-f]{8}$", "", os.path.splitext(os.path.basename(document.name))[0])
        text = replace(document, name=suffix).text()
        files.append((f"{before.fix_folder}/{stem[:80]}-{zlib.crc32(text.encode()):08x}{suffix}", text))
        return files[-1][0]

    if after.config and after.config != before.config:
        after = with_config_path(after, written(after.config, ".json"))
    if after.arguments and after.arguments != before.arguments:
        after = with_arguments_path(after, written(after.arguments, os.path.splitext(after.arguments.name)[1]))
    command = after.command
    assert command
    if after.accelerate and after.accelerate != before.accelerate:
        path = written(after.accelerate, os.path.splitext(after.accelerate.name)[1])
        command = command.with_launcher_flag("--config_file", path)
    return replace(after, command=command)


def _within(typed: tuple[str, ...], old: JobCommand, new: JobCommand) -> tuple[str, ...] | None:
    """The typed command, where it holds the launch once as the text of `sh -c`."""
    whole_words = rf"(?<![^\s;&|(]){re.escape(shell_line(old.argv))}(?=\s*(?:$|[;&|)<>\n]|\d>))"
    places = [(index, found) for index, word in enumerate(typed) for found in re.finditer(whole_words, word)]
    line = shell_line(new.argv)
    if len(places) != 1 or not re.fullmatch(r"-\w*c", typed[places[0][0] - 1]) or "$'" in line:
        return None
    index, found = places[0]
    return *typed[:index], typed[index][: found.start()] + line + typed[index][found.end() :], *typed[index + 1 :]


def _command_diff(before: JobCommand | None, after: JobCommand | None) -> list[str]:
    old, new = _arguments(before), _arguments(after)
    lines = [(one, "-") for one in old if one not in new] + [(one, "+") for one in new if one not in old]
    order = [re.split("[ =]", one)[0] for one, _ in lines]
    return [f"{sign} {one}" for one, sign in sorted(lines, key=lambda line: order.index(re.split("[ =]", line[0])[0]))]


def _arguments(command: JobCommand | None) -> list[str]:
    """Each option with its values, and each other argument."""
    parts: list[Flags] = [command.launcher_flags, command.flags] if command else []
    lines = []
    for flags in parts:
        places = dict.fromkeys((token.start, token.end) for token in flags.tokens)
        lines += [shell_line(flags.words[start:end]) for start, end in places]
    return lines


def _document_diff(before: Document | None, after: Document | None, name: str = "") -> list[str]:
    if before == after or not after:
        return []
    old, new = before.values() if before else {}, after.values()
    lines = [f"@ {name or (after.name if before else 'a new DeepSpeed config')}"]
    for key in (key for key in old | new if key and old.get(key) != new.get(key)):
        lines += [f"{sign} {key}: {side[key]}" for sign, side in (("-", old), ("+", new)) if key in side]
    return lines
