"""`dstui diagnose` prints the diagnosis of logs or of a run."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from dstui.cli.output import STDOUT, print_diagnosis, write_line
from dstui.common.errors import InputError, reason
from dstui.files.decoding import looks_like_text
from dstui.recorder import membership
from dstui.records.diagnosis import Diagnosis
from dstui.report.as_json import to_json
from dstui.session.session import Session
from dstui.views.notices import notices


def diagnose_command(paths: Sequence[Path], as_json: bool) -> int:
    _keep_freed_blocks()
    with open_session(paths) as session:
        diagnosis = read_and_diagnose(session)
    if as_json:
        write_line(STDOUT, to_json(diagnosis))
    else:
        print_diagnosis(STDOUT, diagnosis)
    return 1 if diagnosis.failed else 0


@contextmanager
def open_session(paths: Sequence[Path], keep_lines: bool = False) -> Iterator[Session]:
    """Standard input and pipes are copied into files, which last as long as the context."""
    streams = streams_among(paths)
    if not streams:
        yield Session.open(paths, keep_lines=keep_lines)
        return
    with tempfile.TemporaryDirectory() as folder:
        copies = {path: _spool(path, Path(folder, str(number))) for number, path in enumerate(streams)}
        session = Session.open([copies.get(path, path) for path in paths], keep_lines=keep_lines)
        session.home.names = {copy: "stdin" if str(path) == "-" else str(path) for path, copy in copies.items()}
        yield session


def streams_among(paths: Sequence[Path]) -> list[Path]:
    return [path for path in dict.fromkeys(paths) if str(path) == "-" or _is_pipe(path)]


def final_diagnosis(session: Session) -> Diagnosis:
    return session.diagnose(reading_notes=notices(session))


def read_and_diagnose(session: Session) -> Diagnosis:
    session.poll()
    if not session.attempt and not session.home.found and session.dumps():
        return _by_dumps_alone(session)
    session.home.require_logs()
    if not session.recording and not session.verdict().launch.reports and not session.home.names:
        session.home.writers_alive = bool(membership.writing(session.home.found))
    if not session.recording and not session.alive and not any(log.last_line for log in session.merged_evidence().logs):
        names = [reader.source.name for reader in session.readers]
        raise InputError(f"{names[0]} is empty" if len(names) == 1 else f"all {len(names)} logs are empty")
    return final_diagnosis(session)


def _by_dumps_alone(session: Session) -> Diagnosis:
    diagnosis = final_diagnosis(session)
    if not diagnosis.failed:
        refusal = "these Flight Recorder dumps alone show no failure: give the job's log with them."
        raise InputError(" ".join([refusal, *diagnosis.notes]))
    return diagnosis


def _is_pipe(path: Path) -> bool:
    try:
        return path.is_fifo()
    except OSError:
        return False


def _spool(path: Path, copy: Path) -> Path:
    name = "standard input" if str(path) == "-" else str(path)
    try:
        if str(path) == "-" and not sys.stdin:
            raise OSError("it is closed")
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as stream, copy.open("wb") as file:
            shutil.copyfileobj(stream, file)
    except OSError as error:
        raise InputError(f"cannot read {name}: {reason(error)}") from error
    if not looks_like_text(copy):
        raise InputError(f"{name} is binary data, not a log")
    return copy


def _keep_freed_blocks() -> None:
    """glibc keeps free memory up to twice the largest block that has been freed, and this one is never touched.

    With less, some layouts of the heap give each MiB of a log new pages, which makes a scan half as long again.
    """
    bytes(4 << 20)
