"""A survey is a look at what a new attempt needs of a machine. Another machine is asked over ssh."""

import json
import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from dstui.common.errors import reason
from dstui.common.frozen import frozen
from dstui.control.resuming import thresholds
from dstui.control.ssh import Trouble, node_command, pdsh_options, trouble_of
from dstui.probes import ports, procfs
from dstui.probes.disks import disks_of
from dstui.recorder.gpu_sampler import GpuSampler
from dstui.records.events import Disk, Gpu, ProcessId
from dstui.rundir import codec


@frozen
class Question:
    processes: tuple[ProcessId, ...] = ()
    leftovers: tuple[ProcessId, ...] = ()  # these count only if they are a rank's
    port: int | None = None
    folders: tuple[str, ...] = ()  # whose disks matter
    paths: tuple[str, ...] = ()  # that must be there
    gpus: bool = False


@frozen
class Survey:
    running: tuple[int, ...] = ()
    is_port_busy: bool = False
    disks: tuple[Disk, ...] = ()
    missing: tuple[str, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    gpu_problem: str | None = None


def survey_here(question: Question) -> Survey:
    workers = [one for one in question.leftovers if "LOCAL_RANK" in procfs.environment(one.pid)]
    running = tuple(one.pid for one in (*question.processes, *workers) if procfs.alive(one))
    disks = tuple(Disk(path, disk.free, disk.total) for path in question.folders for disk in disks_of([path]))
    missing = tuple(path for path in question.paths if not os.path.exists(path))
    gpus, problem = _gpus() if question.gpus and not running else ((), None)
    is_port_busy = question.port is not None and question.port in ports.listening()
    return Survey(running, is_port_busy, disks, missing, gpus, problem)


def survey_over_ssh(host: str, port_and_user: Sequence[str], question: Question) -> Survey | Trouble:
    options = [*port_and_user, *pdsh_options(os.environ)]
    request = json.dumps({"survey": codec.encode_record(question).decode()}).encode() + b"\n"
    try:
        done = subprocess.run(
            node_command(host, options),
            input=request,
            capture_output=True,
            timeout=thresholds.SURVEY_PATIENCE,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        return trouble_of(host, options, None, "")
    except OSError as error:
        return Trouble(f"ssh cannot be run ({reason(error)})", "", may_pass=False)
    for line in done.stdout.splitlines():
        with suppress(ValueError, KeyError, TypeError):  # a login script may print too
            if found := codec.decode_record(json.loads(line)["survey"], Survey):
                return found
    return trouble_of(host, options, done.returncode, done.stderr.decode(errors="replace"))


def answer(request: str) -> str:
    question = codec.decode_record(request, Question)
    assert question
    return codec.encode_record(survey_here(question)).decode()


def _gpus() -> tuple[tuple[Gpu, ...], str | None]:
    sampler = GpuSampler()
    readings = sampler.wait(thresholds.GPU_PATIENCE)
    sampler.close()
    return readings.gpus, readings.problem.text if readings.problem else None
