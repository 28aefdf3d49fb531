"""However a log was kept or cut into reads, the verdict is the same."""

import gzip
import re
import textwrap
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dstui.diagnose.evidence import Evidence, HostEvidence
from dstui.diagnose.pipeline import diagnose
from dstui.files.sources import Source
from dstui.logs import catalog
from dstui.report.as_json import to_json
from dstui.session.log_reader import LogReader
from tests.support.logs import CUDA_OOM, LOST_PEER, kills, start, success, torchrun_failure, traceback

BAR = "\r 40%|████      | 12/30 [00:01<00:01, 12.00it/s]"
SCRIPT = "main.py --model_name_or_path facebook/opt-1.3b --zero_stage 2 --output_dir /data/runs/first"
LOGS = {
    "shm_exhausted": start(3) + traceback(LOST_PEER, 0) + traceback(LOST_PEER, 2) + kills(-7, [300] * 3, SCRIPT),
    "gpu_oom": start(2) + BAR + "\n" + traceback(CUDA_OOM, 1) + traceback(LOST_PEER, 0) + kills(1, script=SCRIPT),
    "host_oom": traceback(LOST_PEER, 0) + torchrun_failure((0, 0, -15), (1, 1, -9)),
    "user_exception": traceback("KeyError: 'labels'") + kills(1),
    None: start(1) + traceback("ValueError: caught") + success(1),
}


def each_line(edit):
    return lambda text: "".join(edit(line) + "\n" for line in text.split("\n")[:-1]).encode()


def cut_at(width):
    return each_line(lambda line: "\n".join(line[i : i + width].rstrip() for i in range(0, len(line), width)))


FORMS = {
    "crlf": each_line(lambda line: line + "\r"),
    "colours": lambda text: re.sub(r"(ERROR|INFO|\w+Error|out of)", "\x1b[1;31m\\1\x1b[0m", text).encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "stray bytes": lambda text: b"\xff caf\xe9\n" + b"\0" * 5000 + text.encode(),
    "kubectl": each_line(lambda line: f"2025-03-01T08:00:00.123456789Z {line}"),
    "compose": each_line(lambda line: f"trainer-1  | {line}"),
    "pdsh": each_line(lambda line: f"10.0.0.7: {line}"),
    "srun": each_line(lambda line: f" 3: {line}"),
    "journal": each_line(lambda line: f"Mar  1 08:00:00 gpu-7 train[81]: {line}"),
    "indented": each_line(lambda line: f"    {line}"),
    "quoted": each_line(lambda line: f"> {line}"),
    "word wrap": each_line(lambda line: textwrap.fill(line, 90, break_on_hyphens=False, replace_whitespace=False)),
} | {f"wrapped at {width}": cut_at(width) for width in (60, 79, 80, 100, 120, 132)}


def read(*pieces):
    reader = LogReader(Source("train.log", None), catalog.bundled())
    for piece in pieces:
        reader.feed(piece)
    return diagnose(Evidence((HostEvidence((reader.parsed(),)),)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("cause", LOGS)
def test_a_form_gives_the_clean_logs_verdict(cause, form):
    clean, other = read(LOGS[cause].encode()), read(FORMS[form](LOGS[cause]))
    assert clean.cause == cause
    assert (other.outcome, other.cause, other.ranks, other.exit_code) == (
        clean.outcome,
        cause,
        clean.ranks,
        clean.exit_code,
    )


def test_a_wrapped_paste_gives_the_whole_command_and_quotes_its_own_lines():
    data = cut_at(80)(LOGS["gpu_oom"])
    found = read(data)
    assert found.fixes[0].command == read(LOGS["gpu_oom"].encode()).fixes[0].command
    assert all(item.text in data.decode().split("\n")[item.line - 1] for item in found.evidence if item.text)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.sampled_from(list(LOGS)), st.sampled_from(list(FORMS)), st.lists(st.floats(0, 1), max_size=40))
def test_cutting_at_any_bytes_gives_the_same_json(cause, form, places):
    data = FORMS[form](LOGS[cause])
    edges = [0, *sorted(int(place * len(data)) for place in places), len(data)]
    assert to_json(read(*(data[start:end] for start, end in pairwise(edges)))) == to_json(read(data))
