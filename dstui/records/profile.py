"""These are what sampling a running job measures, and the profile that is made of it. Shares run from 0 to 1."""

from typing import Final, Literal

from dstui.common.clues import Frame
from dstui.common.frozen import frozen
from dstui.records.diagnosis import EvidenceLine, Fix
from dstui.records.machine import Machine

Bottleneck = Literal["data", "straggler", "communication", "optimizer", "saving", "evaluation", "cpu"]
Phase = Literal["compute", "data", "communication", "optimizer", "saving", "evaluation", "starting"]

DEFAULT_SECONDS: Final = 20
MOST_SECONDS: Final = 600


@frozen
class Stacks:
    """These are the samples of one thread."""

    distinct: tuple[tuple[int, ...], ...] = ()  # each holds indexes into `HostSamples.frames`, outermost first
    order: tuple[int, ...] = ()  # an index into `distinct` for each sample, as they were taken


@frozen
class CoreUse:
    """This is what /proc shows of a rank during the profile."""

    running: float | None = None  # the share of the time in which its main thread ran
    waiting: float | None = None  # and in which that was ready, and had no core
    on_disk: float | None = None  # the share of the looks that found it blocked in the kernel
    stopped: float | None = None  # and stopped by a signal or a debugger
    cores_used: float | None = None  # by all its threads and its workers
    threads: int | None = None
    compute_threads: int | None = None  # the busy ones among the main thread and those of OpenMP
    allowed: tuple[int, ...] = ()  # the cores of its affinity
    quota: float | None = None  # its cgroup's, in cores
    throttled: float | None = None  # the share of the periods in which the quota ran out


@frozen
class RankSamples:
    rank: int | None
    pid: int
    stacks: Stacks = Stacks()  # of the thread that trains
    problem: str | None = None  # why there are no stacks
    workers: int = 0  # the most loader workers at one time
    worker_stacks: tuple[Stacks, ...] = ()  # of some of them
    worker_cores: float | None = None  # that they used together
    cores: CoreUse = CoreUse()
    uses_gpu: bool = False
    gpu: int | None = None  # its index
    gpu_busy: float | None = None
    ended: bool = False  # during the profile


@frozen
class HostSamples:
    host: str
    began: float
    seconds: float
    ranks: tuple[RankSamples, ...] = ()
    frames: tuple[Frame, ...] = ()
    generators: tuple[int, ...] = ()  # the frames that are in a generator function of the user's
    cores: int | None = None  # of the machine
    problems: tuple[str, ...] = ()  # sentences
    machine: Machine = Machine()
    without_gradients: tuple[int, ...] = ()  # the user's frames in a loop that does not train, under `no_grad`


@frozen
class Share:
    phase: Phase
    share: float
    error: float  # half the width of its 95% interval


@frozen
class RankShares:
    rank: int
    host: str
    samples: int
    shares: tuple[Share, ...] = ()  # the largest first; none without stacks
    running: float | None = None
    waiting: float | None = None  # for a core, in whichever phase
    gpu_busy: float | None = None


@frozen
class Profile:
    time: float  # when the sampling began
    seconds: float
    summary: str
    bottleneck: Bottleneck | None = None
    ranks: tuple[int, ...] = ()  # in which the bottleneck shows
    evidence: tuple[EvidenceLine, ...] = ()
    fixes: tuple[Fix, ...] = ()
    notes: tuple[str, ...] = ()
    shares: tuple[RankShares, ...] = ()
