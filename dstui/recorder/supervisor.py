"""The supervisor is the recorder's main loop. It parses nothing, so no log can crash it."""

import os
import re
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dstui.common.words import MIB
from dstui.files.discovery import find_logs
from dstui.job.command_lines import is_python
from dstui.probes import clock, host, outputs, procfs, roles
from dstui.probes.disks import disks_of
from dstui.recorder import membership
from dstui.recorder.context import Contexts
from dstui.recorder.deaths import DeathWatch
from dstui.recorder.gpu_sampler import GpuSampler
from dstui.recorder.journal import Journal
from dstui.recorder.logs import Logs
from dstui.recorder.pressure import Pressure
from dstui.recorder.programs import Programs, Writers
from dstui.recorder.rescue import Rescue
from dstui.recorder.reserve import Reserve
from dstui.recorder.traffic_sampler import TrafficSampler
from dstui.recorder.tree import Tree
from dstui.records.events import Ended, ProgramSeen, Sample, Seen, asks_for_bus_order, with_usages
from dstui.records.recording import Recording
from dstui.rundir.event_file import EventWriter
from dstui.rundir.run_directory import Attempt

_LINGER = 2.0  # for a launcher that a wrapper has put in the background just before it exits
_MERE_STARTER = 2.0  # a command that is done this soon and leaves processes behind has put its work there
_SCRATCH = re.compile(r"/tmp\w{8}/std(?:err|out)\.txt$")
_DISK_RESERVE = 16 * MIB  # left for the job's own output


