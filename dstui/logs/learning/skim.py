"""This module judges a log that nobody has followed, by samples of it and by its end."""

from collections.abc import Callable, Iterator
from itertools import islice, pairwise

from dstui.common.patterns import lazy_pattern
from dstui.logs.learning.lines import LearningLines
from dstui.logs.progress_tracker import ProgressTracker
from dstui.logs.skimming import piece_start
from dstui.records.dead_run import DeadRun

Read = Callable[[int, int], bytes]  # it takes an offset and a size
_Part = tuple[int, int]  # its start and its end

# These are bytes.
_SAMPLE = 1 << 11
_FIRST_SAMPLES = 1 << 9
_END = 1 << 16
_WHOLE = 1 << 17  # a stretch of this size is read line by line
_SEARCH = 1 << 16  # so much is searched for losses at once
_NEAR, _FAR = 1 << 17, 1 << 24  # how far they are searched for: from a sample, and where there is a sign

_SAMPLES = 32
_MOST_ROUNDS = 7  # each makes the stretch in which the run died 32 times shorter
# These are lines with a loss. Ranks may repeat a step's.
_LAST_LOSSES = 8
_LOSSES_FOR_A_SIGN = 400
_LOSSES_BEFORE = 60

_WITH_THE_NEXT_TWO = lazy_pattern(rb"(?:[^\r\n]*[\r\n]+){1,3}")  # pieces: the step of a record is in the bar after it


def dead_run_in(read: Read, size: int) -> DeadRun | None:
    return skim(read, size).judge.dead_run


def skim(read: Read, size: int) -> LearningLines:
    """Where there is a sign it reads more losses. For a dead run it looks ever closer at where that began."""
    end = max(0, size - _END)
    parts = [*_parts_of(read, 0, end), *_near_the_start(read, end // _SAMPLES), (end, size)]
    parts = _joined([*parts, *islice(_losses_before(read, size, _FAR // 8), _LAST_LOSSES)])
    learning, steps = _judged(read, parts)
    if learning.judge.sees_a_sign and not learning.judge.dead_run:
        closer = _joined([*parts, *_more_losses(read, parts)])
        if closer != parts:
            parts = closer
            learning, steps = _judged(read, parts)
    read_closely = None  # the step before which all the last losses have been read
    for _ in range(_MOST_ROUNDS):
        found = learning.judge.dead_run
        if not found or found.step in (None, read_closely):
            return learning
        start, stop = _gap_before(found, parts, steps)
        closer = _parts_of(read, start, stop)
        if stop - start <= _WHOLE:
            closer += islice(_losses_before(read, stop, _FAR), _LOSSES_BEFORE)
            read_closely = found.step
        if (closer := _joined([*parts, *closer])) == parts:
            return learning
        parts = closer
        learning, steps = _judged(read, parts)
    # In samples a slow climb looks like a jump, which moves on whenever it is looked at closely.
    found = learning.judge.dead_run
    return _judged(read, [(end, size)])[0] if found and found.sign == "jump" else learning


def _more_losses(read: Read, parts: list[_Part]) -> Iterator[_Part]:
    """They give each sample a level of its own, and the end enough reports for a sign to last."""
    for _, end in parts[:-1]:
        yield from islice(_losses_before(read, end, _NEAR), _LAST_LOSSES)
    yield from islice(_losses_before(read, parts[-1][1], _FAR), _LOSSES_FOR_A_SIGN)


def _gap_before(dead: DeadRun, parts: list[_Part], steps: list[int]) -> _Part:
    """It reaches from the part with the last sound step to that with the first dead one."""
    first = _part_with(dead.step or 0, steps)
    sound = min(first - 1, _part_with(dead.last_alive or 0, steps))
    return (parts[sound][1], parts[first][0]) if first else (0, 0)


def _part_with(step: int, steps: list[int]) -> int:
    """Of several runs in one log it takes the last."""
    return next((index for index in range(len(steps) - 1, 0, -1) if steps[index - 1] < step), 0)


def _parts_of(read: Read, start: int, end: int) -> list[_Part]:
    if end - start <= _WHOLE:
        return [(start, end)]
    starts = [*range(start, end, (end - start) // _SAMPLES), end]
    return [part for at, stop in pairwise(starts) for part in _sample(read, at, stop, _SAMPLE)]


def _near_the_start(read: Read, end: int) -> Iterator[_Part]:
    """A run that died early shows its sound losses only here. The samples come closer together towards the start."""
    while end > _SAMPLE:
        start = end * 3 // 4
        yield from _sample(read, start, end, _FIRST_SAMPLES)
        end = start


def _sample(read: Read, start: int, end: int, size: int) -> list[_Part]:
    """It has the first bytes of the stretch, and its first loss."""
    sample = start, min(end, start + size)
    for reach in (_NEAR // 256, _NEAR // 16, _NEAR):
        stop = min(end - start, reach)
        data = read(start, stop + 2 * _SAMPLE)
        if (found := data.find(b"oss", _after_the_first_piece(data), stop)) >= 0:
            return [sample, _around(data, found, start)]
    return [sample]


def _losses_before(read: Read, end: int, reach: int) -> Iterator[_Part]:
    """It goes backwards."""
    for stop in range(end, max(0, end - reach), -_SEARCH):
        # The margins hold the rest of a line that the edges cut.
        start = max(0, stop - _SEARCH)
        base = max(0, start - 2 * _SAMPLE)
        data = read(base, min(end, stop + 2 * _SAMPLE) - base)
        before = stop - base + 2
        while (found := data.rfind(b"oss", start - base, before)) >= 0:
            yield _around(data, found, base)
            before = piece_start(data, 0, found)


def _around(data: bytes, position: int, base: int) -> _Part:
    """The step may stand in the piece before. The part begins with a line break, which shows that piece to be whole."""
    pieces = _WITH_THE_NEXT_TWO.match(data, position, position + 2 * _SAMPLE)
    lowest, start = max(0, position - 2 * _SAMPLE), position
    for _ in range(2):
        start = max(lowest, piece_start(data, lowest, start) - 1)
    return base + start, base + (pieces.end() if pieces else position)


def _after_the_first_piece(data: bytes) -> int:
    return min((at for at in (data.find(b"\n"), data.find(b"\r")) if at >= 0), default=len(data))


def _joined(parts: list[_Part]) -> list[_Part]:
    joined: list[_Part] = []
    for start, end in sorted(parts):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def _judged(read: Read, parts: list[_Part]) -> tuple[LearningLines, list[int]]:
    """It also returns the step at the end of each part."""
    tracker, steps, reached = ProgressTracker(), [], 0
    for start, end in parts:
        data = read(start, end - start)
        if start != reached:  # the first piece has lost its start
            tracker.skip_to(start)
            data = data[_after_the_first_piece(data) :]
        tracker.judge_only(data)
        steps.append(tracker.progress.step or 0)
        reached = end
    return tracker.learning, steps
