"""All checks run side by side, under one deadline: a dead mount or a wedged driver costs only its own check."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from queue import SimpleQueue

from dstui.doctor import caches, checkpoints, gpus, launcher, neighbours, paths, resources, settings, software, versions
from dstui.doctor.plan import SKIPPED, Outcome, Plan, make_plan
from dstui.probes.gpu.vendor import STILL_STARTING
from dstui.recorder.gpu_sampler import GpuSampler
from dstui.session.fix_files import with_files_written

CHECKS: dict[str, Callable[[Plan], Outcome]] = {
    "shm": resources.shm,
    "host_memory": resources.host_memory,
    "gpu": gpus.gpu,
    "gpu_memory": gpus.gpu_memory,
    "disk": resources.disk,
    "limits": resources.limits,
    "port": neighbours.port,
    "leftovers": neighbours.leftovers,
    "ds_config": software.ds_config,
    "cuda": software.cuda,
    "settings": settings.settings,
    "paths": paths.paths,
    "launcher": launcher.launcher,
    "versions": versions.versions,
    "checkpoints": checkpoints.checkpoints,
    "op_locks": caches.op_locks,
    "triton_cache": caches.triton_cache,
}
_WITHOUT_GPUS = ("settings", "paths", "versions")  # these read many files, and do so while the driver is asked
_FOR_THE_DRIVER = 1.2  # seconds, unless the caller has more patience
_FOR_ALL = 1.7


def run_checks(
    command: Sequence[str], driver_patience: float = 0, on_waiting: Callable[[], None] = lambda: None
) -> dict[str, Outcome]:
    """A driver that is still starting is given `driver_patience` seconds in all."""
    deadline = time.monotonic() + _FOR_ALL
    outcomes = dict.fromkeys(CHECKS, Outcome(SKIPPED, "It did not finish in time."))
    sampler = GpuSampler()
    with_gpus: SimpleQueue[Callable[[], Plan]] = SimpleQueue()

    def check(name: str, plan: Plan) -> None:
        try:
            outcome = CHECKS[name](plan)
            outcomes[name] = replace(outcome, fixes=with_files_written(outcome.fixes))
        except Exception as error:  # these also run before every job, which must start all the same
            outcomes[name] = Outcome(SKIPPED, f"The check itself failed ({type(error).__name__}: {error}).")

    def everything() -> None:
        plan = make_plan(command, (), None)
        threads = [_started(check, name, plan) for name in _WITHOUT_GPUS]
        plan = with_gpus.get()()
        threads += [_started(check, name, plan) for name in CHECKS if name not in _WITHOUT_GPUS]
        for thread in threads:
            thread.join()

    checking = _started(everything)
    readings = sampler.wait(_FOR_THE_DRIVER)
    if driver_patience and readings.problem == STILL_STARTING:
        on_waiting()
        readings = sampler.wait(driver_patience - _FOR_THE_DRIVER)
        deadline = time.monotonic() + _FOR_ALL
    with_gpus.put(partial(make_plan, command, *readings))
    sampler.close()
    checking.join(deadline - time.monotonic())
    return dict(outcomes)


def _started(target: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread
