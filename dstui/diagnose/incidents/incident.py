"""These are the kinds of incident. Most are facts as they were read; two take several hosts to see."""

from dstui.common.clues import Error, WorkerFailed
from dstui.common.frozen import frozen
from dstui.common.xids import Remedy, read_xid_line, xid_of
from dstui.diagnose.evidence import Contact
from dstui.records.events import KernelLine, Placed, Sample, StopAsked
from dstui.records.gpu_signs import SignKind
from dstui.records.recording import Process, Recording
from dstui.records.watch import Accounted, Hung


@frozen
class SilentHost:
    """A host's recording stops without an end, or its link is cut."""

    recording: Recording
    contact: Contact
    ranks: tuple[int, ...]
    kill: "KilledWhole | None" = None  # which explains the silence

    @property
    def name(self) -> str:
        return self.recording.started.host


@frozen
class LinkDown:
    """dstui's own link to a host was down for a while, and has come back."""

    recording: Recording
    contact: Contact
    start: float
    end: float

    @property
    def name(self) -> str:
        return self.recording.started.host


@frozen
class GpuFault:
    """The driver or the kernel has reported a fault of a GPU."""

    recording: Recording
    time: float
    kind: SignKind
    number: int
    before: Sample
    index: int | None  # None where only the kernel has named it, by its address
    processes: tuple[Process, ...]  # the job's that were on it
    line: KernelLine | None = None
    signs: "tuple[GpuFault, ...]" = ()  # of a chosen fault: all that its GPU has shown

    @property
    def ranks(self) -> tuple[int, ...]:
        return tuple(sorted(process.seen.rank for process in self.processes if process.seen.rank is not None))

    @property
    def name(self) -> str:
        read = read_xid_line(self.line.text) if self.line else None
        return f"the GPU at {read.pci}" if read and self.index is None else f"GPU {self.index}"

    @property
    def remedy(self) -> Remedy:
        """An ECC error that the driver has contained needs no reset."""
        signs = self.signs or (self,)
        by_xids = {xid_of(sign.number).remedy for sign in signs if sign.kind == "xid"}
        if "reboot" in by_xids or any(sign.kind == "lost" for sign in signs):
            return "reboot"
        return "restart" if by_xids == {"restart"} else "reset"


@frozen
class KilledWhole:
    """A recording stops at the memory limit, as it does when the OOM killer ends a whole container."""

    recording: Recording
    placed: Placed
    used: int
    limit: int
    rise: float  # bytes a second, at the end


Incident = (
    Error  # an exception or a known line, which may be a GPU's fault or a scheduler's kill
    | Process  # a death that the recorder saw
    | WorkerFailed  # a death that the launcher reported
    | StopAsked  # a signal that dstui sent
    | Hung
    | SilentHost
    | LinkDown
    | GpuFault
    | KilledWhole
    | Accounted  # an ending in Slurm's account
)
