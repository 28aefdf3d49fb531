import gzip
import html
import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from dstui.records.events import ProcessId, Seen
from dstui.report.as_markdown import to_markdown
from dstui.report.blocks import Block
from dstui.report.versions import versions_of
from tests.support import logs
from tests.support.harness import sh, small_job

pytestmark = pytest.mark.slow

SECRET = "Zq7" + "vLm2" + "Xw9Rt4" + "Kp0sYb"
HOSTILE = "``` @someone ![x](http://example.invalid/x.png) <img src=x> <script>x</script> #12 `a`@b &#64;c \x1b]0;t\x07"
STEPS = "".join(f"step {step}/99 loss {3 / step:.3f}\n" for step in range(1, 41))


def failed(message=logs.CUDA_OOM, before="", after="", script="train.py"):
    return logs.start(2) + before + logs.traceback(message, rank=1) + after + logs.kills(1, script=script)


def both(lab, path):
    markdown, page = lab.dstui("report", path), lab.dstui("report", path, "-o", "report.html")
    assert (markdown.returncode, markdown.stderr, page.returncode, page.stdout + page.stderr) == (0, "", 0, "")
    return markdown.stdout, lab.read("report.html")


def test_a_bare_log_gives_its_own_facts_and_none_of_this_machine(lab):
    lab.env["NCCL_DEBUG"] = "OF_THE_READER"
    said = "DeepSpeed info: version=0.14.2, git-hash=unknown\nNCCL version 2.19.3+cuda12.3\n"
    said += logs.launcher_line('  json = {\n    "steps_per_print": 7\n}', place="config.py:986:print_user_config")
    markdown, page = both(lab, lab.write("train.log", failed(before=said + STEPS)))
    for text in ("gpu_oom", "**deepspeed:** 0.14.2", "**NCCL:** 2.19.3", "**CUDA:** 12.3", '"steps_per_print": 7'):
        assert text in markdown
    assert not re.search(r"Hardware|Limits|OF_THE_READER|\*\*Python", markdown)
    assert "<b>loss</b>" in page and "failed at step 40" in page and "Host memory" not in page


def test_a_recorded_job_live_and_failed(lab, gpus):
    gpus("40960 81920 97 61 310 0", "5 81920 0 30 60 0")
    lab.env |= {"NCCL_DEBUG": "WARN", "TORCH_INDEX": f"https://me:{SECRET}@example.invalid/"}
    lab.write("ds.json", json.dumps({"train_batch_size": 48, "comet": {"api_key": SECRET[::-1]}}))
    viewer = lab.start(small_job(2, "--deepspeed_config", "ds.json", "--hf_token", SECRET), ranks=2)
    assert "**Outcome:** running" in both(lab, lab.run_dir)[0]
    lab.write("ds.json", '{"train_batch_size": 96}')
    lab.order(1, f"raise ValueError('refused {SECRET} and {SECRET[::-1]}')")
    viewer.wait(60)
    markdown, page = both(lab, lab.run_dir)
    for text in (markdown, html.unescape(page)):
        assert SECRET[:6] not in text and SECRET[::-1][:6] not in text
        for fact in ("refused [redacted] and [redacted]", "NCCL_DEBUG=WARN", '"train_batch_size": 48', "80.0 GiB"):
            assert fact in text
        assert "Open files" in text and "{}.{}".format(*sys.version_info) in text
    assert re.findall("<b>(.*?)</b>", page)[:4] == ["Host memory", "/dev/shm", "GPU 0 memory", "GPU 1 memory"]
    assert page.count('class="failure"') == page.count("<svg")
    assert lab.dstui("report", lab.run_dir, "-o", lab.attempt().events).returncode == 2


def test_a_job_that_ran_elsewhere_gets_nothing_of_the_recorders_machine(lab):
    lab.env["NCCL_DEBUG"] = "OF_THE_RECORDER"
    lab.write("remote.txt", failed())
    lab.run(sh("cat remote.txt; exit 1"))
    for text in both(lab, lab.run_dir):
        assert "gpu_oom" in text and not re.search("Hardware|Limits|OF_THE_RECORDER|Host memory", text)


@pytest.mark.long
def test_lines_come_from_the_saved_copy_once_the_log_has_gone(lab):
    lab.start(sh(f"{shlex.join(small_job(1))} > train.log 2>&1"), ranks=1)
    lab.order(0, "print('waiting\\n' * 200_000, flush=True); raise ValueError('the last words')")
    lab.wait_for_end()
    original = lab.read("train.log").split("\n")
    (lab.folder / "train.log").unlink()
    [(number, text)] = re.findall(r"^> +(\d+)  (.*the last words)$", both(lab, lab.run_dir)[0], re.MULTILINE)
    assert original[int(number) - 1] == text


