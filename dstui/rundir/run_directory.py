"""This module knows where things lie in a run directory (docs/run-directory.md)."""

import fcntl
import json
import os
import re
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from dstui import __version__
from dstui.common.errors import InputError, reason
from dstui.common.frozen import frozen
from dstui.common.home import state_folder

FORMAT = 1


@frozen
class Attempt:
    """An attempt's folder holds one host's files for one start of the job."""

    folder: Path

    @property
    def run(self) -> Path:
        return self.folder.parents[2]

    @property
    def console(self) -> Path:
        return self.folder / "console.log"

    @property
    def events(self) -> Path:
        return self.folder / "events.jsonl"

    @property
    def passed_on(self) -> Path:
        """It holds the offset up to which console.log has been passed on to stdout."""
        return self.folder / "passed-on"

    @property
    def recorder_log(self) -> Path:
        return self.folder / "recorder.log"

    @property
    def lock(self) -> Path:
        return self.folder / "recorder.lock"

    @property
    def watch(self) -> Path:
        return self.folder / "watch.jsonl"

    @property
    def watch_lock(self) -> Path:
        return self.folder / "watch.lock"

    @property
    def next_lock(self) -> Path:
        """It is held while the attempt after this one is started."""
        return self.folder / "next.lock"

    @property
    def watch_options(self) -> Path:
        return self.folder / "orders.json"

    @property
    def status(self) -> Path:
        return self.folder / "status.json"

    @property
    def sigterm(self) -> Path:
        """It exists while a SIGTERM that the recorder has received is unclaimed."""
        return self.folder / "sigterm"

    @property
    def dumps(self) -> Path:
        """It exists if the attempt was started with --flight-recorder."""
        return self.folder / "dumps"

    @property
    def dump_prefix(self) -> str:
        return os.path.abspath(self.dumps / "rank_")

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @property
    def host(self) -> str:
        return self.folder.parent.name

    def remote_host(self, host: str) -> "Attempt":
        """It returns where this attempt keeps what it has recorded on that host over ssh."""
        return Attempt(self.run / "hosts" / f"{_safe(host)}@{self.host}" / self.folder.name)

    def sibling(self, number: int) -> "Attempt":
        return Attempt(self.folder.with_name(str(number)))

    def saved_log(self, number: int, size: int) -> Path:
        return self.folder / f"log-{number}-{size}.saved"


def runs_folder() -> Path:
    return state_folder() / "runs"


def remote_runs_folder() -> Path:
    """A host records there for a dstui that has come over ssh."""
    return runs_folder().with_name("nodes")


def known_runs() -> list[Path]:
    """It returns the runs in the default folder and those linked from there, the latest start first."""
    found = {}
    with suppress(OSError):
        for entry in runs_folder().iterdir():
            with suppress(OSError, ValueError):
                found[entry.resolve() if entry.is_symlink() else entry] = max(
                    host.stat().st_mtime for host in (entry / "hosts").iterdir()
                )
    return sorted(filter(is_run_directory, found), key=lambda run: -found[run])


def is_run_directory(path: Path) -> bool:
    return os.path.isfile(path / "run.json") and _manifest(path).get("application") == "dstui"


def new_attempt(run: Path | None, listed: bool = True, task_on_host: int = 0) -> Attempt:
    """It raises OSError when it cannot be written. Each further task of a host records as a host of its own."""
    if run is None:
        runs_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        run = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=runs_folder()))
    run = Path(os.path.abspath(run))
    host = make_host_folder(run, f"{host_name()}+{task_on_host}" if task_on_host else host_name())
    if listed:
        _register(run)
    return new_attempt_in(host)


def make_host_folder(run: Path, name: str) -> Path:
    """The run directory is made too. It raises OSError."""
    run.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not any(run.iterdir()):
        with suppress(OSError):
            run.chmod(0o700)  # a folder that holds the user's own files keeps its mode
    _write_manifest(run)
    host = run / "hosts" / name
    for folder in (host.parent, host):
        folder.mkdir(mode=0o700, exist_ok=True)
    return host


