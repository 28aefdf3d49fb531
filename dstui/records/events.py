"""These are the raw facts that a recorder writes. Their field names are the stored format (docs/run-directory.md).

Times are seconds since the epoch, sizes are bytes, and unknown is None.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import field, replace
from typing import Literal, TypeVar

from dstui.common.frozen import frozen
from dstui.records.gauges import MEMORY, SHM

# A later release may store further values. They are read as their text, and equal none of these.
Role = Literal["job", "launcher", "rank", "writer", "program", "worker"]
OomScope = Literal["cgroup", "machine"]
EnvironmentKind = Literal["kubernetes", "apptainer", "slurm", "podman", "docker", "host"]
GpuProblemKind = Literal[
    "no_driver",
    "not_loaded",
    "version_mismatch",
    "no_gpu",
    "no_answer",
    "lost",
    "faulty",  # its error says that it cannot work
    "query_failed",  # it answers, but one query ends in an error
    "forbidden",  # this user may not open it
    "other",
]

DEFAULT_GPU_VENDOR = "nvidia"  # of a sample that names none
STATE = "state"  # the key in `Gpu.missing` for an error that concerns the whole GPU


@frozen
class ProcessId:
    """The start time, in clock ticks since boot, tells a process from a later user of its pid."""

    pid: int
    born: int


@frozen
class Usage:
    used: int
    total: int
    peak: int  # the highest reading since the previous sample

    @property
    def peak_fraction(self) -> float:
        return self.peak / self.total if self.total else 0.0


@frozen
class NamedUsage:
    """It stores a gauge that has no field of its own."""

    name: str
    usage: Usage


@frozen
class Rate:
    """These are the bytes a second that all of a host's devices of one kind take in and give out."""

    name: str
    inward: int = 0
    outward: int = 0


@frozen
class GpuProcess:
    pid: int
    memory: int | None = None
    owner: str | None = None
    name: str | None = None
    born: int | None = None  # as in ProcessId


@frozen
class GpuSlice:
    """A slice is a part of a GPU with memory of its own, such as MIG makes."""

    uuid: str
    name: str | None = None
    used: int | None = None
    total: int | None = None
    pids: tuple[int, ...] = ()


@frozen
class Gpu:
    index: int
    name: str | None = None
    uuid: str | None = None
    used: int | None = None
    total: int | None = None
    busy: int | None = None
    celsius: int | None = None
    watts: int | None = None
    processes: tuple[GpuProcess, ...] | None = None
    missing: dict[str, str] = field(default_factory=dict)  # reading -> why
    ecc_errors: int = 0  # uncorrected, since the driver was loaded
    needs_reset: bool = False  # to remap memory rows; it works meanwhile
    throttles: tuple[str, ...] = ()
    xids: tuple[int, ...] = ()  # since the recording began
    problem: GpuProblemKind | None = None  # what the texts in `missing` say about the GPU as a whole
    power_limit: int | None = None  # in watts; a recording has it in PowerLimits, not in each sample
    rates: tuple[Rate, ...] = ()  # a sample has only the sums of all GPUs
    is_unified: bool = False  # its memory is the host's, so `used` and `total` are None
    remap_failed: bool = False  # faulty memory could not be replaced, which no reset mends
    slices: tuple[GpuSlice, ...] | None = None  # if it is split: then its memory and processes are their sums
    xid_times: tuple[int, ...] = ()  # for each of `xids`: it changes when that Xid comes again

    @property
    def fault(self) -> str | None:
        """It is the driver's error, if the problem is "faulty"."""
        return self.missing.get(STATE) if self.problem == "faulty" else None

    def is_named(self, device: str) -> bool:
        """A device is an entry of CUDA_VISIBLE_DEVICES: an index, or the start of its or a slice's UUID."""
        if device.isdigit():
            return device == str(self.index)
        uuids = [self.uuid or "", *(part.uuid for part in self.slices or ())]
        return device.startswith(("GPU-", "MIG-")) and any(uuid.startswith(device) for uuid in uuids)

    def parts(self) -> list["Gpu"]:
        """It returns what a rank can be given: the whole GPU, or each slice as if it were one."""
        if self.slices is None:
            return [self]
        return [self._narrowed_to(part) for part in self.slices]

    def _narrowed_to(self, part: GpuSlice) -> "Gpu":
        processes = tuple(user for user in self.processes or () if user.pid in part.pids)
        return replace(self, name=part.name, used=part.used, total=part.total, processes=processes, slices=(part,))


def worst_of_one_gpu(kinds: Collection[GpuProblemKind]) -> GpuProblemKind | None:
    """It returns None when the GPU only lacks some readings, as many healthy ones do."""
    worst_first: tuple[GpuProblemKind, ...] = ("lost", "faulty", "forbidden", "no_answer", "query_failed")
    return next((kind for kind in worst_first if kind in kinds), None)


def usable_gpus(gpus: Iterable[Gpu]) -> list[Gpu]:
    return [part for gpu in gpus if gpu.problem != "forbidden" for part in gpu.parts()]


