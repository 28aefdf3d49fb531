"""This module follows the sources of one attempt, or those at the paths that a user has named."""

import os
import time
from collections.abc import Sequence

from dstui.checkpoints.names import step_of_checkpoint
from dstui.common.clues import Saving
from dstui.common.words import plural
from dstui.logs.metrics.table import last_step
from dstui.records.metrics import LOSS, StepMark
from dstui.records.recording import RecordedLog
from dstui.session.series.finding import files_in, files_of_run, is_state, latest_states_first
from dstui.session.series.joining import Joined, join
from dstui.session.series.sources import Followed, Log, MetricFile, kind_of_file
from dstui.session.session import Session

_MOST_LOGS = 16  # those that show the most steps
_MOST_STATES = 3  # that are tried, if the latest are torn
_BEING_WRITTEN = 5.0  # seconds since a file's last change


class AttemptSeries:
    def __init__(self, session: Session | None, paths: Sequence[str] = ()) -> None:
        """The paths are metric files, or folders with some."""
        self.session = session
        self._paths = paths
        self._logs: dict[str, Log] = {}
        self._files: dict[str, MetricFile] = {}
        self._states: list[str] = []  # the latest first
        self._search_due = 0.0
        self._was_alive: bool | None = None
        self._global_batch: int | None = None
        self._job_read_for = -1  # processes
        self._output_folders: list[str] = []

    @property
    def unread(self) -> int:
        return sum(source.unread for source in self._sources())

    @property
    def log(self) -> Log | None:
        """It is the one that shows the most steps."""
        logs = [log for log in self._logs.values() if log.series.steps]
        return max(logs, key=lambda log: (LOSS in log.series.table.columns, len(log.series.steps)), default=None)

    def recorded(self, name: str) -> RecordedLog | None:
        for host in self.session.host_sessions if self.session else ():
            for reader in host.readers:
                if reader.source.name == name and host.recording and reader.source.log is not None:
                    return host.recording.logs.get(reader.source.log)
        return None

    def poll(self, deadline: float) -> bool:
        before = self._sources()
        self._update_logs()
        self._search()
        changed = [source.read(deadline) for source in self._sources()]
        changed.append(self._read_states(deadline))
        if not self._is_alive():
            changed += [log.series.settle() for log in self._logs.values() if not log.unread]
        return any(changed) or before != self._sources()

    def joined(self) -> Joined:
        states = [self._files[path] for path in self._states if path in self._files]
        state = max(states, key=lambda one: (one.is_whole and one is states[0], last_step(one.columns)), default=None)
        sources = [source for source in self._sources() if source.kind != "state" or source is state]
        result = join(sources, self._is_recorded(), self._global_batch, self._is_doubted(state))
        for file in self._files.values():
            may_grow = self._is_alive() and time.time() - file.modified < _BEING_WRITTEN
            result.problems += filter(None, [file.problem(may_grow or (self._is_alive() and file.kind != "state"))])
        result.problems += self._doubts(result, state)
        if all(source.kind == "log" for source in result.sources):
            result.problems += self._log_problems()
        return result

    def marks(self, joined: Joined) -> list[StepMark]:
        saved = {}
        if state := next((source for source in joined.sources if source.kind == "state"), None):
            home = _output_folder(state.path)
            folders = [os.path.dirname(path) for path in self._states if _output_folder(path) == home]
            saved = {step_of_checkpoint(folder): os.path.basename(folder) for folder in folders if folder != home}
        for line in self.session.verdict().launch.all(Saving) if self.session and self._logs else ():
            step = step_of_checkpoint(line.path or "") if line.step is None else line.step
            saved.setdefault(step, os.path.basename(line.path or ""))
        end = max(last_step(joined.columns), self.log.series.steps[-1] if self.log else 0)
        marks = [StepMark("checkpoint", step, name) for step, name in saved.items() if step and step <= end]
        return marks + [StepMark("resume", step) for step in joined.resumes]

    def _is_recorded(self) -> bool:
        return bool(self.session and self.session.recording)

    def _is_doubted(self, state: MetricFile | None) -> bool:
        """Another job may save below the same working folder at the same time."""
        if not state or not self._is_recorded():
            return False
        return _output_folder(state.path) not in map(os.path.realpath, self._output_folders)

    def _doubts(self, joined: Joined, state: MetricFile | None) -> list[str]:
        doubts = []
        others = [source for source in joined.left_out if source.kind != "log"]
        if state and state in others and self._is_recorded():
            others.remove(state)
            doubts.append(f"{state.name} is left out, since its losses are not those that this run has reported.")
        elif state and joined.sources == [state] and not self._output_folders and self._is_recorded():
            doubts.append(f"{state.name} was written during this run, but nothing else shows that it is this run's.")
        if others:
            more = f" and {plural(len(others) - 1, 'more file')}" if len(others) > 1 else ""
            doubts.append(f"Only the latest experiment is shown. Left out: {others[-1].name}{more}.")
        return doubts

    def _log_problems(self) -> list[str]:
        problems = []
        for log in self._logs.values():
            if count := log.series.left_out:
                problems.append(
                    f"{log.name} shows no step for {plural(count, 'line')} of values, so they are left out."
                )
            if log.source.copy and log.source.copy.tail_at > log.source.copy.head:
                problems.append(f"Only the start and the end of {log.name} were kept.")
        return problems

    def _is_alive(self) -> bool:
        return bool(self.session and self.session.alive)

    def _sources(self) -> list[Followed]:
        return [*self._logs.values(), *self._files.values()]

    def _update_logs(self) -> None:
        readers = self.session.readers if self.session else []
        if len(readers) > _MOST_LOGS:
            readers = sorted(
                readers, key=lambda one: (not one.shows_steps_and_losses, one.source.name not in self._logs)
            )
        known, self._logs = self._logs, {}
        for source in (reader.source for reader in readers[:_MOST_LOGS]):
            log = known.get(source.name)
            if not log or not log.continues_as(source):
                recorded, recording = self.recorded(source.name), self.session and self.session.recording
                is_started = recording and recording.started.command
                log = Log(source, recorded.found.earlier if recorded and is_started else 0)
            self._logs[source.name] = log

    def _search(self) -> None:
        began, is_alive = time.monotonic(), self._is_alive()
        if began < self._search_due and is_alive == self._was_alive:
            return
        paths = self._found()
        self._states = latest_states_first(paths)
        wanted = [path for path in paths if not is_state(path)]
        wanted += [path for path in self._states[:_MOST_STATES] if path in self._files]
        self._files = {path: self._files.get(path) or _metric_file(path) for path in wanted}
        self._was_alive = is_alive
        self._search_due = time.monotonic() + max(3 if is_alive else 30, 100 * (time.monotonic() - began))

    def _found(self) -> list[str]:
        session = self.session
        if not session or not session.recording:
            return [file for path in self._paths for file in (files_in(path) if os.path.isdir(path) else [path])]
        if not session.may_look_at_disk:
            return []
        self._read_job(session)
        recordings = [host.recording for host in session.host_sessions if host.recording]
        return list(dict.fromkeys(path for one in recordings for path in files_of_run(one, self._output_folders)))

    def _read_job(self, session: Session) -> None:
        assert session.recording
        if self._job_read_for == len(session.recording.processes):
            return
        self._job_read_for, job = len(session.recording.processes), session.job()
        directory = os.path.join(session.recording.started.cwd, (job.command and job.command.directory) or "")
        self._output_folders = [os.path.join(directory, folder) for folder in job.output_folders]
        self._global_batch = (job.micro_batch or 0) * (job.accumulation or 0) * (job.data_parallel or 0) or None

    def _read_states(self, deadline: float) -> bool:
        """Each holds the whole history, so the latest whole one is enough."""
        changed = False
        for index, path in enumerate(self._states[:_MOST_STATES]):
            if path not in self._files:
                self._files[path] = _metric_file(path)
                changed |= self._files[path].read(deadline)
            if self._files[path].unread:
                break
            if self._files[path].is_whole:
                for older in self._states[index + 1 : _MOST_STATES]:
                    self._files.pop(older, None)
                break
        return changed


def _metric_file(path: str) -> MetricFile:
    return MetricFile(path, kind_of_file(path))


def _output_folder(state: str) -> str:
    folder = os.path.dirname(state)
    return folder if step_of_checkpoint(folder) is None else os.path.dirname(folder)
