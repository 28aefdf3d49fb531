"""An attempt has one link for each host that its pdsh starts a launcher on."""

import time
import zlib
from collections.abc import Callable

from dstui.cluster.link import Link
from dstui.cluster.mirror import Mirror
from dstui.cluster.pdsh import Pdsh, find_pdsh
from dstui.control.ssh import port_and_user
from dstui.probes import clock, procfs
from dstui.records.events import Event
from dstui.records.recording import Recording
from dstui.records.watch import CONNECTED, UNRECORDED, Linked, Spread
from dstui.rundir.run_directory import Attempt


class Links:
    def __init__(self, attempt: Attempt, recording: Recording, write: Callable[[Event], None]) -> None:
        self._attempt = attempt
        self._recording = recording
        self._write = write
        self._links: dict[str, Link] = {}
        self._began = 0.0
        self._bytes_read = 0  # by pdsh
        self._bytes_written = 0
        self.withheld = 0  # counts the looks at which pdsh had read output and printed none

    def look(self, wanted: bool) -> None:
        """A wrapper script may start several launches, one after the other."""
        pdsh = find_pdsh(self._recording)
        if not pdsh:
            return
        self._note_traffic(pdsh.pid)
        if abs(pdsh.began - self._began) < 1:  # the same launch as before
            return
        self._began = pdsh.began
        self._write(Spread(clock.now(), pdsh.hosts, pdsh.runner, port_and_user(pdsh.options)))
        for host in pdsh.hosts:
            if not wanted:
                remedy = "Leave out --no-remote to record it."
                self._write(Linked(clock.now(), host, UNRECORDED, "recording other hosts is turned off", remedy))
            elif host in self._links and self._links[host].is_alive():
                self._links[host].pdsh = pdsh
            else:
                self._start(host, pdsh)

    def close(self) -> None:
        """It waits for the hosts that can be reached, so that ranks which outlive the command can still be stopped."""
        for link in self._links.values():
            link.closing.set()
        for link in self._links.values():
            while link.is_alive() and link.state and link.state.state == CONNECTED:
                time.sleep(0.1)

    def _note_traffic(self, pid: int) -> None:
        """pdsh prints whole lines only, so a progress bar that moves can look like a job that stands still."""
        counters = procfs.counters(f"/proc/{pid}/io")
        read = counters.get("rchar:", 0)
        written = counters.get("wchar:", 0)
        if read != self._bytes_read and written == self._bytes_written:
            self.withheld += 1
        self._bytes_read = read
        self._bytes_written = written

    def _start(self, host: str, pdsh: Pdsh) -> None:
        started = self._recording.started
        checksum = zlib.crc32(bytes(self._attempt.folder) + started.host.encode())
        name = f"{started.time:.0f}_{checksum:08x}_{host}"
        mirror = Mirror(self._attempt.remote_host(host), host, started)
        self._links[host] = Link(host, name, pdsh, mirror, self._write)
        self._links[host].start()
