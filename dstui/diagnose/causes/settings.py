"""Arguments and DeepSpeed configurations that were refused."""

import re
from dataclasses import replace
from itertools import takewhile

from dstui.common import words
from dstui.common.tokens import looks_like_option
from dstui.diagnose.case import Case
from dstui.diagnose.causes.stated import field, number, stated
from dstui.fixes.change import changed
from dstui.fixes.ds_config import batch_fixes, conflicts
from dstui.job.command import JobCommand, as_count, shell_line
from dstui.job.command_lines import name_length
from dstui.job.config import MICRO, TOTAL
from dstui.job.flags import Flags
from dstui.job.launchers import launcher_of
from dstui.records.diagnosis import RESULT, Finding, Fix


def bad_arguments(case: Case) -> Finding:
    command, unknown = case.command, field(case, "unknown") or ""
    flags = list(dict.fromkeys(re.findall(r"--[\w-]+", unknown)))
    script = shell_line(command.script[: name_length(command.script)]) if command and command.script else "SCRIPT"
    fixes = []
    if field(case, "crlf") is not None or "\\r" in unknown:
        fixes.append(Fix("Give the shell script Unix line ends", "It was saved on Windows.", r"sed -i 's/\r$//' *.sh"))
    if local := [flag for flag in flags if flag in ("--local_rank", "--local-rank")]:
        detail = (
            f"The launcher adds {local[0]}. Start deepspeed with --no_local_rank, or use torchrun, and read LOCAL_RANK "
            "from the environment. Or let the script accept the flag."
        )
        fix = Fix(f"Keep the launcher from passing {local[0]}", detail)
        if command and launcher_of(command) == "deepspeed":
            fix = changed(fix, case.job, replace(case.job, command=command.with_launcher_flag("--no_local_rank")))
        fixes.append(fix)
    if others := [flag for flag in flags if flag not in local]:
        detail = "It may be misspelt, or have another name in this version of the script or library."
        fix = Fix(f"Correct or drop {words.shortened(words.listing(others), 80)}", detail, effect=RESULT)
        if command and all(map(command.has, others)):
            fix = changed(fix, case.job, replace(case.job, command=_without_refused(command, others, unknown)))
        fixes.append(fix)
    fixes.append(
        Fix("See which arguments the script takes", "Compare them with the command.", f"python {script} --help")
    )
    finding = stated(case, "bad_arguments", "The arguments were refused", fixes)
    error = case.fault.error
    if not error or error.exception or "error: " not in error.message:
        return finding
    said = words.shortened(error.message.partition("error: ")[2], 140)
    return replace(finding, summary=f"The script refused its arguments{case.when}: {said}")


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
    """The words between the flag's last use and the next option."""
    uses = flags.uses(flag)
    following = flags.words[uses[-1].start + 1 :] if uses else ()
    return list(takewhile(lambda word: not looks_like_option(word), following))


def ds_config_error(case: Case) -> Finding:
    job = case.job
    total, micro, steps, world = (number(case, name) for name in ("total", "micro", "steps", "world"))
    if total and micro and steps and world:
        # The file is edited only if it is what DeepSpeed saw: a script may have changed the values on the way.
        is_source = (
            job.config and as_count(job.config.get(TOTAL)) == total and as_count(job.config.get(MICRO)) in (None, micro)
        )
        fixes = list(batch_fixes(job if is_source else replace(job, config=None), total, micro, steps, world))
    else:
        fixes = [fix for conflict in conflicts(job) if conflict.fatal for fix in conflict.fixes]
    if not fixes and (malformed := [problem for problem in job.problems if re.search(r":\d+: ", problem)]):
        fixes = [Fix(f"Correct {malformed[0]}", "DeepSpeed reads its config as Hjson, so comments are allowed.")]
    detail = "The message names the setting. A config that the script or the Trainer builds is changed there."
    fixes = fixes or [Fix(f"Correct {job.config_path or 'the DeepSpeed config'}", detail)]
    return stated(case, "ds_config_error", "The DeepSpeed configuration was refused", fixes)
