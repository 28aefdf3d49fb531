"""This module runs the checks on every host of a hostfile, and finds what differs between the hosts."""

import json
import os
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from dstui import __version__
from dstui.common import words
from dstui.common.errors import InputError
from dstui.control.ssh import Trouble, node_command, pdsh_options, trouble_of
from dstui.doctor.checks import run_checks
from dstui.doctor.plan import FAIL, OK, SKIPPED, WARN, Outcome
from dstui.job.hostfile import hosts_of
from dstui.job.launchers import split_command
from dstui.probes import clock, host
from dstui.probes.cgroup import cgroup_of
from dstui.probes.gpu.vendor import NO_ANSWER, STILL_STARTING
from dstui.recorder.gpu_sampler import GpuReadings, GpuSampler
from dstui.records.diagnosis import Fix
from dstui.records.events import Gpu, ProcessId, Seen
from dstui.report.versions import versions_of

_PATIENCE = 27  # seconds; with this machine's own checks before it, the doctor ends within 30
_FOR_THE_DRIVER = 19  # of those; the rest is for ssh, the start and the checks
_PASSED_ON = ("PATH", "DS_ACCELERATOR", "CUDA_HOME")
_ON_THE_FIRST_ONLY = ("port",)
_WORST_FIRST = (FAIL, WARN, OK, SKIPPED)

Report = dict[str, Any]  # what `examine` returns, after its way through JSON


def has_hosts(command: Sequence[str]) -> bool:
    try:
        return bool(hosts_of(split_command(command)))
    except InputError:  # `check_hosts` reports it
        return False


def check_hosts(command: Sequence[str], here: dict[str, Outcome]) -> dict[str, Outcome]:
    """It returns the whole job's outcomes in place of those of this machine, which may be none of its hosts."""
    parts = split_command(command)
    try:
        hosts = hosts_of(parts)
    except InputError as error:
        return here | {"hosts": Outcome(FAIL, f"{words.capitalised(str(error))}.")}
    if not hosts:
        return here
    answers = _request_reports(hosts, command, ssh_port=parts.launcher_flags.value("--ssh_port"))
    reports = {name: answer for name, answer in answers.items() if isinstance(answer, dict)}
    merged = {check: _worst(check, reports) or outcome for check, outcome in here.items()}
    merged["gpu_memory"] = replace(merged["gpu_memory"], estimate=here["gpu_memory"].estimate)
    if here["ds_config"].status == FAIL:  # the hostfile, and so the number of ranks, may be only here
        merged["ds_config"] = here["ds_config"]
    return merged | {"hosts": _reachable(answers, parts.launcher_flags.value("--launcher")), "alike": _alike(reports)}


def examine(command: Sequence[str], cwd: str, python: str | None) -> dict[str, object]:
    """It runs on one of those hosts."""
    with suppress(OSError):
        os.chdir(cwd)
    sampler = GpuSampler()  # it starts beside the checks' own, so that a slow driver is waited for once
    checks = {
        name: [outcome.status, outcome.detail, [[fix.title, fix.detail, fix.command] for fix in outcome.fixes]]
        for name, outcome in run_checks(command, _FOR_THE_DRIVER).items()
    }
    facts = _facts(python, sampler.wait(2))
    sampler.close()
    missing = [path for path in (cwd, python) if path and not os.path.exists(path)]
    return {"checks": checks, "facts": facts, "missing": missing, "now": clock.now()}


def _facts(python: str | None, readings: GpuReadings) -> dict[str, object]:
    """They should be alike on all hosts, and are rounded so that they can be."""
    cgroup = cgroup_of(os.getpid())
    memory = host.memory(cgroup, host.binding_limit(cgroup))
    process = Seen(time.time(), ProcessId(0, 0), "job", 0, (python,)) if python else None
    return {
        "GPUs": None if readings.problem in (STILL_STARTING, NO_ANSWER) else _gpu_models(readings.gpus),
        "driver": _driver(),
        "memory": f"{memory[1] / words.GIB:.0f} GiB" if memory else None,
        "/dev/shm": _shm_size(),
        "dstui": __version__,
        **versions_of([], process),
    }


def _gpu_models(gpus: Sequence[Gpu]) -> str:
    if not gpus:
        return "none"
    models = sorted({gpu.name or "GPU" for gpu in gpus})
    return f"{len(gpus)} x {'/'.join(models)}"


def _shm_size() -> str | None:
    try:
        total = shutil.disk_usage("/dev/shm").total
    except OSError:
        return None
    if total > words.GIB:
        return f"{total / words.GIB:.0f} GiB"
    return words.size(total) if total else None


def _driver() -> str | None:
    with suppress(OSError), open("/sys/module/nvidia/version") as file:
        return file.read().strip()
    return None


def _job_python() -> str | None:
    """deepspeed starts the very same path on every host."""
    with suppress(OSError), open(shutil.which("deepspeed") or "", "rb") as script:
        first = script.readline(4096)
        if first.startswith(b"#!/") and b"python" in first and b"/env " not in first:
            return os.fsdecode(first[2:].split()[0])
    return None


