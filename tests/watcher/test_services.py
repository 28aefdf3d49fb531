"""Each service gets its own form, and its refusals are noticed. Only servers on loopback are sent to."""

import base64
import hashlib
import hmac
import json
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from dstui.common.errors import InputError
from dstui.records.watch import Retried, Warned
from dstui.report.notification import News, Notification, trial_message
from dstui.session.session import Session
from dstui.watcher import notify, thresholds
from dstui.watcher.services.choose import service_for
from tests.support import logs
from tests.support.webhooks import serving

KEY = "Qx7madeUpKey"
DISCORD = f"/api/webhooks/123/{KEY}"
FEISHU = f"/open-apis/bot/v2/hook/{KEY}"
CONNECTOR = f"/webhookb2/a@b/IncomingWebhook/{KEY}/c"
FLOW = f"/workflows/abc/triggers/manual/paths/invoke?api-version=1&sp=%2Ftriggers%2Fmanual%2Frun&sig={KEY}"
MARKUP = 'é <!channel> @everyone <@1> <at user_id="all">x</at> [a](b) ```` *b*'
MESSAGE = replace(trial_message("node1"), event="failure", lines=(MARKUP, "First fix: Less."), command="run --n 2")
TEAMS_SAYS = "Webhook message delivery failed with error: Microsoft Teams endpoint returned HTTP error %d"


@pytest.fixture(autouse=True)
def _directly_and_without_pauses(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(notify, "NOTIFY_PAUSES", (0, 0, 0))


def send(path, *answers, before="http://", message=MESSAGE):
    with serving(*answers) as server:
        return notify.deliver(f"{before}{server.host}{path}", message, ".", None), server.posts


def posted(path, **options):
    problem, (post,) = send(path, **options)
    assert problem is None
    return post


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://hooks.slack.com/services/T/B/x", "slack"),
        ("https://hooks.slack.com/triggers/T/1/x", "slack-workflow"),
        ("https://hooks.slack.com/workflows/T/A/1/x", "slack-workflow"),
        (f"HTTPS://Canary.Discord.com{DISCORD}?thread_id=1", "discord"),
        ("https://proxy.invalid/out/api/v10/webhooks/1/x/slack", "discord"),
        (f"https://a.webhook.office.com{CONNECTOR}", "teams"),
        (f"https://a.environment.api.powerplatform.com:443/powerautomate/automations/direct{FLOW}", "teams"),
        (f"https://open.larksuite.com{FEISHU}", "feishu"),
        ("https://me:word@ntfy.sh/topic", "ntfy"),
        ("ntfy+https://own.invalid/topic", "ntfy"),
        ("lark+https://own.invalid/x", "feishu"),
        (f"json+https://own.invalid{FLOW}", "json"),
        ("https://ntfy.sh.own.invalid/ntfy.sh/x", "json"),
        ("https://hooks.slack.com@own.invalid/services/T/B/x", "json"),
        ("https://own.invalid/api/webhooks/training?next=/webhookb2/", "json"),
    ],
)
def test_a_service_is_recognised(url, name):
    assert service_for(url)[0].name == name


def test_a_command_that_holds_a_url_is_a_command():
    assert service_for("curl -d @- https://own.invalid/webhookb2/x") is None


@pytest.mark.parametrize("url", ["https:///", "http://a:b/", "http://[a/", "http://a/b c/", "chat+http://a/"])
def test_an_unusable_url_is_named_and_not_shown(url):
    with pytest.raises(InputError) as raised:
        service_for(url + KEY)
    assert KEY not in str(raised.value)


def test_another_url_gets_the_json():
    assert posted("/hook").body.decode() == json.dumps(MESSAGE.record, indent=2) + "\n"


def test_slack_keeps_the_json_and_gets_plain_text():
    body = json.loads(posted("/x", before="slack+http://").body)
    assert body.items() >= json.loads(MESSAGE.as_json()).items()
    text = body["blocks"][0]["text"]
    assert (text["type"], body["mrkdwn"]) == ("plain_text", False)
    assert "&lt;!channel&gt;" in text["text"] and text["text"].endswith("First fix: Less.\nrun --n 2\nHost: node1")


def test_a_slack_workflow_gets_only_text():
    body = json.loads(posted("/x", before="slack-workflow+http://").body)
    assert all(isinstance(value, str) and "<" not in value for value in body.values())
    assert "run --n 2" in body["message"] and body["text"] == MESSAGE.record["text"]


def test_discord_gets_one_code_block_that_mentions_nobody():
    post = posted(DISCORD)
    body = json.loads(post.body)
    assert (body["allowed_mentions"], body["content"].count("```")) == ({"parse": []}, 2)
    assert post.headers["User-Agent"].startswith("DiscordBot (")
    text = json.loads(posted(f"{DISCORD}/slack").body)["text"]
    assert "run --n 2" in text and not any(mention in text for mention in ("@everyone", "<!channel", "<@1"))


@pytest.mark.parametrize("path", [CONNECTOR, FLOW])
def test_teams_gets_a_card_with_the_jobs_text_in_text_runs(path):
    post = posted(path)
    (attachment,) = json.loads(post.body)["attachments"]
    assert (post.path, attachment["contentType"]) == (path, "application/vnd.microsoft.card.adaptive")
    assert attachment["content"]["body"][1]["inlines"] == [{"type": "TextRun", "text": MARKUP}]
    assert (MESSAGE.record.keys() <= json.loads(post.body).keys()) == (path == FLOW)


def test_feishu_gets_signed_text_without_tags():
    post = posted(f"{FEISHU}#secret=word")
    body = json.loads(post.body)
    sign = hmac.new(f"{body['timestamp']}\nword".encode(), digestmod=hashlib.sha256).digest()
    assert (post.path, body["msg_type"], base64.b64decode(body["sign"])) == (FEISHU, "text", sign)
    text = body["content"]["text"]
    assert "<at" not in text and "](" not in text and MARKUP in text.replace("\u200b", "")


def test_ntfy_gets_plain_text_and_the_urls_credentials():
    post = posted("/topic?tags=own", before="ntfy+http://me:a%40b@")
    assert post.body.decode().startswith(MARKUP)
    assert (post.headers["Priority"], post.headers["Tags"]) == ("high", None)
    assert post.headers["Authorization"] == f"Basic {base64.b64encode(b'me:a@b').decode()}"
    post = posted("/topic", before="ntfy+http://tk_1@", message=trial_message("节点*"))
    assert (post.headers["Title"], post.headers["Authorization"]) == ("dstui: a test", "Bearer tk_1")
    assert "节点*" in post.body.decode()


@pytest.mark.parametrize("filler", ["x", "<&", "😀", "`"])
def test_a_long_message_fits_and_cuts_no_command(filler):
    long = replace(MESSAGE, lines=(filler * 9000,) * 3, command="rm -r " + filler * 5000)
    content = json.loads(posted(DISCORD, message=long).body)["content"]
    assert len(content.encode("utf-16-le")) <= 4000 and "rm -r" not in content and "Host: node1" in content
    assert len(posted("/t", before="ntfy+http://", message=long).body) < 4096
    assert len(posted(FEISHU, message=long).body) < 20_000
    blocks = json.loads(posted("/t", before="slack+http://", message=long).body)["blocks"]
    assert len(blocks[0]["text"]["text"]) <= 3000


@pytest.mark.parametrize(
    ("path", "answer", "words", "tries"),
    [
        (FEISHU, (200, {"code": 19024, "msg": "Key Words Not Found"}), "19024, Key Words Not Found", 1),
        (FEISHU, (200, {"StatusCode": 7, "StatusMessage": "no"}), "code 7, no", 1),
        (FEISHU, (200, {"code": 11232, "msg": "frequency limited"}), "frequency limited", 3),
        (CONNECTOR, (200, TEAMS_SAYS % 413), "HTTP error 413", 1),
        (CONNECTOR, (200, TEAMS_SAYS % 429), "HTTP error 429", 3),
        (FLOW, (401, {"error": {"code": "Denied", "message": f"bad sig {KEY}"}}), "401 (bad sig [redacted])", 1),
        (DISCORD, (404, {"message": "Unknown Webhook", "code": 10015}), "404 (Unknown Webhook)", 1),
        (DISCORD, (429, {"message": "Slow down", "retry_after": 3600}), "429 (Slow down)", 1),
        ("/hook", (200, {"ok": False, "error": "invalid_token"}), "refused it (invalid_token)", 1),
        ("/hook", (200, {"code": 19002, "msg": "params error"}), "19002", 1),
        ("/hook", (200, {"errcode": 93000, "errmsg": "invalid"}), "93000", 1),
        ("/hook", (302, "", [("Location", "/other")]), "302", 1),
        (f"/{KEY}", (503, f"\x1b[2Jno\n/{KEY} " + "x" * 100_000), "503 (no /[redacted] xx", 3),
    ],
)
def test_a_refusal_is_told_in_the_servers_words(path, answer, words, tries):
    problem, posts = send(path, answer)
    assert words in problem.text and len(posts) == tries
    assert KEY not in problem.text and len(problem.text) < 250 and problem.advice


