"""This module is the interface behind which a GPU vendor's file stands."""

from collections.abc import Callable
from typing import Any, Protocol

from dstui.common.frozen import frozen
from dstui.probes import procfs
from dstui.records.events import Gpu, GpuProblemKind, GpuProcess


@frozen
class Problem:
    """A problem is why a reading is missing. Code compares the kind, and people read the text."""

    kind: GpuProblemKind
    text: str


NO_ANSWER = Problem("no_answer", "the driver does not answer")
STILL_STARTING = Problem("other", "the driver is still starting")
# Without persistence mode, NVIDIA's driver takes seconds to wake each GPU.
START_PATIENCE = 26.0  # seconds


class Calls(Protocol):
    """A driver makes its calls about one GPU through this, so that one that fails or blocks costs only its reading."""

    def get(self, reading: str, call: Callable[..., Any], *arguments: Any, optional: bool = False) -> Any:
        """It returns None when the call fails. The user is told why, unless the reading is optional."""

    def once(self, reading: str, call: Callable[..., Any], *arguments: Any, optional: bool = False) -> Any:
        """It is `get` for an answer that never changes. At the driver's start it may take many seconds."""

    def report(self, reading: str, problem: Problem) -> None:
        """It tells the user why a reading is missing although its call has succeeded."""


class Driver(Protocol):
    """A driver calls a vendor's library. Only the sampler's process makes one."""

    def start(self) -> None:
        """It is called each second until it raises nothing."""

    def count(self) -> int:
        """It returns the number of GPUs."""

    def read(self, index: int, calls: Calls) -> Gpu:
        """It leaves `missing` and `problem` to its caller."""

    def explain(self, error: Exception) -> Problem:
        """It is given whatever a call has raised. After the kind "no_driver", this vendor is not asked again."""


@frozen
class Vendor:
    """Every process of dstui's may import a vendor's file, so only its driver may import the vendor's library."""

    name: str  # it is stored in samples
    brand: str
    library: str  # as warnings name their source
    driver: Callable[[], Driver]
    accelerator: str  # DeepSpeed's name for it, in DS_ACCELERATOR
    devices_variable: str  # it limits the GPUs that a job sees
    status_command: str  # it shows the GPUs and what runs on them
    list_command: str
    errors_command: str
    container_advice: str = ""
    partition_prefixes: tuple[str, ...] = ()  # of the device names that mean a part of a GPU


def gpu_process(pid: int, memory: int | None) -> GpuProcess:
    found = procfs.stat(pid)
    if not found:
        return GpuProcess(pid, memory)
    return GpuProcess(pid, memory, procfs.owner(pid), found.name, found.id.born)
