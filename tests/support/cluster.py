"""Two hosts made of namespaces, joined by a cable and by nothing else. Each has its own name, pids and /dev/shm."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.harness import DSTUI, wait_for

NAMES, SSH_PORT = ("node-0", "node-1"), "2222"
FAST_CLOCK = "import time\ntime.time = lambda real=time.time: real() + {}\n"


class Cluster:
    def __init__(self, lab):
        tools = ("unshare", "nsenter", "ip", "ssh", "ssh-keygen", "pdsh", "/usr/sbin/sshd")
        if not all(map(shutil.which, tools)) or os.geteuid() or subprocess.run(["unshare", "-n", "true"]).returncode:
            pytest.skip("needs root with network namespaces, iproute2, sshd and pdsh")
        self.lab, self.folder = lab, lab.folder / ".cluster"
        self.variables = [{}, {}]  # of each host's ssh sessions and commands
        lab.env["GLOO_SOCKET_IFNAME"] = "eth0"
        lab.write("hostfile", "".join(f"{name} slots=2\n" for name in NAMES))
        lab.write(".cluster/hosts", "127.0.0.1 localhost\n10.77.0.1 node-0\n10.77.0.2 node-1\n10.77.0.3 node-2\n")
        self._outer = []
        self.pids = [self._boot(number) for number in range(2)]
        self.run(0, "ip link add eth0 type veth peer name far")
        # Only from out here are both hosts' pids known.
        move = ["nsenter", "-t", str(self.pids[0]), "-n", "ip", "link", "set", "far", "netns", str(self.pids[1])]
        subprocess.run(move, check=True)
        self.run(1, "ip link set far name eth0")
        for number in range(2):
            self.run(number, f"ip addr add 10.77.0.{number + 1}/24 dev eth0; ip link set eth0 up; ip link set lo up")

    def _boot(self, number):
        script = (
            f"hostname {NAMES[number]}; mount --bind .cluster/hosts /etc/hosts; mount -t tmpfs tmpfs /run; "
            f"mount -t tmpfs -o size=64m tmpfs /dev/shm; touch .cluster/up-{number}; sleep 280 & wait"
        )
        flags = ["--net", "--uts", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"]
        outer = self.lab.spawn(["unshare", *flags, "bash", "-ec", script])
        self._outer.append(outer)
        wait_for((self.folder / f"up-{number}").exists, describe=outer.output.read_text)
        return int(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text())

    def on(self, number, command):
        variables = [f"{name}={value}" for name, value in self.variables[number].items()]
        enter = ["nsenter", "-t", str(self.pids[number]), "-n", "-u", "-m", "-p"]
        return [*enter, "env", "-C", str(self.lab.folder), *variables, *map(str, command)]

    def run(self, number, script):
        subprocess.run(self.on(number, ["sh", "-ec", script]), check=True, env=self.lab.env)

    def dstui(self, number, *arguments):
        return self.lab.dstui(*arguments, before=self.on(number, []))

    def start(self, number, *arguments):
        return self.lab.spawn(self.on(number, [DSTUI, *arguments]))

    def hide(self, number, folder):
        """That host gets an empty one of its own."""
        self.run(number, f"mkdir -p {shlex.quote(str(folder))}; mount -t tmpfs tmpfs {shlex.quote(str(folder))}")

    def set_clock(self, number, ahead):
        """For Python alone: the namespaces share the kernel's time of day."""
        path = self.lab.write(f".cluster/clock-{number}/sitecustomize.py", FAST_CLOCK.format(ahead))
        self.variables[number]["PYTHONPATH"] = path.parent

    def link(self, state):
        self.run(1, f"ip link set eth0 {state}")

    def start_sshd(self):
        key = self.folder / "key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        client = f"IdentityFile {key}\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel ERROR\n"
        self.lab.write(".cluster/ssh_config", client)
        passed = ("DS_ACCELERATOR", "GLOO_SOCKET_IFNAME", "OMP_NUM_THREADS", "XDG_STATE_HOME", "XDG_CONFIG_HOME")
        for number in range(2):
            variables = {name: self.lab.env[name] for name in passed if name in self.lab.env} | self.variables[number]
            server = [f"Port {SSH_PORT}", f"HostKey {key}", f"AuthorizedKeysFile {key}.pub", "StrictModes no"]
            server += ["UsePAM yes", "PasswordAuthentication no", "PidFile /run/sshd.pid"]
            server += ["SetEnv " + " ".join(f"{name}={value}" for name, value in variables.items())]
            config = self.lab.write(f".cluster/sshd-{number}", "\n".join([*server, ""]))
            self.run(
                number,
                "mount --bind .cluster/ssh_config /etc/ssh/ssh_config; mkdir /run/sshd; "
                f"/usr/sbin/sshd -f {config} -E /run/sshd.log",
            )

    def power_off(self, number):
        os.kill(self.pids[number], 9)

    def processes(self, number):
        proc = Path(f"/proc/{self.pids[number]}/root/proc")
        found = subprocess.run(f"cat {proc}/[0-9]*/cmdline", shell=True, capture_output=True, text=True)
        return found.stdout.replace("\0", " ")

    def close(self):
        for outer in self._outer:
            outer.kill()
        shutil.rmtree(self.lab.folder / "state", ignore_errors=True)
        for manifest in list(self.lab.folder.rglob("run.json")):  # nothing is left for the lab to stop
            manifest.rename(manifest.with_suffix(".old"))
