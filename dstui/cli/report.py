"""`dstui report`."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from dstui.cli.diagnose import is_pipe, read_and_diagnose, spool
from dstui.cli.output import STDOUT, write_all
from dstui.common.errors import InputError, reason
from dstui.report.document import markdown_report, write_report
from dstui.session.session import Session


def report_command(paths: Sequence[Path], output: Path | None) -> int:
    streams = [path for path in dict.fromkeys(paths) if str(path) == "-" or is_pipe(path)]
    if output and any(_is_read_as(output, stream) for stream in streams):
        raise InputError(f"{output} is part of the input: choose another file for the report")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory()) if streams else ""
        copies = {path: spool(path, Path(folder, str(number))) for number, path in enumerate(streams)}
        session = Session.open([copies.get(path, path) for path in paths], keep_lines=True)
        session.names = {copy: "stdin" if str(path) == "-" else str(path) for path, copy in copies.items()}
        read_and_diagnose(session)  # reads the logs, and refuses the same input
        if output and str(output) != "-":
            write_report(session, output)
        else:
            _print(markdown_report(session))
    return 0


def _is_read_as(output: Path, stream: Path) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.fstat(0) if str(stream) == "-" else stream.stat(), output.stat())
    return False


def _print(text: str) -> None:
    try:
        write_all(STDOUT, text.encode())
    except BrokenPipeError:  # as under `head`
        pass
    except OSError as error:
        raise InputError(f"cannot write to standard output: {reason(error)}") from error
