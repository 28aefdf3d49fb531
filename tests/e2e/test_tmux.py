"""The screen in a real terminal."""

import os
import re
import signal
import sys

import pytest

from dstui.probes import procfs
from tests.support import logs
from tests.support.harness import DSTUI, is_running, sh, small_job, unshared, wait_for

pytestmark = pytest.mark.slow


def watch(lab, terminal, **size):
    terminal.open([DSTUI, "--run-dir", lab.run_dir, "--", *small_job(4)], **size)
    lab.wait_for_ranks(4)
    terminal.shows("RUNNING", "/dev/shm", str(lab.pid(3)))


def viewer_pid(terminal):
    return procfs.with_descendants([int(terminal.fact("pane_pid"))])[1].id.pid


def test_killing_the_tmux_server_leaves_the_job_and_the_recording_whole(lab, terminal):
    watch(lab, terminal)
    viewer = viewer_pid(terminal)
    os.kill(int(terminal.fact("pid")), signal.SIGKILL)
    wait_for(lambda: not is_running(viewer))
    samples = len(lab.recording().samples)
    wait_for(lambda: len(lab.recording().samples) > samples)
    lab.order("all", "print('after the hangup'); sys.exit(0)")
    lab.wait_for_end()
    assert lab.attempt().console.read_text().count("after the hangup") == 4
    assert lab.diagnosis()["outcome"] == "succeeded"
    assert len(lab.recording().recorders) == 1


@pytest.mark.parametrize("how", ["q", "C-c", "SIGTERM"])
def test_leaving_restores_the_terminal_and_says_how_to_come_back(lab, terminal, how):
    watch(lab, terminal)
    if how == "SIGTERM":
        os.kill(viewer_pid(terminal), signal.SIGTERM)
    else:
        terminal.press(how)
    terminal.shows(f"Come back:  dstui {lab.run_dir}", "status=0")
    assert (terminal.fact("alternate_on"), terminal.fact("mouse_any_flag")) == ("0", "0")
    assert lab.diagnosis()["outcome"] == "running"


@pytest.mark.parametrize(("width", "height"), [(200, 50), (80, 24)])
def test_a_failure_opens_the_diagnosis_and_stays_in_the_scrollback(lab, terminal, width, height):
    watch(lab, terminal, width=width, height=height)
    lab.order(2, "segfault()")
    terminal.shows(
        "FAILED",
        "Rank 2 died of SIGSEGV",
        "▶   2" if width > 80 else "▶rank 2",
        "held at the failure",
        "✕",
        "1. Run it again",
    )
    lab.wait_for_end()
    terminal.press("q")
    assert "Rank 2 died of SIGSEGV" in terminal.shows("status=1")


def test_stopping_asks_first(lab, terminal):
    watch(lab, terminal)
    terminal.press("s")
    terminal.shows("Stop the job?")
    terminal.press("Enter")
    wait_for(lambda: "Stop the job?" not in terminal.text())
    assert is_running(lab.pid(0))
    terminal.press("s")
    terminal.shows("Stop the job?")
    terminal.press("y")
    terminal.shows("stopped through dstui")
    wait_for(lambda: not any(is_running(lab.pid(rank)) for rank in range(4)))


def test_as_process_1_leaving_warns(lab, terminal):
    terminal.open([*unshared("--pid", "--fork", "--mount-proc"), DSTUI, "--", "sleep", "200"])
    terminal.shows("RUNNING")
    terminal.press("q")
    terminal.shows("Leaving ends the job", "process 1")
    terminal.press("y")
    terminal.shows("status=")


@pytest.mark.parametrize("mode", [[], ["--plain"]])
def test_job_output_is_never_a_command_to_the_terminal(lab, terminal, mode):
    evil = "[/data] [bold]x \x1b]0;pwned\x07\x1b]52;c;aGk=\x07\x1bc\x1b[2J\x1b[?1000h\x9b2J done"
    lab.write("output", f"first line\n{evil}\n" + logs.traceback(f"ValueError: {evil}"))
    terminal.open([DSTUI, *mode, "--", *sh("cat output; exit 1")], width=200, height=50)
    terminal.shows("first line", "[/data] [bold]x", "raised ValueError")
    terminal.press("q")
    terminal.shows("status=1")
    assert terminal.fact("pane_title") != "pwned"
    assert terminal.tmux("list-buffers") == ""


def test_gpus_are_shown_and_a_missing_reading_says_why(lab, terminal, gpus):
    gpus("40960 81920 97 61 310 0", "1024 81920 5 40 70 0 power=3", "0 81920 0 30 60 0 memory=block")
    watch(lab, terminal, width=200, height=40)
    terminal.shows("40.0/80.0 GiB", " 97% ", "61°C 310W", "power: not supported", "memory: the driver does not answer")


def test_a_copied_fix_arrives_in_default_tmux(lab, terminal):
    terminal.open([DSTUI, lab.write("a.log", logs.start(2) + logs.kills(-7))], width=80, height=24)
    terminal.shows("--shm-size=8g")
    terminal.press("c")
    terminal.shows("tmux's buffer")
    assert terminal.tmux("show-buffer") == "docker run --shm-size=8g --ulimit memlock=-1 ..."