def numbers_are_known(gpus: Iterable[Gpu], vendor: str, in_bus_order: bool) -> bool:
    """It tells whether a job numbers the usable GPUs in the driver's order.

    CUDA puts the fastest model first, by a rule that is not published. Which slices it counts depends on its version.
    """
    usable = usable_gpus(gpus)
    if len(usable) <= 1 or vendor != DEFAULT_GPU_VENDOR:
        return True
    if any(gpu.slices for gpu in usable):
        return False
    return in_bus_order or len({gpu.name for gpu in usable if gpu.name}) <= 1


def gpu_named(device: str, gpus: Iterable[Gpu]) -> Gpu | None:
    """A number is taken in the driver's order. A job counts only the GPUs that it can open."""
    usable = usable_gpus(gpus)
    if device.isascii() and device.isdigit() and len(device) < 9:
        return usable[int(device)] if int(device) < len(usable) else None
    return next((gpu for gpu in usable if gpu.is_named(device)), None)


def asks_for_bus_order(variables: Mapping[str, str]) -> bool:
    return variables.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"


@frozen
class Load:
    pid: int
    memory: int
    cpu: int | None = None  # per cent of one core


@frozen
class Disk:
    path: str
    free: int
    total: int


@frozen
class StandardInput:
    """This is what a job read from, where that was more than nothing."""

    is_file: bool  # or else it was a pipe
    path: str | None = None
    inode: int | None = None
    offset: int = 0


@frozen
class Task:
    """A task is one of several processes that srun, mpirun or a launcher started, each with a dstui of its own."""

    number: int | None
    number_on_host: int
    count: int | None = None
    group: str | None = None  # the same for the tasks of one start, where the starter names that


@frozen
class Event:
    time: float


@frozen
class Started(Event):
    """A recorder began. A later one in the same file has resumed the recording."""

    host: str
    machine: str  # boot and pid namespace: pids mean something only to a reader with the same value
    recorder: ProcessId
    utc_offset: int
    cwd: str
    command: tuple[str, ...] | None = None  # None when attached
    watched: tuple[str, ...] = ()
    helpers: tuple[int, ...] = ()  # the recorder's own children, which are no part of the job
    boot_time: float | None = None  # on the recording's clock
    clock_error: float | None = None  # NTP's bound, in seconds
    seal: int | None = None  # shows that the folder is the one that this user recorded into, and no copy
    relayed: bool = False  # it was recorded on another host over ssh, and its times are on the starting host's clock
    job_id: str | None = None  # the same for a job's reruns, and for no other job
    task: Task | None = None
    stdin: StandardInput | None = None
    ignored_signals: tuple[int, ...] = ()
    follows_programs: bool = False  # it writes ProgramSeen
    moved_from: str | None = None  # the run directory that was deleted under it


@frozen
class Seen(Event):
    """The recorder found a process worth following: the job's command, a launcher or a rank."""

    process: ProcessId
    role: Role
    parent: int
    argv: tuple[str, ...] = ()
    cwd: str | None = None
    inner_pid: int | None = None  # as its container numbers it
    began: float | None = None
    rank: int | None = None
    local_rank: int | None = None
    world_size: int | None = None
    device: str | None = None  # its entry in CUDA_VISIBLE_DEVICES
    shell: int | None = None  # the script that the launcher started as this rank
    script: str | None = None  # the wrapper script that started this launcher
    # These are for a rank that no launcher started. Where it is a function's or an actor's process, `argv` and `cwd`
    # are its leader's.
    starter: str | None = None  # the library that started it
    leader: int | None = None  # the program that used that library, which may be this rank itself
    title: str | None = None  # an actor's
    other_daemon: bool = False  # it is a client such as docker, whose variables name a daemon that may be elsewhere

    @property
    def group(self) -> int:
        """It is the pid that the ranks of one launch have in common."""
        return self.leader or self.parent


@frozen
class ProgramSeen(Event):
    """The command runs another program, such as a training without a launcher, a helper or an upload."""

    process: ProcessId
    parent: int
    argv: tuple[str, ...] = ()
    cwd: str | None = None
    is_worker: bool = False  # a fork or a process of multiprocessing's, and not one of many
    other_daemon: bool = False  # as in Seen


@frozen
class Writing(Event):
    """The process has been seen to write again and again, as one does that prints its steps, or that cannot be told."""

    pid: int


@frozen
class Paused(Event):
    """The recorder did not run from `since` until now: it was stopped, frozen or starved."""

    since: float


@frozen
class Exited(Event):
    pid: int
    status: int | None = None  # signals are negative
    shm: Usage | None = None  # here the peaks cover the last seconds
    memory: Usage | None = None
    oom_counters: tuple[OomScope, ...] = ()  # the scopes that could be read
    found_later: bool = False  # by a viewer or the watcher, so its time is only that of the finding
    other_gauges: tuple[NamedUsage, ...] = ()

    def usage(self, gauge: str) -> Usage | None:
        return _usage_in(self, gauge)


