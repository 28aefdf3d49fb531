"""Profiles of real processes, as the watcher and the screen take them and the run directory keeps them."""

import json

import pytest

from dstui.common.errors import InputError
from dstui.control.profiling import profile_job
from dstui.probes import procfs
from dstui.report.document import markdown_report
from dstui.rundir.event_file import read_watch
from dstui.rundir.profile_files import profile_files
from dstui.rundir.profiles import last_profile
from dstui.session.session import Session
from dstui.ui import profiling
from tests.support.harness import DSTUI, small_job, wait_for
from tests.support.screen import monitor, send, shows

pytestmark = pytest.mark.slow

IMPATIENT = """
from dstui.watcher import thresholds
thresholds.PACE_STRETCH, thresholds.RECENT_STRETCHES, thresholds.FEWEST_EARLIER_STRETCHES = 0.2, 4, 3
thresholds.LONGEST_PAUSE, thresholds.PROFILE_SECONDS = 0.25, {seconds}
"""
# The quick steps keep to a timetable, or a busy machine could make a first slowdown of them.
SLOWING = """
began = time.monotonic()
for step in range(1, 9000):
    print(f"step {step} loss 1.5", flush=True)
    time.sleep(max(0, began + 0.02 * step - time.monotonic()) if step < 200 else 0.2)
    if Path("do-all").exists() or Path("stand-still").exists():
        break
"""
FLUSHES = (
    "print('[WARNING] [stage3.py:3292:step] 2 pytorch allocator cache flushes since last step.\\n' * 6, flush=True)"
)


def opened(lab):
    session = Session.open([lab.run_dir], keep_lines=True)
    session.poll()
    return session


def start_slowing(lab, seconds, *options):
    lab.env["PYTHONPATH"] = str(lab.write("site/sitecustomize.py", IMPATIENT.format(seconds=seconds)).parent)
    viewer = lab.spawn([DSTUI, "--run-dir", "run", "--notify", "cat >> told", *options, "--", *small_job()])
    lab.wait_for_ranks(2)
    wait_for(lab.attempt().status.exists)  # the watcher must see the quick steps
    lab.order(0, SLOWING)
    return viewer


def test_the_warning_of_a_slowdown_carries_one_profile(lab):
    viewer = start_slowing(lab, 4)
    wait_for(lambda: "\n}" in lab.read("told"), 60, viewer.output.read_text)
    profile = last_profile([lab.attempt()])
    assert [bool(rank.samples) for rank in profile.shares] == [True, True]
    (warning,) = json.loads(lab.read("told"))["warnings"]
    assert warning["text"].startswith("Throughput has dropped by") and warning["text"].endswith(profile.summary)
    lab.finish()
    assert viewer.wait(60) == 0
    assert len(profile_files([lab.attempt()])) == 1
    assert "## Last profile" in markdown_report(opened(lab))
    with pytest.raises(InputError, match="has its last profile") as refusal:
        profile_job(opened(lab), 1)
    assert profile.summary[:100] in str(refusal.value)


@pytest.mark.long
def test_the_watchers_profile_holds_up_neither_a_hang_nor_the_end(lab):
    viewer = start_slowing(lab, 200, "--hang-after", "2")
    watcher = wait_for(lambda: read_watch(lab.attempt().watch).watching).watcher.pid

    def samplers():
        return [one.id for one in procfs.with_descendants([watcher]) if "record" in procfs.argv(one.id.pid)]

    running = wait_for(samplers, 60, viewer.output.read_text)
    lab.write("stand-still", "")
    wait_for(lambda: read_watch(lab.attempt().watch).hung, 30)
    assert "throughput" not in read_watch(lab.attempt().watch).warnings
    lab.finish()
    viewer.wait(30)
    wait_for(lambda: read_watch(lab.attempt().watch).ended and not any(map(procfs.alive, running)), 20)
    assert "throughput" in read_watch(lab.attempt().watch).warnings


async def test_the_key_profiles_while_the_screen_goes_on(lab, gpus, monkeypatch):
    gpus("1 100 2 3 4 0")
    lab.start(small_job(), ranks=2)
    gpus(f"1 100 90 91 4 {lab.pid(1)} clocks:64")
    for name in ("LD_LIBRARY_PATH", "NVML_STAND_IN"):
        monkeypatch.setenv(name, str(lab.env[name]))
    monkeypatch.setattr(profiling, "DEFAULT_SECONDS", 4)
    lab.order(0, FLUSHES)
    app = monitor(lab.run_dir)
    async with app.run_test(size=(120, 60), notifications=True):
        await shows(app, "P Profile", "cache flushes")
        send(app, "P")
        await shows(app, "Sampling every rank for 4 s")
        send(app, "q")
        await shows(app, "P shows the profile")
        send(app, "P")
        await shows(app, "GPU 0 is slowed by heat", "It serves rank 1", "in 6 steps", "compute", without=["Sampling"])
        number = 1 + [fix.title[:16] for fix in last_profile([lab.attempt()]).fixes].index("Have the cooling")
        send(app, str(number))
        await shows(app, "Sent to the clipboard")
        assert app.clipboard.startswith("nvidia-smi -i 0 -q")