def test_without_colour_and_without_utf_8(lab, terminal):
    log = lab.write("a.log", "\x1b[31m█ naïve\x1b[0m\n" + logs.start(2) + logs.kills(-7))
    terminal.open(["env", "NO_COLOR=1", "LC_ALL=C", DSTUI, log], width=200)
    assert terminal.shows("FAILED", "--shm-size=8g", "na?ve").isascii()
    codes = re.findall(r"\x1b\[([\d;]*)m", terminal.tmux("capture-pane", "-p", "-e"))
    assert {number for code in codes for number in code.split(";")} <= {"0", "1", "2", "3", "7", "39", "49"}


def test_it_can_leave_by_itself_when_the_job_ends(lab, terminal):
    terminal.open([DSTUI, "--exit-on-end", "--", *small_job(1)])
    terminal.shows("RUNNING")
    lab.finish()
    terminal.shows("finished without a failure", "status=0")
    assert terminal.fact("alternate_on") == "0"


def test_keys_that_arrive_together_reach_the_prompt(lab, terminal):
    terminal.open([DSTUI, lab.write("a.log", "a squid\n" + "other\n" * 99)])
    terminal.shows("other")
    terminal.press("/squid", "Enter")
    terminal.shows("»a squid")


def leaves_the_job_running(lab, terminal):
    assert terminal.fact("alternate_on") == "1"
    terminal.press("C-c")
    assert "screen failed" not in terminal.shows("Come back:", "status=0")
    assert is_running(lab.pid(0))


def test_enter_twice_and_bytes_that_are_not_utf_8(lab, terminal):
    watch(lab, terminal)
    lab.order(0, "print('a squid')")
    terminal.shows("a squid")
    terminal.press("-H", "e9", "ff")
    terminal.press("/squid", "Enter", "Enter")
    terminal.shows("»a squid")
    leaves_the_job_running(lab, terminal)


def test_a_dialog_in_a_pane_of_4_columns(lab, terminal):
    watch(lab, terminal)
    terminal.press("m")
    terminal.shows("Enter chooses")
    terminal.tmux("resize-window", "-x", "4", "-y", "20")
    wait_for(lambda: "╭─ " in terminal.text() and "╰──" in terminal.text(), describe=terminal.text)
    terminal.tmux("resize-window", "-x", "100", "-y", "30")
    terminal.shows("Enter chooses")
    terminal.press("q")
    leaves_the_job_running(lab, terminal)


def test_a_word_typed_ahead_does_not_stop_the_job(lab, terminal):
    watch(lab, terminal)
    terminal.press("sy", "Enter", "Enter", "system")
    terminal.shows("Stop the job?")
    terminal.press("n")
    leaves_the_job_running(lab, terminal)


CALLER = """
import signal, sys
from pathlib import Path
from dstui.ui.pager.worker import PagerThread
from dstui.control.reviver import Reviver
from dstui.session.session import Session
from dstui.ui.app import ScreenOptions, Monitor, run_screen
from dstui.ui.feed import Feed
from dstui.ui.themes import load_themes
from dstui.ui.widgets.log import LogPane

def broken(*_):
    raise KeyError("broken")

def handlers():
    return [signal.getsignal(number) for number in signal.valid_signals()]

{change}
before = handlers()
session = Session.open([Path("a.log")], keep_lines=True)
try:
    print("returned", run_screen(session, Reviver(session.paths, None), load_themes(None), ScreenOptions()))
except Exception as error:
    print("raised", repr(error))
print("same handlers:", handlers() == before)
"""


def call_the_screen(lab, terminal, change):
    lab.write("a.log", "a squid\n")
    terminal.open([sys.executable, lab.write("caller.py", CALLER.format(change=change))])


@pytest.mark.parametrize(
    "change",
    [
        "Feed.run = broken",
        "PagerThread.run = broken",
        "LogPane.on_mount = broken",
        "LogPane.render_line = broken",
        "Monitor._add_footer = broken",  # a timer calls it
        "LogPane.show = lambda pane, _: pane.run_worker(broken, thread=True)",
    ],
)
def test_a_crash_restores_the_terminal_and_reaches_the_caller(lab, terminal, change):
    call_the_screen(lab, terminal, change)
    assert re.search(r"raised .*broken", terminal.shows("same handlers: True", "status=0"))
    assert (terminal.fact("alternate_on"), terminal.fact("mouse_any_flag")) == ("0", "0")


def test_a_viewer_that_was_stopped_paints_the_whole_screen_again(lab, terminal):
    terminal.open(["bash", "--norc"])
    terminal.press(f"{DSTUI} {lab.write('train.log', 'a squid')}", "Enter")
    terminal.shows("INCOMPLETE", "a squid", "q Leave")
    os.kill(procfs.with_descendants([viewer_pid(terminal)])[1].id.pid, signal.SIGTSTP)
    terminal.shows("Stopped")
    terminal.press("fg", "Enter")
    terminal.shows("INCOMPLETE", "a squid", "q Leave")


def test_ignored_signals_stay_ignored(lab, terminal):
    ignored = [signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGTSTP]
    call_the_screen(lab, terminal, f"for n in {list(map(int, ignored))}: signal.signal(n, signal.SIG_IGN)")
    terminal.shows("a squid")
    for number in ignored:
        os.kill(viewer_pid(terminal), number)
    terminal.press("/squid", "Enter")
    terminal.shows("»a squid")
    terminal.press("q")
    terminal.shows("returned quit", "same handlers: True")
