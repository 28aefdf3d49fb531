"""This module finds the micro batch that should fit after an OOM, from the estimate and the message's figures."""

from collections.abc import Callable

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.job.config import JobConfig
from dstui.job.footprint import activations_of, keeping_global_batch, largest_batch, loaded_states
from dstui.job.memory import states_are_sure
from dstui.logs.oom_message import OomMessage

_USABLE = 0.92  # of what torch can get: the allocator loses the rest between its blocks
_LIKE_THE_REQUEST = 3  # the loss and the softmax each hold three tensors of one size at their peak

Needs = Callable[[int], float]  # the bytes of activations, by the micro batch


@frozen
class FittingBatch:
    size: int  # at most half the present one, and it keeps the global batch; 0 if even 1 will not fit
    low: int  # the largest that fits is expected from `low` to `high`; a `low` of 0 means that 1 may not fit
    high: int
    sentence: str


def fitting_batch(job: JobConfig, message: OomMessage) -> FittingBatch | None:
    """It is for an OOM in the forward or backward pass. None means that nothing better than halving is known."""
    batch = job.micro_batch
    available = _available(message)
    if not batch or not available or not message.wanted or message.allocated is None:
        return None
    if reason := _why_none_fits(job, message.wanted, batch, available):
        return FittingBatch(0, 0, 0, reason)
    room = _USABLE * available
    states = _states(job, message.allocated, room)
    # The pass had come this far when it failed, so the whole of it takes at least as much.
    seen = max(0, message.allocated - states) + message.wanted

    def largest(needs: Needs) -> int:
        return largest_batch(lambda size: states + needs(size) <= room, batch - 1)

    # States that may be split do not lower the upper end.
    fixed = states if _knows_the_split(job) else 0
    growing = max(0, message.allocated - fixed) + message.wanted
    high = max(1, largest_batch(lambda size: fixed + growing * size / batch <= available, batch - 1))
    if activations_of(job):
        expected, cautious = map(largest, _calibrated(job, batch, seen))
        basis = f"By the message's figures and the model's shape, at up to {job.sequence_length} tokens"
    elif high < batch // 2:
        whole = seen + (_LIKE_THE_REQUEST - 1) * message.wanted
        expected, cautious = largest(lambda size: whole * size / batch), 1
        basis = f"By the request for {words.size(message.wanted)}, if that grows with the batch"
    else:
        return None
    low = min(cautious, expected)
    high = max(high, expected)
    size = keeping_global_batch(job, min(expected, batch // 2))
    return FittingBatch(size, low, high, f"{basis}, {_in_words(low, high, expected, available)}")


def _available(message: OomMessage) -> int | None:
    """This is what torch could get: the GPU, less other processes and what the driver and the libraries hold."""
    if message.free is not None and message.allocated is not None:
        available = message.allocated + (message.cached or 0) + message.free
    elif message.total:
        others = sum(size for _, size in message.processes) if message.own else 0  # or this process is among them
        available = max(0, message.total - others)
    else:
        return None
    return min(available, message.allowed or available)


def _why_none_fits(job: JobConfig, wanted: int, batch: int, available: int) -> str | None:
    if batch == 1:
        return "The micro batch is 1 already."
    if wanted / batch > available:
        return (
            f"Even a micro batch of 1 will not fit: its share of the request is {words.size(wanted / batch)}, and "
            f"torch can get {words.size(available)}."
        )
    if (least := _least_states(job)) > available:
        return (
            f"Even a micro batch of 1 will not fit: the model's states take at least {words.size(least)}, and torch "
            f"can get {words.size(available)}."
        )
    return None


def _least_states(job: JobConfig) -> int:
    """It is 0 unless it is known how the ranks share them, and what is trained."""
    states = loaded_states(job)
    is_known = (job.data_parallel or job.zero.stage == 0) if job.zero else job.strategy == "ddp"
    if not states or not is_known or not states_are_sure(job):
        return 0
    # An optimizer without an fp32 copy keeps a third of what one with it does.
    return states.weights + states.gradients + states.optimizer // 3


def _states(job: JobConfig, allocated: int, room: float) -> int:
    """In the first step they may exceed what is allocated, because the optimizer's state is yet to come."""
    states = loaded_states(job)
    if not states:
        return 0
    if states.total < allocated or (states.total < room and _knows_the_split(job) and states_are_sure(job)):
        return states.total
    return max(_least_states(job), min(states.weights, allocated))


def _knows_the_split(job: JobConfig) -> bool:
    return bool(job.zero) or job.strategy in ("fsdp", "ddp")


def _calibrated(job: JobConfig, batch: int, seen: int) -> tuple[Needs, Needs]:
    """What the message shows beyond the formula is expected to grow with the batch. To be cautious, it stays."""

    def formula(size: int) -> tuple[int, int]:
        activations = activations_of(job, size)
        assert activations
        return activations.expected, activations.high

    now = formula(batch)[0]
    unexplained = max(0, seen - now)
    return lambda size: formula(size)[0] + unexplained * size / batch, lambda size: formula(size)[1] + unexplained


def _in_words(low: int, high: int, expected: int, available: int) -> str:
    into = f"the {words.size(available)} that torch can get"
    if not expected:
        return f"even a micro batch of 1 may not fit into {into}."
    sizes = str(high) if max(1, low) == high else f"{max(1, low)} to {high}"
    return f"the largest micro batch that fits into {into} is an estimated {sizes}."
