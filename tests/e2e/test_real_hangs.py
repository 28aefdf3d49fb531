"""Real DeepSpeed jobs hang in the known ways, or are only slow."""

import pytest

from tests.support.hangs import messages, old_lock, real_job, told, watched
from tests.support.harness import wait_for

pytestmark = [pytest.mark.torch, pytest.mark.long, pytest.mark.usefixtures("torch_environment")]

HANGS = {
    "lock": ("Ranks 0 and 1 wait for a stale lock of a torch extension", "Delete the stale lock"),
    "save": ("Only rank 0 saves (DeepSpeedEngine.save_checkpoint, from hanging.py:", "Call the save on every rank"),
    "generate": ("Only rank 0 generates (Net.generate, from hanging.py:", "Generate on every rank"),
    "modules": ("The ranks run different modules under ZeRO-3", "Run the same modules"),
    "first": ("A collective before the first step does not end", "Check that every rank"),
}


@pytest.mark.parametrize("way", HANGS)
def test_a_known_hang_is_named(lab, way):
    headline, fix = HANGS[way]
    lab.env["TORCH_EXTENSIONS_DIR"] = str(old_lock(lab.folder / "ops" / "deepspeed_shm_comm").parents[1])
    watched(lab, real_job(lab, way), seconds=3)
    for found in (told(lab, headline, 60), lab.diagnosis()):
        assert headline in found["summary"]
        assert found["fixes"][0]["title"].startswith(fix)


@pytest.mark.parametrize(("way", "function"), [("slow start", "prepare_data"), ("slow save", "save_weights")])
def test_slow_work_on_rank_0_is_no_known_hang(lab, way, function):
    viewer = watched(lab, real_job(lab, way), seconds=3)
    wait_for(
        lambda: lab.attempt() and lab.attempt().watch.exists() and function in lab.attempt().watch.read_text(), 120
    )
    with pytest.raises(AssertionError):
        wait_for(lambda: lab.diagnosis()["summary"] != "The job is running and shows no failure.", 5)
    lab.write("go", "")
    assert viewer.wait(60) == 0
    assert not any(one["event"] == "hang" for one in messages(lab))
