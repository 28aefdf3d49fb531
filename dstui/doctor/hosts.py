"""Run the checks on every host of a hostfile, and find what differs between the hosts."""

import json
import os
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dstui import __version__
from dstui.cluster.ssh import Trouble, node_command, pdsh_options, trouble_of
from dstui.common import words
from dstui.common.errors import InputError
from dstui.doctor.checks import run_checks
from dstui.doctor.plan import FAIL, OK, SKIPPED, WARN, Outcome
from dstui.job.hostfile import hosts_of
from dstui.job.launchers import split_command
from dstui.probes import clock, host
from dstui.probes.cgroup import cgroup_of
from dstui.recorder.gpu_sampler import GpuSampler
from dstui.records.diagnosis import Fix
from dstui.records.events import ProcessId, Seen
from dstui.records.watch import CheckStatus
from dstui.report.versions import versions_of

_PATIENCE = 30
_ON_THE_FIRST_ONLY = ("port",)
_WORST_FIRST = (FAIL, WARN, OK, SKIPPED)


def check_hosts(command: Sequence[str], here: dict[str, Outcome]) -> dict[str, Outcome]:
    """The outcomes for the whole job, in place of those of this machine, which may be none of its hosts."""
    parts = split_command(command)
    try:
        hosts = hosts_of(parts)
    except InputError as error:
        return here | {"hosts": Outcome(FAIL, f"{words.capitalised(str(error))}.")}
    if not hosts:
        return here
    port = parts.launcher_flags.value("--ssh_port")
    options = [*pdsh_options(os.environ), *(("-p", port) if port else ())]
    variables = {name: value for name, value in os.environ.items() if name in ("PATH", "DS_ACCELERATOR", "CUDA_HOME")}
    request = {"doctor": list(command), "cwd": os.getcwd(), "python": _job_python(), "variables": variables}
    with ThreadPoolExecutor(64) as pool:
        answers = dict(zip(hosts, pool.map(lambda name: _ask(name, options, request), hosts), strict=True))
    reports = {name: answer for name, answer in answers.items() if isinstance(answer, dict)}
    merged = {check: _worst(check, reports) or outcome for check, outcome in here.items()}
    if here["ds_config"].status == FAIL:  # the hostfile, and so the number of ranks, may be only here
        merged["ds_config"] = here["ds_config"]
    return merged | {"hosts": _reachable(answers, parts.launcher_flags.value("--launcher")), "alike": _alike(reports)}


def examine(command: Sequence[str], cwd: str, python: str | None) -> dict[str, object]:
    """On one of those hosts."""
    with suppress(OSError):
        os.chdir(cwd)
    checks = {
        name: [one.status, one.detail, [[fix.title, fix.detail, fix.command] for fix in one.fixes]]
        for name, one in run_checks(command).items()
    }
    sampler = GpuSampler()
    gpus = sampler.wait(2)[0]
    sampler.close()
    cgroup = cgroup_of(os.getpid())
    memory, shm = host.memory(cgroup, host.binding_limit(cgroup)), None
    with suppress(OSError):
        shm = shutil.disk_usage("/dev/shm").total
    process = Seen(time.time(), ProcessId(0, 0), "job", 0, (python,)) if python else None
    facts = {
        "GPUs": f"{len(gpus)} x {'/'.join(sorted({gpu.name or 'GPU' for gpu in gpus}))}" if gpus else "none",
        "driver": _driver(),
        "memory": f"{memory[1] / words.GIB:.0f} GiB" if memory else None,
        "/dev/shm": shm and (f"{shm / words.GIB:.0f} GiB" if shm > words.GIB else words.size(shm)),
        "dstui": __version__,
        **versions_of([], process),
    }
    missing = [path for path in (cwd, python) if path and not os.path.exists(path)]
    return {"checks": checks, "facts": facts, "missing": missing, "now": clock.now()}


def _driver() -> str | None:
    with suppress(OSError), open("/sys/module/nvidia/version") as file:
        return file.read().strip()
    return None


def _job_python() -> str | None:
    """deepspeed starts the very same path on every host."""
    with suppress(OSError), open(shutil.which("deepspeed") or "", "rb") as script:
        if (first := script.readline(4096)).startswith(b"#!/") and b"python" in first and b"/env " not in first:
            return os.fsdecode(first[2:].split()[0])
    return None


def _ask(name: str, options: list[str], request: dict[str, Any]) -> dict[str, Any] | Trouble:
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
    with suppress(ValueError, LookupError, TypeError):
        report: dict[str, Any] = json.loads(next((line for line in done.stdout.splitlines() if '"checks"' in line), ""))
        # It read its clock at some time during the call.
        ahead = max(0, report["now"] - clock.now()) + min(0, report["now"] - began)
        report["facts"]["clock"] = (
            f"{words.roughly(abs(ahead))} {'ahead' if ahead > 0 else 'behind'}" if abs(ahead) > 1 else "as here"
        )
        return report
    return trouble_of(name, options, done.returncode, done.stderr)


def _worst(check: str, reports: dict[str, dict[str, Any]]) -> Outcome | None:
    asked = list(reports.items())[: 1 if check in _ON_THE_FIRST_ONLY else None]
    results = {name: report["checks"][check] for name, report in asked if check in report["checks"]}
    if not results:
        return None
    status = min((result[0] for result in results.values()), key=_WORST_FIRST.index)
    names = [name for name, result in results.items() if result[0] == status]
    _, detail, fixes = results[names[0]]
    more = f" Likewise on {_listed(names[1:])}." if names[1:] else ""
    placed = [replace(Fix(*fix), title=f"On {_listed(names)}: {fix[0]}") for fix in fixes]
    return Outcome(status, f"{names[0]}: {detail}{more}", placed)


def _reachable(answers: dict[str, dict[str, Any] | Trouble], runner: str | None) -> Outcome:
    groups: dict[tuple[CheckStatus, str], list[str]] = defaultdict(list)
    fixes = {}
    for name, answer in answers.items():
        if isinstance(answer, Trouble):
            is_fatal = answer.is_ssh and (runner or "pdsh").lower() == "pdsh"
            groups[FAIL if is_fatal else WARN, answer.problem].append(name)
            fixes[answer.is_ssh] = Fix(f"Reach {name}" if answer.is_ssh else f"Let dstui record {name}", answer.remedy)
        elif answer["missing"]:
            groups[FAIL, f"there is no {answer['missing'][0]}, which deepspeed expects on every host"].append(name)
            fixes[False] = Fix("Give every host the same paths", "Use a shared file system, or copy them.")
    if not groups:
        return Outcome(OK, f"All {len(answers)} hosts answer over ssh, and have dstui.")
    detail = " ".join(f"{_listed(names)}: {problem}." for (_, problem), names in sorted(groups.items())[:6])
    return Outcome(min(status for status, _ in groups), detail, list(fixes.values()))


def _alike(reports: dict[str, dict[str, Any]]) -> Outcome:
    if len(reports) < 2:
        return Outcome(SKIPPED, "Fewer than two hosts could be asked.")
    differences = []
    for fact in next(iter(reports.values()))["facts"]:
        values: dict[str, list[str]] = defaultdict(list)
        for name, report in reports.items():
            values[report["facts"].get(fact) or "unknown"].append(name)
        if len(values) > 1:
            rarest_first = sorted(values.items(), key=lambda pair: len(pair[1]))[:4]
            differences.append(f"{fact}: {'; '.join(f'{value} on {_listed(names)}' for value, names in rarest_first)}.")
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
