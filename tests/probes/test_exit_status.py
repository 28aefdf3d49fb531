import os
import signal
import subprocess

from dstui.probes import exit_status, procfs
from dstui.records.events import ProcessId


def test_a_zombies_status_is_read_without_a_pidfd():
    with subprocess.Popen(["sleep", "60"]) as child:
        process = procfs.identify(child.pid)
        assert exit_status.read_status(process, None) is None
        exit_status.send_signal(process, signal.SIGUSR1)
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert exit_status.read_status(process, None) == -signal.SIGUSR1


def test_a_reused_pid_is_not_signalled():
    with subprocess.Popen(["sleep", "60"]) as child:
        exit_status.send_signal(ProcessId(child.pid, procfs.identify(child.pid).born - 1), signal.SIGKILL)
        child.terminate()
    assert child.returncode == -signal.SIGTERM
