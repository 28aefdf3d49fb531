"""A real tmux server on a private socket."""

import shlex
import subprocess
import tempfile

from tests.support.harness import wait_for


class Terminal:
    def __init__(self, lab):
        self._lab = lab
        self._folder = tempfile.TemporaryDirectory()  # a socket's path must be short

    def tmux(self, *arguments):
        command = ["tmux", "-u", "-S", f"{self._folder.name}/socket", "-f", "/dev/null", *arguments]
        env = {name: value for name, value in self._lab.env.items() if name != "TMUX"} | {"LC_ALL": "C.UTF-8"}
        return subprocess.run(command, cwd=self._lab.folder, env=env, capture_output=True, text=True).stdout

    def open(self, command, width=120, height=40):
        script = f"{shlex.join(map(str, command))}; echo status=$?; exec sleep 300"
        self.tmux("new-session", "-d", "-x", str(width), "-y", str(height), "sh", "-c", script)

    def text(self):
        return self.tmux("capture-pane", "-p", "-J", "-S", "-200")

    def shows(self, *texts):
        wait_for(lambda: all(text in self.text() for text in texts), describe=self.text)
        return self.text()

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def fact(self, name):
        return self.tmux("display-message", "-p", f"#{{{name}}}").strip()

    def close(self):
        self.tmux("kill-server")
        self._folder.cleanup()