def _request_reports(
    hosts: Collection[str], command: Sequence[str], ssh_port: str | None
) -> dict[str, Report | Trouble]:
    options = list(pdsh_options(os.environ))
    if ssh_port:
        options += ["-p", ssh_port]
    variables = {name: value for name, value in os.environ.items() if name in _PASSED_ON}
    request = {"doctor": list(command), "cwd": os.getcwd(), "python": _job_python(), "variables": variables}
    with ThreadPoolExecutor(64) as pool:
        answers = pool.map(lambda name: _request_report(name, options, request), hosts)
        return dict(zip(hosts, answers, strict=True))


def _request_report(name: str, options: list[str], request: dict[str, Any]) -> Report | Trouble:
    began = clock.now()
    try:
        message = json.dumps(request) + "\n"
        done = subprocess.run(
            node_command(name, options), input=message, capture_output=True, errors="replace", timeout=_PATIENCE
        )
    except subprocess.TimeoutExpired:
        return trouble_of(name, options, None, "")
    except OSError as error:
        return trouble_of(name, options, None, f"ssh cannot be started: {error.strerror}")
    lines = [line for line in done.stdout.splitlines() if '"checks"' in line]
    with suppress(ValueError, LookupError, TypeError):
        report: Report = json.loads(lines[0])
        report["facts"]["clock"] = _clock_difference(report["now"], began, clock.now())
        return report
    return trouble_of(name, options, done.returncode, done.stderr)


def _clock_difference(there: float, began: float, ended: float) -> str:
    """The other host read its clock at some time during the call."""
    if there - ended > 1:
        return f"{words.roughly(there - ended)} ahead"
    if began - there > 1:
        return f"{words.roughly(began - there)} behind"
    return "as here"


def _worst(check: str, reports: dict[str, Report]) -> Outcome | None:
    hosts = list(reports)
    if check in _ON_THE_FIRST_ONLY:
        hosts = hosts[:1]
    results = {name: reports[name]["checks"][check] for name in hosts if check in reports[name]["checks"]}
    if not results:
        return None
    status = min((result[0] for result in results.values()), key=_WORST_FIRST.index)
    names = [name for name, result in results.items() if result[0] == status]
    first, *others = names
    _, detail, fixes = results[first]
    more = f" Likewise on {_listed(others)}." if others else ""
    placed = [replace(Fix(*fix), title=f"On {_listed(names)}: {fix[0]}") for fix in fixes]
    return Outcome(status, f"{first}: {detail}{more}", placed)


def _reachable(answers: dict[str, Report | Trouble], runner: str | None) -> Outcome:
    job_needs_ssh = (runner or "pdsh").lower() == "pdsh"
    fatal: dict[str, list[str]] = defaultdict(list)  # the hosts, by their problem
    harmless: dict[str, list[str]] = defaultdict(list)
    fixes: dict[Literal["ssh", "host"], Fix] = {}  # one for the way there, and one for what is installed there
    for name, answer in answers.items():
        if isinstance(answer, Trouble) and answer.is_ssh:
            problems = fatal if job_needs_ssh else harmless
            problems[answer.problem].append(name)
            fixes["ssh"] = Fix(f"Reach {name}", answer.remedy)
        elif isinstance(answer, Trouble):
            harmless[answer.problem].append(name)
            fixes["host"] = Fix(f"Let dstui record {name}", answer.remedy)
        elif answer["missing"]:
            fatal[f"there is no {answer['missing'][0]}, which deepspeed expects on every host"].append(name)
            fixes["host"] = Fix("Give every host the same paths", "Use a shared file system, or copy them.")
    sentences = _sentences(fatal) + _sentences(harmless)
    if not sentences:
        return Outcome(OK, f"All {len(answers)} hosts answer over ssh, and have dstui.")
    return Outcome(FAIL if fatal else WARN, " ".join(sentences[:6]), list(fixes.values()))


def _sentences(hosts_by_problem: dict[str, list[str]]) -> list[str]:
    return [f"{_listed(names)}: {problem}." for problem, names in sorted(hosts_by_problem.items())]


def _alike(reports: dict[str, Report]) -> Outcome:
    if len(reports) < 2:
        return Outcome(SKIPPED, "Fewer than two hosts could be asked.")
    differences = []
    for fact in next(iter(reports.values()))["facts"]:
        values: dict[str, list[str]] = defaultdict(list)
        for name, report in reports.items():
            values[report["facts"].get(fact) or "unknown"].append(name)
        if len(values) > 1:
            rarest_first = sorted(values.items(), key=lambda pair: len(pair[1]))[:4]
            where = "; ".join(f"{value} on {_listed(names)}" for value, names in rarest_first)
            differences.append(f"{fact}: {where}.")
    if not differences:
        return Outcome(
            OK, "GPUs, driver, memory, /dev/shm, package versions and clocks are alike, as far as they show."
        )
    fix = Fix(
        "Make the hosts alike, or --exclude the odd one", "The smallest host limits all, and versions must match."
    )
    return Outcome(WARN, " ".join(differences), [fix])


def _listed(names: Sequence[str]) -> str:
    return words.listing(names) if len(names) < 5 else f"{', '.join(names[:3])} and {len(names) - 3} more"
