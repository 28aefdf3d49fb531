"""Arguments and DeepSpeed configurations that were refused."""

import re
from dataclasses import replace

from dstui.diagnose.case import Case
from dstui.diagnose.causes.stated import field, number, stated
from dstui.fixes.command import quoted
from dstui.model import words
from dstui.model.findings import Finding, Fix


def bad_arguments(case: Case) -> Finding:
    command, unknown = case.command, field(case, "unknown") or ""
    flags = list(dict.fromkeys(re.findall(r"--[\w-]+", unknown)))
    script = quoted(command.script[0]) if command and command.script else "SCRIPT"
    edit = command.where_to_edit if command else ""
    fixes = []
    if field(case, "crlf") is not None or "\\r" in unknown:
        fixes.append(Fix("Give the shell script Unix line ends", "It was saved on Windows.", r"sed -i 's/\r$//' *.sh"))
    if local := [flag for flag in flags if flag in ("--local_rank", "--local-rank")]:
        is_deepspeed = bool(command and command.launcher and "deepspeed" in " ".join(command.launcher))
        detail = (
            f"The launcher adds {local[0]}. Start deepspeed with --no_local_rank, or use torchrun, and read LOCAL_RANK "
            f"from the environment. Or let the script accept the flag.{edit}"
        )
        line = command.with_launcher_flag("--no_local_rank").line() if command and is_deepspeed else None
        fixes.append(Fix(f"Keep the launcher from passing {local[0]}", detail, line))
    if others := [flag for flag in flags if flag not in local]:
        line = command.without_flags(others).line() if command and all(map(command.has, others)) else None
        detail = f"It may be misspelt, or have another name in this version of the script or library.{edit}"
        fixes.append(Fix(f"Correct or drop {words.shortened(words.listing(others), 80)}", detail, line))
    fixes.append(
        Fix("See which arguments the script takes", "Compare them with the command.", f"python {script} --help")
    )
    finding = stated(case, "bad_arguments", "The arguments were refused", fixes)
    error = case.fault.error
    if not error or error.exception or "error: " not in error.message:
        return finding
    said = words.shortened(error.message.partition("error: ")[2], 140)
    return replace(finding, summary=f"The script refused its arguments{case.when}: {said}")


def ds_config_error(case: Case) -> Finding:
    command = case.command
    path = command and (command.value("--deepspeed_config") or command.value("--deepspeed"))
    config = path or "the DeepSpeed config"
    total, micro, steps, world = (number(case, name) for name in ("total", "micro", "steps", "world"))
    fixes = []
    if total and micro and steps and world:
        product = micro * steps * world
        detail = (
            f"That is {micro} per GPU x {steps} accumulation steps x {words.plural(world, 'rank')}, and not {total}."
        )
        if total % (micro * world) == 0:
            detail += f" To keep {total}, set gradient_accumulation_steps to {total // (micro * world)} instead."
        if world == 1:
            detail += " If you meant to use several GPUs, start the script through a launcher."
        fixes.append(Fix(f"Set train_batch_size to {product} in {config}", detail))
    else:
        detail = "The message names the setting. A config that the script or the Trainer builds is changed there."
        fixes.append(Fix(f"Correct {config}", detail, f"python -m json.tool {quoted(path)}" if path else None))
    return stated(case, "ds_config_error", "The DeepSpeed configuration was refused", fixes)
