"""Reports and notifications lose the secrets, and the terminal keeps them. All secrets here are made up."""

import json
import shlex
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from dstui.report import notification, redaction
from dstui.session.session import Session
from tests.support import logs
from tests.support.harness import wait_for

TOLD = ["--notify", "cat > .told; mv .told told"]
ASSIGNMENTS = [
    "export A_TOKEN=%",
    "A_TOKEN=%",
    "readonly DB_PASSWORD=% OTHER=1",
    "f() { local api_key=%; }; f",
    "env A_SECRET=% true",
    "A_SECRET=% true",
    'A_TOKEN=$(echo %); [ -z "$A_TOKEN" ] || true',
]
BASH_ASSIGNMENTS = ["declare -x A_TOKEN=%", "A_TOKEN+=%", "declare -A a; a[api_key]=%", "API_KEYS=(first %)"]
COMMANDS = [
    "aws configure set aws_secret_access_key % --profile p",
    "git config --global user.password %",
    "npm config set //example.invalid/:_authToken %",
    "setenv HF_TOKEN %",
    "wandb login --relogin %",
    "hf auth login --token %",
    "docker login -u me -p % example.invalid",
    "mysql -u me -p%",
    "sshpass -p % true",
    "curl -u me:%",
    "curl -H 'X-Api-Key: '%",
]
# The programs are functions that do nothing.
STAND_INS = "".join(f"{name}() {{ :; }}\n" for name in {command.split()[0] for command in COMMANDS})
PLAIN, AWKWARD = ["zqxvwkjhqz"], ["zqx vwk jhq", "zqx'vwk\"jhq", "'zqx;vwk)", "zqx\\vwk$jhq", "zqxé\tvwk"]


@pytest.mark.parametrize(
    ("shell", "prompt", "forms", "values"),
    [
        ("bash", "+ ", ASSIGNMENTS + BASH_ASSIGNMENTS + COMMANDS, PLAIN + AWKWARD),
        ("bash", "+ ", ASSIGNMENTS, ["zqx\nvwk jhq", "zqx\x01vwk\njhq"]),
        ("bash", "[$LINENO] ", ASSIGNMENTS + COMMANDS, PLAIN + AWKWARD),
        ("dash", "+ ", ASSIGNMENTS, PLAIN + AWKWARD),
        ("dash", "+ ", COMMANDS, PLAIN),
        ("zsh", "+%N:%i> ", ASSIGNMENTS + COMMANDS, PLAIN + AWKWARD),
    ],
)
def test_what_a_real_shell_traces_is_removed(shell, prompt, forms, values):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    for form in forms:
        for value in values:
            if "$(echo" in form and value not in PLAIN:  # each shell's echo changes it in its own way
                continue
            script = f"{STAND_INS}PS4={shlex.quote(prompt)}; set -x; {form.replace('%', shlex.quote(value))}"
            trace = subprocess.run([shell, "-c", script], capture_output=True, text=True, check=True).stderr
            left = redaction.Redactor([trace]).redact(trace)
            assert "zqx" in trace and not any(part in left for part in ("zqx", "vwk", "jhq")), (trace, left)


@pytest.mark.slow
def test_a_notification_and_a_report_lose_what_the_terminal_keeps(lab):
    secrets = {name: f'{name}Qx7"<{name[::-1]}9z' for name in ("env", "flag", "config", "trace", "cut")}
    lab.env["HF_TOKEN"] = secrets["env"]
    lab.write("ds.json", json.dumps({"train_batch_size": 8, "comet": {"api_key": secrets["config"]}}))
    message = " ".join(list(secrets.values())[:-1]).ljust(148, "_") + " " + secrets["cut"]
    lab.write("message", message)
    train = [sys.executable, "train.py", "--deepspeed", "ds.json", "--hub_token", secrets["flag"]]
    assignments = f"A_KEY={shlex.quote(secrets['trace'])}; B_KEY={shlex.quote(secrets['cut'])}"
    lab.write("run.sh", f"set -x; {assignments}; set +x; LOCAL_RANK=0 RANK=0 {shlex.join(train)}")
    lab.write("train.py", "import time; time.sleep(1.2); raise ValueError(open('message').read())")
    done = lab.dstui("--run-dir", "run", *TOLD, "--", "bash", "run.sh")
    body, own = json.loads(wait_for(lambda: lab.read("told"))), lab.diagnosis()
    assert message in done.stdout + done.stderr and "cutQx7" in own["summary"]
    assert set(body) == {*own, "event", "text", "host", "run", "run_again", "not_run_again"}
    assert (body["event"], body["cause"], body["run"]) == ("failure", own["cause"], str(lab.run_dir))
    assert "ValueError" in body["text"] and body["summary"].count("[redacted]") == 5
    assert "Qx7" not in lab.read("told") + lab.dstui("report", "run").stdout


@pytest.mark.slow
def test_a_webhook_is_not_told_its_own_url(lab):
    bodies = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/in/Qx7madeUpPath99"
        lab.dstui("--notify", url, "--", sys.executable, "-c", f"raise OSError('{url} and Qx7madeUpPath99')")
        wait_for(lambda: bodies)
    assert "Qx7" not in bodies[0] and "OSError" in json.loads(bodies[0])["text"]


def told_of(log):
    session = Session.open([log])
    session.poll()
    news = notification.News("failure", "node1", "/run", None, None)
    return notification.Notification(session, news, "cat", {}).message().as_json().decode()


@pytest.mark.slow
def test_a_name_beside_the_error_is_found_in_the_middle_of_a_long_log(lab):
    chatter = f"{'x' * 1023}\n" * 4200
    failure = "+ DB_PASSWORD=Qx7madeUp\n" + logs.traceback("ValueError: Qx7madeUp", rank=1)
    body = told_of(lab.write("train.log", chatter + failure + chatter[:300_000]))
    assert "Qx7" not in body and "ValueError: [redacted]" in body


@pytest.mark.parametrize("broken", [(notification, "log_texts"), (redaction, "secrets_in")])
def test_where_the_removal_fails_no_text_is_sent(lab, monkeypatch, broken):
    log = lab.write("train.log", logs.traceback("ValueError: password=Qx7madeUp", rank=1))
    fields = set(json.loads(told_of(log)))
    monkeypatch.setattr(*broken, None)
    body = told_of(log)
    found = json.loads(body)
    assert "Qx7" not in body and "ValueError" not in body
    assert (set(found), found["event"], found["cause"], found["ranks"]) == (fields, "failure", "user_exception", [1])