@pytest.mark.parametrize("padding", [145, 278, 370, 480])
def test_a_secret_that_the_diagnosis_has_cut(lab, padding):
    log = failed(f"ValueError: {'x' * padding} {SECRET} {'y' * 300}", before=f"token={SECRET}\n" + "waiting\n" * 50_000)
    for text in both(lab, lab.write("train.log", log)):
        assert SECRET[:4] not in text and SECRET[-6:] not in text


def test_lines_far_from_the_end_keep_their_numbers_and_bars_collapse(lab):
    bars = "".join(f"\r{n:3}%|###| {n}/100 [00:01<00:01, 1.00it/s]" + "\n" * (n % 2) for n in range(100))
    log = failed(before=STEPS, after="waiting\n" * 50_000 + bars)
    (lab.folder / "train.log.gz").write_bytes(gzip.compress(log.encode()))
    markdown = lab.dstui("report", "train.log.gz").stdout
    rows = re.findall(r"^[ >] +(\d+)  (.*)", markdown.partition("### Log")[2], re.MULTILINE)
    assert all(text in log.split("\n")[int(number) - 1] for number, text in rows)
    assert 10 < len(rows) < 60 and "[rank1]: Traceback" in markdown
    assert markdown.count("%|") == 1 and "99/100" in markdown


def test_a_jobs_text_stays_text(lab):
    markdown, page = both(lab, lab.write("@a <b>.log", failed(f"ValueError: {HOSTILE}", after="```\n````\n<hr>\n")))
    rendered = MarkdownIt().render(markdown)
    assert set(re.findall(r"<(\w+)", rendered)) <= {"h2", "h3", "h4", "p", "ul", "li", "strong", "pre", "code"}
    assert not re.search(r"@|#12|://", re.sub(r"(?s)<code.*?</code>", "", rendered))
    assert "<h3>Versions</h3>" in rendered and "\x1b" not in markdown + page
    assert not re.search(r"<(?:script|img|link|hr)|url\(", page)


@pytest.mark.long
def test_markdown_fits_an_issue():
    long = [Block("code", "`" * 90_000), Block("json", "é\n" * 90_000), Block("fact", "kept", "Last")]
    assert len(to_markdown(long)) < 65_536 and "kept" in to_markdown(long)
    assert len(to_markdown([Block("item", "<" * 400)] * 1000)) < 65_536


def test_the_file_is_private_and_never_an_input(lab):
    log = lab.write("logs/train.log", failed())
    lab.write("old.md", "").chmod(0o644)
    assert lab.dstui("report", "-", "-o", "old.md", input=failed()).returncode == 0
    assert (lab.folder / "old.md").stat().st_mode & 0o777 == 0o600 and "stdin" in lab.read("old.md")
    (lab.folder / "link.md").symlink_to(log)
    lab.write("empty.log", "")
    refused = [lab.dstui("report", "logs", "-o", file) for file in (log, "link.md", "none/r.md", "logs")]
    refused += [lab.dstui("report", path) for path in ("missing.log", "empty.log")]
    with log.open() as stream:
        refused.append(lab.dstui("report", "-", "-o", log, stdin=stream))
    refused.append(lab.dstui("report", log, before=["sh", "-c", '"$@" > /dev/full', "sh"]))
    assert [(done.returncode, done.stdout, done.stderr.count("\n")) for done in refused] == [(2, "", 1)] * 8
    assert log.read_text() == failed()


def test_versions_from_the_folders_beside_the_interpreter(tmp_path):
    packages = tmp_path / "env/lib/python3.12/site-packages"
    for name, time in (
        ("torch-2.4.0+cu121", 1),
        ("torchvision-0.19", 1),
        ("nvidia_nccl_cu12-2.20.5", 1),
        ("accelerate-1.0", 9),
    ):
        (packages / f"{name}.dist-info").mkdir(parents=True)
        os.utime(packages / f"{name}.dist-info", (time, time))
    process = Seen(5, ProcessId(2, 0), "rank", 1, ("env/bin/python", "train.py"), str(tmp_path))
    found = versions_of(['"transformers_version": "4.1.0"'], process)
    known = {name: version for name, version in found.items() if version}
    assert known == {"Python": "3.12", "torch": "2.4.0+cu121", "NCCL": "2.20.5"}


def test_a_browser_builds_the_page(lab):
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    both(lab, lab.write("train.log", failed(f"ValueError: {HOSTILE}", before=STEPS)))
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--enable-logging=stderr"]
    command = ["chromium", *options, f"--user-data-dir={lab.folder}/browser", "--dump-dom", "report.html"]
    done = subprocess.run(command, cwd=lab.folder, env=lab.env, capture_output=True, text=True, timeout=120)
    assert '<path class="line"' in done.stdout and "&lt;script&gt;" in done.stdout
    assert not re.search("<script|<img", done.stdout)
    assert "CONSOLE" not in done.stderr  # where it reports a malformed path or a blocked resource
