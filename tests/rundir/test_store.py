import gzip
import json
import time
from dataclasses import replace

import pytest

from dstui.files.decoding import Decoder
from dstui.files.discovery import find_logs
from dstui.records import events
from dstui.records.recording import Recording
from dstui.rundir import codec
from dstui.rundir.event_file import append_event, read_recording
from dstui.rundir.liveness import liveness

STARTED = events.Started(100.0, "node", "another machine", events.ProcessId(1, 2), 0, "/w", ("a", "b\udcff"))
SAMPLE = events.Sample(101.0, events.Usage(0, 9, 3), gpus=(events.Gpu(0, used=0, processes=(), missing={"a": "b"}),))


@pytest.mark.parametrize("event", [STARTED, SAMPLE, events.Exited(102.0, 5, 0)])
def test_events_survive_the_file(event):
    assert codec.decode(codec.encode(event)) == event


def test_torn_lines_unknown_events_and_unknown_fields_are_passed_over(tmp_path):
    path = tmp_path / "events.jsonl"
    newer = json.dumps(json.loads(codec.encode(SAMPLE)) | {"fan": 3}).encode()
    junk = b'\n{"event":"Future","time":1}\n[]\n{"event":"Sample","time":"x"}\n\0\0\n{"event":"Sam'
    path.write_bytes(codec.encode(STARTED) + newer + junk)
    assert list(read_recording(path).samples) == [SAMPLE]
    append_event(path, events.Ended(103.0))
    assert read_recording(path).ended


def test_another_machines_job_is_alive_only_while_its_recorder_writes():
    assert liveness(Recording(replace(STARTED, time=time.time()))).job
    assert not liveness(Recording(STARTED)).job


@pytest.mark.parametrize("encode", [str.encode, lambda t: t.encode("utf-16"), lambda t: gzip.compress(t.encode())])
def test_every_form_decodes_alike_a_byte_at_a_time(encode):
    decoder, text = Decoder(), "é█\nline\n"
    assert b"".join(block for byte in encode(text) for block in decoder.decode(bytes([byte]))).decode() == text


def test_discovery_takes_logs_and_leaves_data(tmp_path):
    wanted = ["a/b/training.log", "nohup.out", "train_log.txt"]
    for name in [*wanted, "config.json", "vocab.txt", "corpus.txt", "train.py", ".git/x.log", "a/broken.log"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes(range(256)) if "broken" in name else b"text\n")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert [str(path.relative_to(tmp_path)) for path in find_logs([tmp_path])] == wanted
