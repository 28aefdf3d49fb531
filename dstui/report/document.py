"""This module writes a report to a private file."""

import errno
import os
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dstui.common.errors import InputError, reason
from dstui.report.as_html import to_html
from dstui.report.as_markdown import to_markdown
from dstui.report.as_svg import series_figure, to_figure
from dstui.report.charts import gauge_charts
from dstui.report.content import content_of
from dstui.report.curves import curves_in_report, loss_blocks, remarks
from dstui.session.session import Session


def markdown_report(session: Session) -> str:
    curves = curves_in_report(session, with_large_logs=False)
    blocks, _ = content_of(session, [*loss_blocks(curves), *remarks(curves)])
    return to_markdown(blocks)


def html_report(session: Session) -> str:
    curves = curves_in_report(session, with_large_logs=True)
    blocks, titles = content_of(session, remarks(curves), [chart.title for chart in curves.charts])
    figures = [
        series_figure(replace(chart, title=title), curves.view)
        for chart, title in zip(curves.charts, titles, strict=True)
    ]
    return to_html(blocks, [*map(to_figure, gauge_charts(session)), *figures])


def write_report(session: Session, path: Path) -> None:
    """It writes a page for .html, or else Markdown, and raises InputError if it cannot.

    The session must keep lines and have been polled.
    """
    if any(_is_same(path, one) for one in _inputs(session)):
        raise InputError(f"{path} is part of the input: choose another file for the report")
    is_page = path.suffix.lower() in (".html", ".htm")
    text = html_report(session) if is_page else markdown_report(session)
    try:
        _write(path, text.encode())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write {path}: {reason(error)}") from error


def _inputs(session: Session) -> list[Path]:
    found = [*session.home.found, *(reader.source.path for reader in session.readers)]
    for run in {host.attempt.run for host in session.host_sessions if host.attempt}:
        found += [run / "run.json", *run.glob("hosts/*/*/*")]
    if session.recording:
        found += [Path(log.found.path) for log in session.recording.logs.values() if os.path.isabs(log.found.path)]
    return found


def _is_same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except (OSError, ValueError):
        return False


def _write(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        path.write_bytes(data)
        return
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    # A new file is private from its first byte, and a full disk leaves an earlier report whole.
    descriptor, part = tempfile.mkstemp(prefix=".dstui-", dir=os.path.dirname(target))
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(part, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(part)