@frozen
class Placed(Event):
    """This says where the job's processes run."""

    environment: EnvironmentKind
    own_shm: bool = False  # a mount other than the recorder's
    cgroup: str | None = None  # the one whose limit binds; None for the machine's memory
    oom_group: bool | None = None  # an OOM kill ends the whole cgroup; None on cgroup v1, which has no such setting
    recorder_outside: bool = False  # of the cgroup that fills up, or that is killed whole
    soft_limit: bool = False  # the limit that binds is memory.high, which throttles
    hard_limit: int | None = None  # memory.max, beside a soft limit


@frozen
class Context(Event):
    """This is what a launch's first rank was started with."""

    variables: dict[str, str] = field(default_factory=dict)  # only known settings of torch, NCCL and the like
    open_files: tuple[int, ...] = ()  # the soft and the hard limit


@frozen
class Installed(Event):
    """These distributions were in the Python of the job or of its first rank, when that began."""

    versions: dict[str, str] = field(default_factory=dict)


@frozen
class Copied(Event):
    """A configuration file that the job's command names was copied before anyone could edit it."""

    path: str
    text: str


@frozen
class PowerLimits(Event):
    """The GPUs' power limits were read for the first time, or one has changed."""

    watts: tuple[int | None, ...] = ()  # by the GPU's index


@frozen
class PortSeen(Event):
    """An InfiniBand or RoCE port was read for the first time, or has changed."""

    name: str  # as in "mlx5_0:1"
    is_active: bool
    times_down: int | None = None  # the card's own count
    is_roce: bool = False


@frozen
class Sample(Event):
    shm: Usage | None = None
    memory: Usage | None = None
    disks: tuple[Disk, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    loads: tuple[Load, ...] = ()
    missing: dict[str, str] = field(default_factory=dict)  # gauge -> why
    span: float = 0  # if it stands for this many seconds before it: then its peaks and GPU memory are their highest
    other_gauges: tuple[NamedUsage, ...] = ()
    gpu_problem: GpuProblemKind | None = None  # the kind of the text in missing["gpu"]
    gpu_vendor: str = DEFAULT_GPU_VENDOR
    cpu: int | None = None  # per cent of all the host's cores; with a span it is the mean, as is each GPU's `busy`
    rates: tuple[Rate, ...] = ()  # over the last few seconds; with a span they are the means
    in_bus_order: bool = False  # the job has asked CUDA to number the GPUs as the driver does

    @property
    def has_no_gpu_driver(self) -> bool:
        return self.gpu_problem == "no_driver"

    def usage(self, gauge: str) -> Usage | None:
        return _usage_in(self, gauge)

    def gpu_of(self, pid: int, device: str | None) -> str | None:
        """It returns the index of a rank's GPU: where it holds most memory, or else where the launcher put it."""
        held = [(user.memory or 0, gpu.index) for gpu in self.gpus for user in gpu.processes or () if user.pid == pid]
        if held and (len(held) == 1 or max(held)[0]):  # under WSL the driver does not say how much
            return str(max(held)[1])
        given = self.gpu_given_as(device)
        return str(given.index) if given else None

    def gpu_given_as(self, device: str | None) -> Gpu | None:
        """It returns the GPU or the slice that an entry of CUDA_VISIBLE_DEVICES means, where that can be known."""
        if not device or (device.isdigit() and not numbers_are_known(self.gpus, self.gpu_vendor, self.in_bus_order)):
            return None
        return gpu_named(device, self.gpus)


WithGauges = TypeVar("WithGauges", Sample, Exited)


def with_usages(event: WithGauges, usages: Mapping[str, Usage]) -> WithGauges:
    """It puts each gauge where the stored format has it: two have fields of their own, and the others share one."""
    others = tuple(NamedUsage(name, usage) for name, usage in usages.items() if name not in (SHM, MEMORY))
    return replace(event, shm=usages.get(SHM), memory=usages.get(MEMORY), other_gauges=others)


def _usage_in(event: Sample | Exited, gauge: str) -> Usage | None:
    if gauge == SHM:
        return event.shm
    if gauge == MEMORY:
        return event.memory
    for other in event.other_gauges:
        if other.name == gauge:
            return other.usage
    return None


@frozen
class OomKill(Event):
    scope: OomScope
    count: int


@frozen
class KernelLine(Event):
    text: str


@frozen
class LogFound(Event):
    """A path gets a new number each time that its file is truncated or replaced."""

    log: int
    path: str
    earlier: int = 0  # bytes that may predate the job


@frozen
class LogMoved(Event):
    """It was renamed, or deleted while the job still writes it. Then the path is the recorder's descriptor."""

    log: int
    path: str


@frozen
class LogWriter(Event):
    log: int
    pid: int


@frozen
class LogMark(Event):
    """The log had reached this size by this time."""

    log: int
    size: int


@frozen
class LogSaved(Event):
    """The log's first `head` bytes, and those from `tail_at` to `size`, are in the run directory."""

    log: int
    size: int
    head: int
    tail_at: int
    tail_line: int


@frozen
class OutputDropped(Event):
    """The disk was short of room, so these bytes of console.log were given up."""

    start: int
    end: int


@frozen
class StopAsked(Event):
    """dstui signalled the job: on request, or passing on a signal that it had received."""

    signal: int
    forwarded: bool = False


@frozen
class Ended(Event):
    leftovers: tuple[ProcessId, ...] = ()
