"""These are the kinds of incident. Most are facts as they were read; two take several hosts to see."""

from dstui.common.clues import Error, WorkerFailed
from dstui.common.frozen import frozen
from dstui.diagnose.evidence import Contact
from dstui.records.events import StopAsked
from dstui.records.recording import Process, Recording
from dstui.records.watch import Accounted, Hung


@frozen
class SilentHost:
    """A host's recording stops without an end, or its link is cut."""

    recording: Recording
    contact: Contact
    ranks: tuple[int, ...]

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


Incident = (
    Error  # an exception or a known line, which may be a GPU's fault or a scheduler's kill
    | Process  # a death that the recorder saw
    | WorkerFailed  # a death that the launcher reported
    | StopAsked  # a signal that dstui sent
    | Hung
    | SilentHost
    | LinkDown
    | Accounted  # an ending in Slurm's account
)
