"""These tests resume a real job from the screen, and look at a run of several attempts."""

import threading

import pytest

from dstui.common.clues import Progress
from dstui.control.resuming import on_request
from dstui.records.watch import CheckpointSeen, Follows, Resumes, WatchOptions
from dstui.report.curves import curves_in_report
from dstui.rundir.event_file import append_event
from dstui.rundir.watch_options import write_watch_options
from dstui.session.earlier_attempts import EarlierAttempts, Point, Stretch, joined
from dstui.session.session import Session
from dstui.ui.proposals import proposed_fixes
from dstui.views.take_snapshot import take_snapshot
from dstui.views.whole_run import past_attempt
from tests.support.harness import DSTUI, wait_for
from tests.support.resuming import KILL, attempts, refusal, saving_job, start_resuming, steps_of, watch_of
from tests.support.screen import handled, monitor, send, shows, until
from tests.support.simulation import Simulation
from tests.support.terminal import Terminal

SIZE = (160, 45)


def loss_at(step):
    return round(1 + 9 / (1 + step / 4), 4)


def killed_at(lab, *steps):
    for step in steps:
        lab.write(f"at-{step}", KILL)
    lab.dstui("--run-dir", lab.run_dir, "--", *saving_job(lab))
    wait_for(lambda: watch_of(lab, 1).ended)
    return monitor(lab.run_dir)


async def has_the_whole_curve(app):
    def losses():
        return tuple(app.snapshot.curves[0].series.values) if app.snapshot.curves else ()

    await until(lambda: losses() == tuple(map(loss_at, range(1, 41))), losses, seconds=20)


def stretch(name, steps, **named):
    return Stretch(tuple(Point(Progress(step, loss=name)) for step in steps), **named)


@pytest.mark.parametrize(
    ("later", "wanted"),
    [
        (stretch(2, [30, 40], is_resumed=True, saved_step=20), [(10, 1), (20, 1), (30, 2), (40, 2)]),
        (stretch(2, [], is_resumed=True, saved_step=20), [(10, 1), (20, 1)]),
        (stretch(2, [1, 2], is_resumed=True, saved_step=20), [(10, 1), (20, 1), (21, 2), (22, 2)]),
        (stretch(2, [30]), [(10, 1), (20, 1), (30, 2)]),  # it went on by itself
        (stretch(2, [10]), [(10, 2)]),
        (stretch(2, []), []),
    ],
)
def test_a_later_attempt_replaces_the_steps_that_it_does_again(later, wanted):
    points = joined([stretch(1, [10, 20, 30]), later])
    assert [(point.progress.step, point.progress.loss) for point in points] == wanted


def test_earlier_attempts_are_read_one_at_a_time_and_the_latest_first(lab):
    job = Simulation(lab.run_dir, ranks=2, gpus=0).train(25)
    for number, saved in enumerate((20, 40), 1):
        append_event(job.attempt.watch, CheckpointSeen(job.time - 5, f"/work/checkpoint-{saved}", 1, saved))
        job = Simulation(lab.run_dir, ranks=2, gpus=0, began=job.end(1).time + 5)
        append_event(job.attempt.watch, Follows(job.time, (), f"node-0/{number}", f"/work/checkpoint-{saved}", saved))
        job.step = saved
        job.train(25)
    session, earlier = (
        Session(attempt=job.end(status=0, others=0).attempt, keep_lines=True),
        EarlierAttempts(past_attempt),
    )
    session.poll()
    earlier.look_back_from(session.attempt)
    for numbers in ([], [2], [1, 2]):
        assert [past.attempt.number for past in earlier.summaries] == numbers
        earlier.poll(seconds=0)
    snapshot = take_snapshot(session, None, earlier.summaries)
    kinds = [one.kind for one in snapshot.timeline.moments if one.kind in ("checkpoint", "failure", "resume")]
    assert kinds == ["checkpoint", "failure", "resume"] * 2
    assert len(snapshot.curves[0].series.values) == 65


