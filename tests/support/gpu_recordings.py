"""Hold a GPU test's recording to its expected.json. The test itself and its replay both do so."""

import json
import re
from statistics import median

from dstui.job.footprint import ERROR

MIB = 1 << 20
# For each of nvidia-smi's fields: dstui's name, its unit, and how far it may lie outside nvidia-smi's readings.
GAUGES = {
    "memory.total": ("total", MIB, 1),
    "memory.used": ("used", MIB, 16),
    "utilization.gpu": ("busy", 1, 10),
    "temperature.gpu": ("celsius", 1, 2),
    "power.draw": ("watts", 1, 15),
}


def check(lab):
    expected = json.loads(lab.read("expected.json"))
    check_verdict(lab.diagnosis(), expected)
    if "gauges" in expected:
        check_gauges(lab.recording(), expected["gauges"])
    if peak := expected.get("peak"):
        assert abs(estimate_of(lab, peak["arguments"])["total"] / peak["allocated"] - 1) <= ERROR


def check_verdict(found, expected):
    shown = json.dumps(found, indent=2)
    assert {key: found[key] for key in expected["verdict"]} == expected["verdict"], shown
    said = " ".join([found["summary"], *found["notes"], *(line["note"] for line in found["evidence"])])
    assert [words for words in expected.get("words", ()) if words not in said] == [], shown
    assert found["fixes"] or not found["cause"], shown
    if "first_fix" in expected:
        assert re.search(expected["first_fix"], found["fixes"][0]["title"]), shown


def recorded_during(recording, readings):
    samples = [sample for sample in recording.samples if readings[0]["time"] <= sample.time <= readings[-1]["time"]]
    return [gpu for sample in samples for gpu in sample.gpus if gpu.uuid == readings[0]["uuid"]]


def gauges_beside(recording, readings):
    """For each gauge it gives dstui's median, and nvidia-smi's least and most. Unknown is None."""
    gpus, beside = recorded_during(recording, readings), {}
    for field, (name, unit, _) in GAUGES.items():
        ours = [getattr(gpu, name) / unit for gpu in gpus if getattr(gpu, name) is not None]
        theirs = [reading[field] for reading in readings if reading[field] is not None]
        beside[field] = {
            "dstui": median(ours) if ours else None,
            "nvidia-smi": [min(theirs), max(theirs)] if theirs else None,
        }
    return beside


def check_gauges(recording, readings):
    gpus, last = recorded_during(recording, readings), readings[-1]
    assert len(gpus) >= 2, "the GPU was not recorded"
    assert (gpus[-1].index, gpus[-1].name, gpus[-1].problem) == (last["index"], last["name"], None)
    for field, both in gauges_beside(recording, readings).items():
        ours, theirs, slack = both["dstui"], both["nvidia-smi"], GAUGES[field][2]
        assert (ours is None) == (theirs is None), (field, both)
        assert ours is None or theirs[0] - slack <= ours <= theirs[1] + slack, (field, both)
    if limit := last["enforced.power.limit"]:
        assert recording.power_limit(last["index"], last["time"]) == round(limit)
    held = {user.pid: user.memory for user in gpus[-1].processes or ()}
    for user in last["processes"]:
        assert user["pid"] in held, (user, held)
        assert user["used_memory"] is None or abs(held[user["pid"]] / MIB - user["used_memory"]) <= 16, (user, held)


def estimate_of(lab, arguments):
    checks = json.loads(lab.dstui("doctor", "--json", "--", "python3", *arguments).stdout)["checks"]
    (found,) = (one for one in checks if one["id"] == "gpu_memory")
    assert found["estimate"] and found["estimate"]["activations"], found
    return found["estimate"]
