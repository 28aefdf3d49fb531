from dstui.fixes.dead_run import dead_run_fixes
from dstui.job.config import JobConfig
from dstui.job.documents import Document
from dstui.records.dead_run import DeadRun


def titles(sign, stage=2, overlaps=True, **more):
    config = {"zero_optimization": {"stage": stage, "overlap_comm": overlaps}}
    job = JobConfig(printed=Document("", config))
    return [fix.title for fix in dead_run_fixes(DeadRun(sign, 20, 19, **more), job, None)]


def test_overlap_comm_is_blamed_only_where_it_is_on_under_zero_2():
    fix = "Turn overlap_comm off"
    assert titles("hidden nan")[0] == fix
    assert fix not in titles("hidden nan", stage=3) + titles("hidden nan", overlaps=False) + titles("jump")


def test_bf16_needs_a_sign_of_fp16():
    assert titles("skipped", has_loss_scale=True)[0] == "Train in bf16, not fp16"
    assert "Train in bf16, not fp16" not in titles("skipped")


def test_a_loss_that_was_never_sound_is_not_put_down_to_the_learning_rate():
    assert titles("zero", stage=3) == ["Check that the batches have labels"]
    assert titles("frozen") == ["Check that the steps change the weights"]


def test_an_absurd_rate_that_only_the_log_shows_is_not_just_halved():
    assert titles("gradient", logged_rate=3e7) == ["Lower the learning rate to 5e-05"]
    assert "Halve the learning rate" in titles("gradient", logged_rate=3e-4)
