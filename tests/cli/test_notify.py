"""`dstui notify` sends a test, and a job's failure arrives in the same form."""

import json
import sys

import pytest

from tests.support.webhooks import serving

FEISHU = "/open-apis/bot/v2/hook/Qx7madeUpKey"
REFUSED = (200, {"code": 19024, "msg": "Key Words Not Found"})


def test_the_setting_is_tested_and_a_refusal_comes_with_advice(lab):
    lab.env |= {"no_proxy": "127.0.0.1"}
    with serving((200, {"code": 0}), REFUSED) as server:
        lab.write("config/dstui/settings.toml", f'notify = "http://{server.host}{FEISHU}"')
        accepted, refused = lab.dstui("notify"), lab.dstui("notify")
    assert (accepted.returncode, refused.returncode) == (0, 1)
    assert "as a Feishu or Lark message" in accepted.stdout
    assert "Key Words Not Found). Add dstui to the bot's keywords." in refused.stderr
    assert "Qx7" not in refused.stdout + refused.stderr


def test_nothing_to_send_to_is_bad_input(lab):
    done = lab.dstui("notify")
    assert (done.returncode, "nothing to send to" in done.stderr) == (2, True)


def test_a_command_that_fails_shows_its_errors(lab):
    done = lab.dstui("notify", "no-such-program")
    assert (done.returncode, "no-such-program" in done.stderr, "status 127" in done.stderr) == (1, True, True)


@pytest.mark.slow
def test_a_test_has_the_fields_of_a_real_notification(lab):
    assert lab.dstui("notify", "cat > test.json").returncode == 0
    lab.dstui("--notify", "cat > real.json", "--", "false")
    test, real = json.loads(lab.read("test.json")), json.loads(lab.read("real.json"))
    assert (list(test), test["event"]) == (list(real), "test")


@pytest.mark.slow
def test_a_refused_failure_is_told(lab):
    lab.env |= {"no_proxy": "127.0.0.1"}
    with serving(REFUSED) as server:
        done = lab.dstui("--notify", f"http://{server.host}{FEISHU}", "--", sys.executable, "-c", "{}['label']")
    (post,) = server.posts
    assert "KeyError" in json.loads(post.body)["content"]["text"]
    assert "not delivered: the server refused it (code 19024, Key Words Not Found)" in done.stderr