class Supervisor:
    def __init__(
        self, attempt: Attempt, cwd: str, watched: list[Path], earlier: Recording | None, attached: bool
    ) -> None:
        self.events = EventWriter(attempt.events)
        self.gpus = GpuSampler()
        self.tree = Tree(self._announce, [self.gpus.id])
        self.logs = Logs(attempt, self.events.write, earlier)
        self.attempt = attempt
        self._cwd = cwd
        self._watched = watched
        self.rescue: Rescue | None = None
        self._wake = threading.Event()
        self._pressure = Pressure(self.events.write)
        self.deaths = DeathWatch(self.events.write, self._pressure, self._wake)
        self.programs = Programs(self._announce_program, self.deaths.watch)
        self._writers = Writers(self.events.write)
        self._reserve: Reserve | None = None
        if not attached:
            dropped_until = earlier.holes[-1][1] if earlier and earlier.holes else 0
            with suppress(OSError):
                self._reserve = Reserve(attempt, self.events.write, dropped_until)
        self._journal = Journal(attempt, self.events, earlier.started.time if earlier else clock.now())
        self.contexts = Contexts(self.events.write)
        self._loads = host.Loads()
        self._cpu = host.Cpu()
        self._traffic = TrafficSampler()
        self._new_process = self._new_role = self._last_needed = time.monotonic()
        self._scan_due = self._sample_due = self._search_due = 0.0
        self._newest_pid: int | None = None
        self._focus: list[int] = []
        self._has_writers = False
        self._backgrounded = False
        self._first_look = attached
        self._readers: list[int] | None = None if attached else []
        self._complaints = 0

    def run(self) -> None:
        self.deaths.start()
        self._traffic.start()
        while self.deaths.is_alive():
            try:
                if not self._step():
                    self._finish()
                    return
            except Exception:  # one failed reading must not end the recording
                self._complaints += 1
                if self._complaints <= 20:
                    traceback.print_exc()
            self._wake.wait(self._pause())
            self._wake.clear()

    def _announce(self, seen: Seen) -> None:
        self.events.write(seen)
        self.deaths.watch(seen.process)
        self.contexts.note(seen)
        self._new_role = time.monotonic()

    def _announce_program(self, seen: ProgramSeen) -> None:
        # The marks come first, so that what was printed before a program began is not taken for its own.
        self.logs.measure()
        self.logs.write_fine_marks()
        self.events.write(replace(seen, time=clock.now()))

    def _pause(self) -> float:
        if self._is_starting() or self._expects_ranks():
            return 0.02
        if self._is_settled():
            return 0.25
        return 0.1

    def _is_starting(self) -> bool:
        """Every step scans the tree then."""
        return time.monotonic() - self._new_role < 2 or (self._may_get_ranks() and self.tree.has_undecided_processes)

    def _may_get_ranks(self) -> bool:
        return time.monotonic() - self._new_process < 60 and not self.tree.pids("rank")

    def _expects_ranks(self) -> bool:
        """A rank that cannot start may be gone within 30 ms. A program of the user's may be a launcher too."""
        return self._may_get_ranks() and (not self._is_settled() or self.tree.has_a_launcher)

    def _is_settled(self) -> bool:
        """The processes have run for a while, and a death wakes this thread at once."""
        return time.monotonic() - max(self._new_role, self._new_process) > 10

    def _needs_a_scan(self, now: float) -> bool:
        if self._is_starting() or now >= self._scan_due:
            return True
        if not self.deaths.wakes_at_forks:
            return False
        before, self._newest_pid = self._newest_pid, procfs.newest_pid()
        return (before is None or before != self._newest_pid) and self.tree.has_other_children()

    def _step(self) -> bool:
        """It returns False when nothing is left to record."""
        now = time.monotonic()
        died, failed = self._take_deaths(now)
        self._move_if_deleted()
        self.logs.measure()
        if self._reserve:
            self._reserve.renew()
        if died:
            self.logs.write_fine_marks()
            self.logs.release([process.pid for process in self.tree.followed])
        if failed:
            self.logs.save()  # a retry may overwrite the log next
            self._journal.keep_recent()
        if self._needs_a_scan(now):
            self._scan(now)
        self.deaths.wakes_at_forks = self._may_get_ranks()
        if died or now >= self._sample_due:
            self._sample_due = now + 0.95
            self._sample()
        return self._is_still_needed(now)

    def _is_still_needed(self, now: float) -> bool:
        awaited = self._backgrounded and not self.tree.has_seen_ranks and bool(self.tree.processes)
        if self.tree.followed or awaited or (self._watched and self._has_writers):
            self._last_needed = now
        if self.tree.followed:
            return True
        return bool(self.tree.processes) and now - self._last_needed < _LINGER

    def _take_deaths(self, now: float) -> tuple[bool, bool]:
        """It returns whether a process has died since the last step, and whether that may be a failure or the end."""
        died = failed = False
        while not self.deaths.deaths.empty():
            death = self.deaths.deaths.get()
            died = True
            self.programs.forget(death.pid)
            seen = self.tree.forget(death.pid)
            if not seen:
                if death.status:
                    failed = True
                continue
            if seen.role == "job" and death.status == 0 and death.time - seen.time < _MERE_STARTER:
                self._backgrounded = not self.tree.has_seen_ranks
            if death.status != 0 or seen.role != "rank" or seen.leader == death.pid:
                failed = True
            self._new_role = now
        return died, failed

    def _move_if_deleted(self) -> None:
        if not self.rescue or not self.rescue.is_needed:
            return
        self.attempt = self.rescue.move(self.events)
        self.logs.move_to(self.attempt)
        self._journal.move_to(self.attempt)
        if self._reserve:
            self._reserve.attempt = self.attempt

    def _scan(self, now: float) -> None:
        self._scan_due = now + (5 if self._is_settled() and self.tree.pids("rank") else 0.5)
        is_searching = bool(self._watched) and now >= self._search_due
        watched_logs = self._search_watched() if is_searching else None
        has_new_process = self._scan_processes(now)
        pids = [process.id.pid for process in self.tree.processes]
        followed = self.tree.pids("rank", "launcher", "job", "writer")
        self._choose_focus(followed or pids, now)
        # `| tee` beside an attached job is none of its children.
        if self._readers is None or (has_new_process and self._readers):
            self._readers = outputs.pipe_readers(pids)
        for pid in pids:
            self._follow_outputs(pid, pid in followed, pids + self._readers, watched_logs)
        self._first_look = False
        if is_searching:
            self._search_due = time.monotonic() + max(3, 50 * (time.monotonic() - now))

    def _search_watched(self) -> list[Path]:
        """It returns the logs under the watched paths, and adds their writers to the tree."""
        paths = find_logs(self._watched)
        writers = membership.writing(paths)
        self._has_writers = bool(writers)
        self.tree.add_roots(writers)
        return paths

    def _scan_processes(self, now: float) -> bool:
        """It returns whether a new process has appeared."""
        has_new_process = self.tree.scan()
        if has_new_process:
            self._new_process = now
        if self._watched and not self.tree.followed:
            self._follow_plain_writer()
        self.programs.look(self.tree.processes, self.tree.announced)
        self._writers.look([*self.tree.followed, *self.programs.running])
        return has_new_process

    def _choose_focus(self, candidates: list[int], now: float) -> None:
        """The focus is the processes through whose eyes /dev/shm and memory are read."""
        # Once ranks run, only their view counts: a wrapper outside their container has another /dev/shm.
        focus = self.tree.pids("rank")
        if not focus and candidates and not self._had_ranks_just_now(now):
            focus = [candidates[0]]
        if focus != self._focus or now >= self._sample_due:
            self._focus = focus
            self._pressure.look_through(focus)

    def _follow_outputs(
        self, pid: int, is_followed: bool, neighbours: list[int], watched_logs: list[Path] | None
    ) -> None:
        found = _without_scratch(outputs.output_files(pid, _log_descriptors(pid, is_followed), neighbours))
        if watched_logs is not None:
            found = outputs.written_among(pid, membership.identified(watched_logs)) + found
        for output in found:
            # What an attached job wrote before the first look has no known time.
            predates = output.appends or self._first_look
            self.logs.follow(output, pid if is_followed else None, predates)

    def _had_ranks_just_now(self, now: float) -> bool:
        return self.tree.has_seen_ranks and now - self._new_role < 5

    def _follow_plain_writer(self) -> None:
        """An attached job without a launcher is its oldest Python process."""
        pythons = [process for process in self.tree.processes if is_python(roles.program(process.id.pid))]
        if pythons and not self.tree.has_seen_ranks:
            self.tree.follow(pythons[0], "writer")

    def _sample(self) -> None:
        usages = self._pressure.take_sample()
        gpus, gpu_problem, gpu_vendor = self.gpus.read()
        own_disk = disks_of([str(self.attempt.folder)])
        if not usages or (own_disk and own_disk[0].free < _DISK_RESERVE):
            return
        missing = self._pressure.why_missing(usages)
        if gpu_problem:
            missing = {"gpu": gpu_problem.text} | missing
        loads = self._loads.read(self.tree.pids("rank") or self.tree.pids("job", "writer"))
        disks = disks_of([self._cwd, *self.logs.folders])
        for mark in self.logs.new_marks():
            self._journal.write(mark)
        for port in self._traffic.changed_ports():
            self.events.write(port)
        sample = Sample(
            clock.now(),
            disks=disks,
            gpus=gpus,
            loads=loads,
            missing=missing,
            gpu_problem=gpu_problem.kind if gpu_problem else None,
            gpu_vendor=gpu_vendor,
            in_bus_order=asks_for_bus_order(self.contexts.variables),
            cpu=self._cpu.read(),
            rates=self._traffic.rates() + (self.gpus.rates() if gpus else ()),
        )
        self._journal.write(with_usages(sample, usages))

    def _finish(self) -> None:
        self._move_if_deleted()
        self.logs.measure()
        self.logs.write_fine_marks()
        self._journal.close()
        self.logs.save()
        self.gpus.close()
        if self.rescue:
            with suppress(OSError):
                self.rescue.keep_the_output()
        below = procfs.with_descendants([os.getpid(), *(process.id.pid for process in self.tree.processes)])
        below = membership.without_the_cluster(below)
        leftovers = [process.id for process in below if process.id.pid not in (os.getpid(), self.gpus.id.pid)]
        self.events.write(Ended(clock.now(), tuple(leftovers)))
        if self._reserve and not leftovers:
            self._reserve.release()


def _log_descriptors(pid: int, is_followed: bool) -> tuple[int, ...]:
    """A helper's stdout is often data. Of the helpers, only a Python process's stderr marks a log."""
    if is_followed:
        return (1, 2)
    if is_python(roles.program(pid)):
        return (2,)
    return ()


def _without_scratch(found: list[outputs.Output]) -> list[outputs.Output]:
    """DeepSpeed moves a rank's stderr alone into a scratch folder while it tries out the compiler."""
    if any(output.handle.endswith("/fd/1") and _SCRATCH.search(output.path) for output in found):
        return found
    return [output for output in found if not _SCRATCH.search(output.path)]
