"""This module keeps every value that a log prints, by the step that the step counter gives."""

import re
from array import array
from functools import lru_cache

from dstui.common.text import decode, plain
from dstui.logs.losses import is_summary, place_of
from dstui.logs.metrics.pairs import count_in, dictionary_in, is_of_an_evaluation, pairs_in, results_in, step_in
from dstui.logs.metrics.stepless import Stepless
from dstui.logs.metrics.table import Table
from dstui.logs.step_counter import StepCounter
from dstui.logs.step_lines import BAR, HINT, Reading, readings_in
from dstui.records.metrics import LOSS

_PIECE = re.compile(rb"[^\r\n]+")
_RESULT_HINT = re.compile(rb"[Aa]cc|eward|ppl|PPL|erplex|WORLD INFO|eval_|runtime")
_LONGEST = 1 << 15  # bytes of a piece
_VALUE = re.compile(rb"(?<=': )('?)[-+\w.]+\1(?=[,}])")
_MOST_PATTERNS = 32


class _Batches:
    """An evaluation may print a loss for each batch before its result. The second batch shows what the first was."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._step = 0
        self._first: dict[str, int | None] = {}  # each name's first count at that step; None once it is taken back

    def without(self, results: dict[str, float], step: int, count: int | None) -> dict[str, float]:
        if step != self._step:
            self._step, self._first = step, {}
        if count is None:
            return results
        for name in results:
            if self._first.setdefault(name, count) not in (count, None):
                self._first[name] = None
                self._table.take_back(name, step)
        return {name: value for name, value in results.items() if self._first[name] is not None}


class LogSeries:
    def __init__(self, offset: int = 0) -> None:
        self.table = Table()
        self.resumes: list[int] = []  # the last step that was kept, where a launch has gone on from an earlier one
        self.offsets, self.steps = array("q"), array("q")  # where each step was first printed; both rise
        self._stepless = Stepless(self.table)
        self._counter = StepCounter()
        self._pending = b""
        self._offset = offset
        self._is_new_launch = False
        self._is_plain_bar = False  # the training's bar counts the whole run, and shows no values
        self._in_the_bar: dict[str, float] = {}
        self._batches = _Batches(self.table)
        self._usual: tuple[re.Pattern[bytes], tuple[str, ...]] | None = None
        self._patterns: set[re.Pattern[bytes]] = set()

    @property
    def left_out(self) -> int:
        """So many dictionaries have got no step."""
        return self._stepless.left_out

    def feed(self, data: bytes) -> None:
        block = self._pending + data
        base = self._offset - len(self._pending)
        self._offset += len(data)
        end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        if block.endswith(b"]") and BAR.search(decode(block[end:][-_LONGEST:])):  # a bar ends only with its next draw
            end = len(block)
        self._pending = block[end:][-_LONGEST:]
        position = 0
        while piece := _PIECE.search(block, position, end):
            self._read(piece[0][-_LONGEST:], base + piece.end())
            position = self._read_usual(block, piece.end(), end, base)

    def skip_to(self, offset: int) -> None:
        self._pending, self._offset = b"", offset

    def settle(self) -> bool:
        """The log has ended. It returns whether that can have added a value."""
        had_more = self._stepless.is_waiting or bool(self._pending)
        if self._pending.endswith(b"}") or self._pending.rstrip().endswith(b"|"):  # a bare number may be cut
            self._read(self._pending, self._offset)
            self._pending = b""
        elif not self._stepless.is_waiting:
            return False
        self._stepless.settle()
        return had_more

    def _read(self, piece: bytes, offset: int) -> None:
        if not HINT.search(piece) and not _RESULT_HINT.search(piece):
            self._stepless.was_cleared |= piece.isspace()
            return
        raw = decode(piece)
        text = plain(raw)
        if "WORLD INFO DICT" in text:
            self._start_again()
        if is_summary(text):
            self._counter.note_finish(is_summary=True)
            self._stepless.note_summary(dictionary_in(text), self._counter.progress.total)
            return
        readings = readings_in(raw)
        bar = BAR.search(text) if " [" in text else None
        rest = text[bar.end() :] if bar else text
        if bar and readings and readings[0].form in ("bar", "line"):
            self._read_bar(readings.pop(0), text[: bar.end()], offset)
        if rest.strip() and "wandb: " not in rest:
            self._read_line([reading for reading in readings if self._counter.take(reading)], rest, piece, offset)

    def _start_again(self) -> None:
        self._stepless.start_again()
        self._counter, self._is_new_launch, self._is_plain_bar = StepCounter(), True, False

    def _read_bar(self, reading: Reading, text: str, offset: int) -> None:
        if self._counter.starts_over(reading):
            self._start_again()
        if not self._counter.take(reading) or (step := self._counter.step) is None:
            return
        self._is_new_launch |= reading.number == 0 and step == 0
        self._is_plain_bar = step == reading.number and reading.loss is None and reading.epoch is None
        self._note_step(step, offset)
        self._stepless.note_bar(step)
        shown = pairs_in(text[text.rfind("|") + 1 :]) if "=" in text or reading.loss is not None else {}
        # A bar repeats the last evaluation's values until the next.
        stale = {name for name in shown if is_of_an_evaluation(name) and self._in_the_bar.get(name) == shown[name]}
        self._in_the_bar |= shown
        if step and reading.number:
            self.table.add(step, _with_the_loss({name: shown[name] for name in shown if name not in stale}, reading))

    def _read_line(self, own: list[Reading], text: str, piece: bytes, offset: int) -> None:
        self._stepless.note_settings(text)
        printed = dictionary_in(text)
        reading = next((one for one in own if one.form != "notice"), None)
        if reading and reading.form == "line":
            values = {name: float(number) for name, number in printed.items()} or pairs_in(text)
            self._add(self._counter.line_step, _with_the_loss(values, reading), offset)
        elif self._lacks_its_step(printed, reading, text):
            self._stepless.take(printed)
            self._learn(piece, printed)
        elif reading and reading.form == "engine":
            if reading.number == self._counter.step:
                self._add(reading.number, pairs_in(text), offset)
        elif reading and reading.loss is not None:
            if self._counter.loss is reading.loss:  # or else it is an epoch's average
                self._add_new(self._counter.step, _with_the_loss(pairs_in(text), reading))
        else:
            self._read_results(text, printed)

    def _lacks_its_step(self, printed: dict[str, str], reading: Reading | None, text: str) -> bool:
        """It is a trainer's dictionary, of the training or of an evaluation."""
        if not printed or step_in(text) is not None:
            return False
        if reading and reading.is_record:
            return True
        is_evaluation = any(name.startswith("eval_") and name.endswith(("loss", "_runtime")) for name in printed)
        return is_evaluation and self._counter.line_step is None

    def _read_results(self, text: str, printed: dict[str, str]) -> None:
        is_evaluation = any(name.startswith("eval_") and name.endswith("_runtime") for name in printed)
        results = {name: float(number) for name, number in printed.items()} if is_evaluation else results_in(text)
        if not results:
            return
        counted, named = self._counter.step, step_in(text)
        if named is not None and (counted is None or named >= counted):
            self._add_new(named, results)
        elif counted:
            self._add_new(counted, self._batches.without(results, counted, count_in(text)))

    def _add(self, step: int | None, values: dict[str, float], offset: int) -> None:
        if step is not None:
            self._note_step(step, offset)
            self.table.add(step, values)

    def _add_new(self, step: int | None, values: dict[str, float]) -> None:
        """A line without a step may only repeat a value, with fewer digits."""
        if step is not None:
            new = {name: value for name, value in values.items() if (self.table.last_step_of(name) or -1) < step}
            self.table.add(step, new, may_go_back=False)

    def _note_step(self, step: int, offset: int) -> None:
        if not step or (self.steps and step == self.steps[-1]):
            return
        had_trained = self.table.last_step_of(LOSS) is not None
        while self.steps and self.steps[-1] >= step:
            del self.steps[-1], self.offsets[-1]
        if self._is_new_launch and had_trained:
            self.resumes = [one for one in self.resumes if one < step - 1] + list(self.steps[-1:])
            self.table.go_back_to(step)
        self._is_new_launch = False
        self.steps.append(step)
        self.offsets.append(offset)

    def _learn(self, piece: bytes, printed: dict[str, str]) -> None:
        total = self._counter.progress.total
        if LOSS not in printed or not total or not piece.startswith(b"{'") or len(self._patterns) >= _MOST_PATTERNS:
            return
        pattern = _usual_pattern(_VALUE.sub(rb"\1\n\1", piece), total)
        if pattern.groups == len(printed) + 1:
            self._patterns.add(pattern)
            self._usual = pattern, tuple(printed)

    def _read_usual(self, block: bytes, position: int, end: int, base: int) -> int:
        """Most of a long log is bars and one kind of dictionary. It reads those at once, and returns where they end."""
        if not self._usual or not self._is_plain_bar or self._stepless.is_waiting or self._is_new_launch:
            return position
        (pattern, names), start = self._usual, position
        rows, offsets = [], []
        while found := pattern.match(block, position, end):
            rows.append(found.groups())
            position = found.end()
            offsets.append(base + position)
        if not rows:
            return start
        *columns, counts = zip(*rows, strict=True)
        try:
            values = {name: array("d", [*map(float, column)]) for name, column in zip(names, columns, strict=True)}
        except ValueError:
            self._usual = None
            return start
        steps = list(map(int, counts))
        self.table.extend(steps, values)
        for step, offset in zip(steps, offsets, strict=True):
            if not self.steps or step > self.steps[-1]:
                self.steps.append(step)
                self.offsets.append(offset)
        self._read(block[block.rfind(b"\r", start, position) + 1 : position], base + position)
        return position


@lru_cache(maxsize=_MOST_PATTERNS)
def _usual_pattern(dictionary: bytes, total: int) -> re.Pattern[bytes]:
    """The dictionary has a line feed for each number. The groups are those numbers, and the step in the next bar."""
    bar = rb"\r[ \d]{3}%%\|[^|]{0,1200}\| %s/%d \[[^\]=]{0,80}\]"
    number = rb"([-+.0-9A-Za-z_]{1,40})"  # \w is slower
    numbers = number.join(map(re.escape, dictionary.split(b"\n")))
    before = rb"(?:%s *){0,1000}" % (bar % (rb"[1-9]\d*", total))
    return re.compile(rb" *%s\r +\r%s\r?\n%s" % (before, numbers, bar % (rb"(\d{1,12})", total)))


def _with_the_loss(values: dict[str, float], reading: Reading) -> dict[str, float]:
    """The reading has chosen the training's loss among the line's."""
    if reading.loss is None:
        return values
    same = (name for name, value in values.items() if place_of(name) is not None and repr(value) == repr(reading.loss))
    own_name = next(same, None)
    return {name: value for name, value in values.items() if name != own_name} | {LOSS: reading.loss}