@pytest.mark.slow
async def test_both_keys_resume_after_a_y_and_the_run_is_shown_as_one(lab):
    app = killed_at(lab, 15, 25)
    async with app.run_test(size=SIZE) as pilot:
        await shows(app, "STOPPED", "u Resume")
        send(app, "u\r\ruyy")
        await shows(app, "Resume the job?", "step 10, ", "5 steps", "--resume_from_checkpoint")
        send(app, "n")
        await shows(app, without=["Resume the job?"])
        assert len(attempts(lab)) == 1

        await pilot.press("u")
        await shows(app, "Resume the job?")
        await pilot.press("y")
        await shows(app, "STOPPED", "step 25/40", "u Resume")
        await pilot.press("r")
        assert "Starting over" not in await shows(app, "Run the job again?", "step 20, ")
        await pilot.press("y")
        await shows(app, "SUCCEEDED", without=["u Resume"])
        await has_the_whole_curve(app)
        await until(lambda: app.snapshot.is_done, str)
        await pilot.press("u")
        await shows(app, "Not resumed", "It has finished")
    assert [steps_of(attempt)[0] for attempt in attempts(lab)] == [1, 11, 21]
    assert [watch_of(lab, number).course.course for number in (2, 3)] == ["went on", "went on"]

    app = monitor(lab.run_dir)
    async with app.run_test(size=SIZE) as pilot:
        await shows(app, "SUCCEEDED")
        await has_the_whole_curve(app)
        moments = app.snapshot.timeline.moments
        assert [one.kind for one in moments if one.kind in ("failure", "resume")] == ["failure", "resume"] * 2
        await pilot.press("m")
        await shows(app, "Attempt 2: Resumed from checkpoint-10. Lost: 5 steps")
        await pilot.press("home", *["j"] * [one.kind for one in moments].index("resume"), "k", "enter")
        await shows(app, "The cursor is in attempt 1", "step 15/40", "not shown for attempt 1")

    session = Session(attempt=attempts(lab)[-1], tracks_progress=True)
    session.poll()
    loss = curves_in_report(session, with_large_logs=True).charts[0].lines[0].series
    assert list(loss.steps) == list(range(1, 41))


@pytest.mark.slow
@pytest.mark.long
async def test_keys_work_while_spares_are_made_and_leaving_waits_for_the_start(lab, monkeypatch):
    copied, prepare = threading.Event(), on_request.prepare
    monkeypatch.setattr(on_request, "prepare", lambda *given: copied.wait(30) and prepare(*given))
    app = killed_at(lab, 15)
    async with app.run_test(size=SIZE) as pilot:
        await shows(app, "u Resume")
        await pilot.press("u")
        await shows(app, "Resume the job?")
        await pilot.press("y", "question_mark")
        await shows(app, "Esc closes")
        send(app, "qq")
        await handled(app)
        assert app.return_value is None
        copied.set()
        await until(lambda: app.return_value == "quit", str)
    assert app._session.attempt == attempts(lab)[1]


@pytest.mark.slow
@pytest.mark.long
async def test_the_pause_is_shown_everywhere_and_the_stop_key_ends_it(lab):
    lab.write("at-1", "while not os.path.exists('go'): time.sleep(0.02)")
    lab.write("at-15", KILL)
    viewer = start_resuming(lab, saving_job(lab, "--seconds", "0.15"))
    wait_for(lambda: watch_of(lab, 1).watching)
    write_watch_options(lab.attempt(), WatchOptions(resumes=Resumes(2, pause=20)))  # for a busy machine
    lab.write("go", "")
    wait_for(lambda: watch_of(lab, 1).pausing)
    assert lab.dstui("status", lab.run_dir).stdout.startswith("RESUMING in ")
    app = monitor(lab.run_dir)
    async with app.run_test(size=(80, 24)) as pilot:
        await shows(app, "RESUMING", "s. Press s to cancel", "Next: Resume from checkpoint-10")
        assert not app.snapshot.is_done
        await pilot.press("s")
        await shows(app, "Leave the job stopped?")
        await pilot.press("y")
        await shows(app, "STOPPED", "Not resumed: it was stopped")
    viewer.wait(30)
    assert (len(attempts(lab)), refusal(lab)) == (1, "it was stopped")


@pytest.mark.slow
def test_a_fix_that_also_resumes_takes_the_guarded_road(lab):
    lab.write("at-15", "raise RuntimeError('received 0 items of ancdata')")
    lab.dstui("--run-dir", lab.run_dir, "--", *saving_job(lab), before=["prlimit", "--nofile=256:"])
    wait_for(lambda: watch_of(lab, 1).ended)
    session = Session(attempt=lab.attempt(), tracks_progress=True)
    session.poll()
    [proposal] = [one for one in proposed_fixes(session, WatchOptions()) if one.fix.alone][:1]
    assert proposal.offer.plan.fix.rerun == proposal.fix.rerun
    assert proposal.offer.plan.checkpoint.step == 10
    assert not any("Starting over" in warning for warning in proposal.warnings)


@pytest.mark.slow
def test_exit_on_end_waits_for_the_last_attempt_and_has_its_status(lab):
    lab.write("at-15", KILL)
    lab.write("at-35", "parser.error('unrecognized arguments: --late')")
    command = [DSTUI, "--run-dir", str(lab.run_dir), "--resume", "1", "--exit-on-end", "--", *saving_job(lab)]
    terminal = Terminal(lab)
    try:
        terminal.open(command)
        assert "status=2" in terminal.shows("status=")
    finally:
        terminal.close()
    assert len(attempts(lab)) == 2