def new_attempt_in(host: Path) -> Attempt:
    number = max(_attempt_numbers(host), default=0)
    while True:
        number += 1
        with suppress(FileExistsError):
            (host / str(number)).mkdir(mode=0o700)
            return Attempt(host / str(number))


def latest_attempts(run: Path) -> list[Attempt]:
    """It returns the last attempt of each host, this host's first."""
    version = _manifest(run).get("format")
    if version != FORMAT:
        raise InputError(f"{run} has format {version}, and this dstui reads format {FORMAT}: upgrade dstui")
    try:
        hosts = this_host_first(_host_folders(run))
        attempts = [found[-1] for found in map(attempts_in, hosts) if found]
    except OSError as error:
        raise InputError(f"cannot read the recording in {run}: {reason(error)}") from error
    if not attempts:
        raise InputError(f"{run} holds no recording")
    return attempts


def host_folders(run: Path) -> list[Path]:
    """It leaves out the hosts that were recorded over ssh, which belong to the attempt that started them."""
    with suppress(OSError):
        return _host_folders(run)
    return []


def this_host_first(hosts: list[Path]) -> list[Path]:
    """The other hosts follow in the order of their names."""
    here = host_name()
    by_name = sorted(hosts, key=lambda host: host.name)
    return [host for host in by_name if host.name == here] + [host for host in by_name if host.name != here]


def attempts_in(host: Path) -> list[Attempt]:
    """It raises OSError."""
    candidates = (Attempt(host / str(number)) for number in sorted(_attempt_numbers(host)))
    return [attempt for attempt in candidates if attempt.events.exists()]


def runs_in(folder: Path) -> list[Path]:
    """It returns the run directories directly in a folder, or one level down."""
    with suppress(OSError):
        children = [Path(entry) for entry in islice(os.scandir(folder), 2000) if entry.is_dir(follow_symlinks=False)]
        deeper = (found.parent for child in children[:200] for found in child.glob("*/run.json"))
        return sorted(filter(is_run_directory, children)) or sorted(filter(is_run_directory, deeper))
    return []


def _host_folders(run: Path) -> list[Path]:
    return [host for host in (run / "hosts").iterdir() if "@" not in host.name and host.is_dir()]


def open_private(path: Path, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)


def write_private(path: Path, data: bytes) -> None:
    """The file is renamed into place, so that a reader never sees a part."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.stem}-")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def take_lock(path: Path) -> bool:
    """The lock is held until the process ends. Two viewers may both find a helper gone."""
    with suppress(OSError):
        return _lock(open_private(path, os.O_RDWR))
    return True


@contextmanager
def held_lock(path: Path) -> Iterator[bool]:
    """It gives False if another process holds the lock, and raises OSError."""
    descriptor = open_private(path, os.O_RDWR)
    try:
        yield _lock(descriptor)
    finally:
        os.close(descriptor)


def _lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # some network file systems have no locks
    return True


def _register(run: Path) -> None:
    """A run elsewhere is found again by a link in the default folder."""
    with suppress(OSError):
        if run.resolve().parent != runs_folder().resolve():
            runs_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            (runs_folder() / f"{run.name[:60]}-{zlib.crc32(bytes(run.resolve())):08x}").symlink_to(run.resolve())


def _write_manifest(run: Path) -> None:
    if (run / "run.json").exists():
        if _manifest(run).get("application") != "dstui" or _manifest(run).get("format") != FORMAT:
            raise OSError(f"{run / 'run.json'} is not one that this dstui writes")
        return
    manifest = {"application": "dstui", "format": FORMAT, "written_by": __version__}
    write_private(run / "run.json", json.dumps(manifest).encode())


def _manifest(run: Path) -> dict[str, object]:
    try:
        content = json.loads((run / "run.json").read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _attempt_numbers(host: Path) -> list[int]:
    return [int(entry.name) for entry in host.iterdir() if re.fullmatch(r"[1-9][0-9]*", entry.name)]


def host_name() -> str:
    return _safe(os.uname().nodename)


def _safe(host: str) -> str:
    return re.sub(r"[^\w.-]|^\.", "_", host)[:120] or "host"
