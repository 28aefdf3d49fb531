"""Checks of the DeepSpeed config, and of the CUDA toolkit against torch."""

import os
import re
import shutil
import subprocess
from contextlib import suppress

from dstui.doctor.plan import FAIL, OK, SKIPPED, WARN, Outcome, Plan
from dstui.fixes.change import with_variables
from dstui.fixes.ds_config import conflicts
from dstui.job.command import JobCommand
from dstui.job.command_lines import is_python, launcher_in
from dstui.job.files import Files
from dstui.job.launchers import FACTORY_PROGRAMS
from dstui.records.diagnosis import Fix
from dstui.records.watch import CheckStatus

# Importing torch takes seconds, and finding it does not.
_FIND_TORCH = "import sys, importlib.util as u; del sys.path[0]; print(u.find_spec('torch').origin)"


def ds_config(plan: Plan) -> Outcome:
    job = plan.job
    if job.problems:
        # A shell command may make the file first, and a script's default may never be used.
        named = job.given(job.stack.config) or not job.option(job.stack.config)
        sure = named and not (job.command and job.command.written_in and "no such file" in job.problems[0])
        fix = Fix("Correct the file, or its path", "A relative path starts at the current directory.")
        return Outcome(FAIL if sure else WARN, " ".join(f"{problem}." for problem in job.problems), [fix])
    if found := conflicts(job):
        status: CheckStatus = FAIL if any(conflict.fatal for conflict in found) else WARN
        return Outcome(status, " ".join(one.text for one in found), [fix for one in found for fix in one.fixes])
    if not job.config:
        return Outcome(
            SKIPPED,
            f"{job.config_path} is not read from here."
            if job.config_path
            else "The command names no DeepSpeed config.",
        )
    if not job.data_parallel:
        return Outcome(
            OK, f"{job.config.name} has no known conflict. Its batch was not checked: the number of ranks is unknown."
        )
    return Outcome(
        OK, f"{job.config.name} adds up for {job.data_parallel} in data parallel, and has no known conflict."
    )


def cuda(plan: Plan) -> Outcome:
    python, variables = interpreter_of(plan.job.command), plan.job.variables
    origin = _output([python, "-c", _FIND_TORCH]).strip() if python else ""
    if not origin:
        return Outcome(SKIPPED, f"{python or 'The job'} has no torch to be found.")
    version = Files(["/"]).optional_text(os.path.join(os.path.dirname(origin), "version.py")) or ""
    if plan.on_cpu or not (built := re.search(r"^cuda\b.*= '((\d+)\.\d+)", version, re.MULTILINE)):
        return Outcome(SKIPPED, "The job's torch is not built for CUDA, or does not use it.")
    home = variables.get("CUDA_HOME") or variables.get("CUDA_PATH")
    nvcc = f"{home}/bin/nvcc" if home else shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    toolkit = re.search(r"release ((\d+)\.\d+)", _output([nvcc, "--version"]))
    if toolkit and toolkit[2] == built[2]:
        return Outcome(OK, f"nvcc is CUDA {toolkit[1]}, and torch is built for {built[1]}.")
    fix = Fix(f"Use the CUDA {built[1]} toolkit", "Install it first if it is not there.")
    found = f"{nvcc} is CUDA {toolkit[1]}" if toolkit else f"There is no nvcc at {nvcc}"
    detail = f"{found}, and torch is built for {built[1]}. DeepSpeed cannot compile ops such as fused or CPU Adam."
    needs_ops = (
        bool(toolkit and plan.job.config and plan.job.config.get("optimizer")) and "DS_SKIP_CUDA_CHECK" not in variables
    )
    return Outcome(
        FAIL if needs_ops else WARN, detail, [with_variables(fix, plan.job, CUDA_HOME=f"/usr/local/cuda-{built[1]}")]
    )


def interpreter_of(command: JobCommand | None) -> str | None:
    """The Python that the launcher runs on, which is also the ranks'."""
    for word in [*(command.argv if command else ()), "deepspeed", "python3"]:
        is_launcher = launcher_in([word]) or os.path.basename(word) in FACTORY_PROGRAMS
        if (is_python(word) or is_launcher) and (path := shutil.which(word)):
            if is_python(word):
                return path
            start = (Files(["."]).optional_text(path) or "")[:600]
            if found := re.search(r"[^\s!'\"]*python[\d.]*\b", start):
                return shutil.which(found[0])
    return None


def _output(command: list[str]) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=1.5)
        return done.stdout.decode(errors="replace")
    return ""