@pytest.mark.parametrize(
    ("path", "answer"),
    [
        (FEISHU, (200, {"StatusCode": 0, "code": 0, "msg": "success"})),
        (CONNECTOR, (200, "1")),
        (FLOW, (202,)),
        (DISCORD, (204,)),
        ("/hook", (200, {"code": 200, "msg": "error count is 0"})),
        ("/hook", (200, {"code": 1, "error": None})),
        ("/hook", (200, "[" * 100_000)),
    ],
)
def test_an_acceptance_is_a_success(path, answer):
    problem, posts = send(path, answer)
    assert (problem, len(posts)) == (None, 1)


@pytest.mark.parametrize("limited", [(429, {"retry_after": 0.1}), (429, "", [("Retry-After", "0.1")])])
def test_a_rate_limit_is_waited_out(limited):
    problem, (first, second) = send(DISCORD, limited, (204,))
    assert problem is None and second.time - first.time >= 0.1


@pytest.mark.parametrize(("head", "piece"), [(b"\r\n", b"x" * 65536), (b"\r\n", b"x"), (b"Endless: ", b"x")], ids=len)
def test_an_endless_answer_does_not_block(monkeypatch, head, piece):
    monkeypatch.setattr(thresholds, "NOTIFY_BODY_TIMEOUT", 0.05)
    monkeypatch.setattr(thresholds, "NOTIFY_TIMEOUT", 10 if head == b"\r\n" else 0.3)
    ended = []

    def answer(stream):
        stream.write(b"HTTP/1.1 200 OK\r\n" + head)
        while not ended:
            stream.write(piece)
            time.sleep(0.01)

    problem, _ = send("/hook", answer)
    ended.append(True)
    assert problem is None if head == b"\r\n" else "did not answer" in problem.text


def test_the_lines_tell_what_to_do_and_hold_no_secret(lab):
    session = Session.open([lab.write("train.log", logs.traceback(f"ValueError: password={KEY}", rank=1))])
    session.poll()

    def told(event, warning=None, retried=None):
        return Notification(session, News(event, "node1", "/run", warning, retried), "cat", {}).message().whole(2000)

    failure = told("failure")
    assert failure.startswith("dstui on node1: the job has failed\n") and failure.endswith(
        "Host: node1\nRun directory: /run"
    )
    assert "First fix: " in failure and KEY not in failure
    assert "\nFree some room.\n" in told("alert", Warned(0, "disk", "The disk fills.", "", "Free some room."))
    dead = Warned(0, "dead", "It is dead.", "", "Lower the rate. " * 50, command="python train.py --lr 1e-5")
    assert "...\npython train.py --lr 1e-5\n" in told("alert", dead)
    resumed = told("failure", retried=Retried(0, 2, "resume", checkpoint="out/checkpoint-4", step=4))
    assert "It resumed from out/checkpoint-4, at step 4." in resumed


def test_the_key_of_a_url_with_a_signing_secret_is_removed(lab):
    session = Session.open([lab.write("train.log", logs.traceback(f"ValueError: no bot {KEY}", rank=1))])
    session.poll()
    target = f"http://127.0.0.1{FEISHU}#secret=word"
    message = Notification(session, News("failure", "node1", "/run", None, None), target, {}).message()
    assert "no bot [redacted]" in message.whole(2000)


def test_the_watcher_starts_without_the_services():
    code = "import sys, dstui.watcher.announcer; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"dstui.watcher.services", "dstui.report.message", "urllib.request"}.isdisjoint(modules)


@pytest.mark.parametrize(
    ("options", "expected"),
    [("", set()), ("notify='true'", {"dstui.report.notification"}), ("retries=1", {"dstui.watcher.retry"})],
)
def test_the_watcher_starts_with_only_what_its_options_need(options, expected):
    code = (
        "import sys; from dstui.watcher.watcher import WatchOptions, _import_what_is_asked_for; "
        f"_import_what_is_asked_for(WatchOptions({options})); print(*sys.modules)"
    )
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    optional = {"dstui.report.notification", "dstui.watcher.retry", "dstui.watcher.resume", "pickletools", "logging"}
    assert optional & modules == expected
