"""This module has what torch's Flight Recorder and NCCL's RAS say about a job's collectives (docs/collectives.md)."""

from dstui.common.clues import Frame
from dstui.common.frozen import frozen
from dstui.records.events import Event


@frozen
class Call:
    number: int  # counted from 1 in its group, where sends and receives have a count of their own
    operation: str
    time: float = 0
    tensors: str = ""  # its inputs, such as "Float[4, 8]"
    amount: str = ""  # the same without their shapes, such as "Float 32"
    frame: Frame | None = None  # the user's, or else the framework's
    is_done: bool = False  # known to be: gloo records a timeout like a success
    peer: int | None = None  # the global rank at the other end of a send or a receive


@frozen
class GroupCalls:
    """These are one rank's calls in one process group."""

    name: str
    is_default: bool = False
    members: tuple[int, ...] = ()  # empty for the default group, and where the dump does not say
    started: int | None = None  # collectives
    waits_at: int | None = None  # the first of them that is known to be unfinished
    calls: tuple[Call, ...] = ()  # those around that one, and the last
    transfers: tuple[Call, ...] = ()  # the unfinished sends and receives
    is_gloo: bool = False  # which may mark a call as ended only after later ones have begun

    def call(self, number: int) -> Call | None:
        return next((call for call in self.calls if call.number == number), None)


@frozen
class Dump:
    """It is the part of one rank's dump that can explain a standstill."""

    path: str
    written: float
    rank: int | None = None
    problem: str | None = None  # why it is not used
    world_size: int | None = None
    first_time: float | None = None  # of its entries
    last_time: float | None = None
    is_whole: bool = False  # it holds every call since the rank's start
    groups: tuple[GroupCalls, ...] = ()


@frozen
class DumpRead(Event):
    """It stands until the job moves again."""

    dump: Dump


@frozen
class Member:
    place: int  # its rank in the communicator
    address: str = ""
    pid: int | None = None
    rank: int | None = None  # in the job
    is_here: bool = False


@frozen
class Tally:
    """So many ranks have launched `count` operations. The text answer lists only a minority's members."""

    count: int
    size: int
    members: tuple[Member, ...] = ()


@frozen
class Counts:
    operation: str
    tallies: tuple[Tally, ...]  # the lowest count first


@frozen
class Communicator:
    name: str
    size: int | None = None
    counts: tuple[Counts, ...] = ()
    missing: tuple[Member, ...] = ()  # they do not answer NCCL


@frozen
class CollectivesAsked(Event):
    """The watcher has asked a hung job about its collectives. It stands until the job moves again."""

    communicators: tuple[Communicator, ...] = ()  # with what was uneven or missing, alike in two answers
    are_even: bool = False  # RAS has answered twice, with nothing uneven or missing
    can_dump: bool = False  # the ranks have the variable for a pipe
    notes: tuple[str, ...] = ()
