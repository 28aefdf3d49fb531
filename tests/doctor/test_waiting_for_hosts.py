"""The waits for slow drivers, here and on a hostfile's hosts, must not add up."""

import pytest

from dstui.cli import doctor
from dstui.doctor import checks, hosts
from dstui.recorder.gpu_sampler import FIRST_READING


@pytest.mark.parametrize(
    ("hostfile", "remote", "waits_here"),
    [
        ("one slots=8\ntwo slots=8\n", True, False),
        ("one slots=8\ntwo slots=8\n", False, True),
        ("one slots=8\n", True, True),
        ("no hostfile\n", True, True),
    ],
)
def test_either_this_machine_waits_or_the_hosts(tmp_path, monkeypatch, hostfile, remote, waits_here):
    (tmp_path / "hosts").write_text(hostfile)
    waits = []
    monkeypatch.setattr(doctor, "run_checks", lambda command, patience, on_waiting: waits.append(patience) or {})
    monkeypatch.setattr(hosts, "check_hosts", lambda command, here: here)
    doctor.doctor_command(["deepspeed", "--hostfile", str(tmp_path / "hosts"), "train.py"], True, False, remote)
    assert waits == [FIRST_READING if waits_here else 0]
    assert checks._FOR_ALL + max(FIRST_READING, hosts._PATIENCE) < 30
