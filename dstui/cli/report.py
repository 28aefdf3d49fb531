"""`dstui report` writes a report without secrets."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dstui.cli.diagnose import open_session, read_and_diagnose, streams_among
from dstui.cli.output import STDOUT, write_all
from dstui.common.errors import InputError, reason
from dstui.report.document import markdown_report, write_report


def report_command(paths: Sequence[Path], output: Path | None) -> int:
    if output and any(_is_read_as(output, stream) for stream in streams_among(paths)):
        raise InputError(f"{output} is part of the input: choose another file for the report")
    with open_session(paths, keep_lines=True) as session:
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
