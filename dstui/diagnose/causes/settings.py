"""This module explains arguments and DeepSpeed configurations that were refused."""

import re
from dataclasses import replace
from itertools import takewhile

from dstui.common import words
from dstui.common.tokens import looks_like_option
from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation
from dstui.fixes.change import changed
from dstui.fixes.ds_config import batch_fixes, conflicts
from dstui.job.command import JobCommand, as_count, shell_line
from dstui.job.command_lines import name_length
from dstui.job.config import MICRO, TOTAL, JobConfig
from dstui.job.flags import Flags
from dstui.job.launchers import launcher_of
from dstui.records.diagnosis import RESULT, Fix

_LOCAL_RANK_FLAGS = ("--local_rank", "--local-rank")


def bad_arguments(context: Context) -> Explanation:
    fixes = [*_for_the_refused(context), _show_help(context.job.command)]
    error = context.error
    if error and not error.exception and "error: " in error.message:  # as argparse says it
        said = words.shortened(error.message.partition("error: ")[2], 140)
        return Explanation(f"The script refused its arguments{context.when}: {said}", fixes)
    return context.stated("The arguments were refused", fixes)


def _for_the_refused(context: Context) -> list[Fix]:
    refused, fixes = context.field("unknown") or "", []
    flags = list(dict.fromkeys(re.findall(r"--[\w-]+", refused)))
    if context.has("crlf") or "\\r" in refused:
        fixes.append(Fix("Give the shell script Unix line ends", "It was saved on Windows.", r"sed -i 's/\r$//' *.sh"))
    if local := [flag for flag in flags if flag in _LOCAL_RANK_FLAGS]:
        fixes.append(_without_local_rank(context.job, local[0]))
    if others := [flag for flag in flags if flag not in _LOCAL_RANK_FLAGS]:
        fixes.append(_correct_or_drop(context.job, others, refused))
    return fixes


def _without_local_rank(job: JobConfig, flag: str) -> Fix:
    detail = (
        f"The launcher adds {flag}. Start deepspeed with --no_local_rank, or use torchrun, and read LOCAL_RANK "
        "from the environment. Or let the script accept the flag."
    )
    fix = Fix(f"Keep the launcher from passing {flag}", detail)
    if not job.command or launcher_of(job.command) != "deepspeed":
        return fix
    return changed(fix, job, replace(job, command=job.command.with_launcher_flag("--no_local_rank")))


def _correct_or_drop(job: JobConfig, flags: list[str], refused: str) -> Fix:
    detail = "It may be misspelt, or have another name in this version of the script or library."
    fix = Fix(f"Correct or drop {words.shortened(words.listing(flags), 80)}", detail, effect=RESULT)
    if not job.command or not all(map(job.command.has, flags)):
        return fix
    return changed(fix, job, replace(job, command=_without_refused(job.command, flags, refused)))


def _show_help(command: JobCommand | None) -> Fix:
    script = shell_line(command.script[: name_length(command.script)]) if command and command.script else "SCRIPT"
    return Fix("See which arguments the script takes", "Compare them with the command.", f"python {script} --help")


def _without_refused(command: JobCommand, flags: list[str], message: str) -> JobCommand:
    """The parser's message lists every word that it refused, so it shows which words are the flags' values."""
    refused = Flags(tuple(re.findall(r"[^\s'\[\],]+", message)))
    for flag in flags:
        listed = _words_after(refused, flag)
        typed = _words_after(command.flags, flag)
        # After a refused flag, argparse may take its value for a positional argument and refuse that one instead.
        is_confirmed = typed[: len(listed)] == listed
        command = command.without_flag(flag, len(listed) if is_confirmed else None)
    return command


def _words_after(flags: Flags, flag: str) -> list[str]:
    """It returns the words between the flag's last use and the next option."""
    uses = flags.uses(flag)
    following = flags.words[uses[-1].start + 1 :] if uses else ()
    return list(takewhile(lambda word: not looks_like_option(word), following))


def ds_config_error(context: Context) -> Explanation:
    job = context.job
    total, micro, steps, world = (context.number(name) for name in ("total", "micro", "steps", "world"))
    if total and micro and steps and world:
        fixes = list(batch_fixes(_as_deepspeed_saw_it(job, total, micro), total, micro, steps, world))
    else:
        fixes = [fix for conflict in conflicts(job) if conflict.fatal for fix in conflict.fixes]
    return context.stated("The DeepSpeed configuration was refused", fixes or [_correct_it(job)])


def _as_deepspeed_saw_it(job: JobConfig, total: int, micro: int) -> JobConfig:
    """A script may have changed the values on the way. Then it is of no use to edit the file."""
    config = job.config
    is_source = config and as_count(config.get(TOTAL)) == total and as_count(config.get(MICRO)) in (None, micro)
    return job if is_source else replace(job, config=None)


def _correct_it(job: JobConfig) -> Fix:
    for problem in job.problems:
        if re.search(r":\d+: ", problem):  # it names a line
            return Fix(f"Correct {problem}", "DeepSpeed reads its config as Hjson, so comments are allowed.")
    detail = "The message names the setting. A config that the script or the Trainer builds is changed there."
    return Fix(f"Correct {job.config_path or 'the DeepSpeed config'}", detail)
