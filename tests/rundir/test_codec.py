import json

import pytest

from dstui.rundir import codec


def decoded(event, **fields):
    return codec.decode(json.dumps({"event": event, "time": 1.0, **fields}).encode())


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("no NVIDIA driver here (libnvidia-ml.so.1 not found)", "no_driver"),
        ("the NVIDIA driver is not loaded", "not_loaded"),
        ("the NVIDIA driver and its library differ in version", "version_mismatch"),
        ("the driver does not answer", "no_answer"),
        ("the driver lists no GPU", "no_gpu"),
        ("NVML error 999", "other"),
    ],
)
def test_a_sample_of_the_first_release_gets_the_kind_of_its_text(text, kind):
    sample = decoded("Sample", missing={"gpu": text})
    assert (sample.gpu_problem, sample.missing["gpu"], sample.has_no_gpu_driver) == (kind, text, kind == "no_driver")


def test_a_gpu_of_the_first_release_gets_its_worst_kind():
    gpus = [
        {"index": 0, "missing": {"memory": "the driver does not answer", "power": "the GPU is lost"}},
        {"index": 1, "missing": {"memory": "the driver does not answer"}},
        {"index": 2, "missing": {"power": "not supported"}},
        {"index": 3},
    ]
    assert [gpu.problem for gpu in decoded("Sample", gpus=gpus).gpus] == ["lost", "no_answer", None, None]


def test_a_stored_kind_does_not_depend_on_its_text():
    assert decoded("Sample", missing={"gpu": "in other words"}, gpu_problem="no_driver").has_no_gpu_driver


def test_a_literal_is_read_as_any_text_but_only_as_text():
    process = {"pid": 2, "born": 3}
    assert decoded("Seen", process=process, parent=1, role="from the future").role == "from the future"
    assert decoded("Sample", gpu_problem="from the future").gpu_problem == "from the future"
    assert decoded("Seen", process=process, parent=1, role=7) is None
