"""This module writes the changed configurations that fixes name."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from dstui.common.errors import reason
from dstui.diagnose.describe.fixes import without_its_files
from dstui.records.diagnosis import Fix, View
from dstui.rundir.run_directory import runs_folder, write_private


def fix_folder(run: Path | None) -> str:
    """It lies in the run directory. A log alone has none, and another user's cannot be written."""
    return os.path.abspath((run if run and os.access(run, os.W_OK) else runs_folder().parent) / "fixes")


def write_fix_files(fixes: Iterable[Fix]) -> str | None:
    """It returns why that has failed."""
    try:
        for fix in fixes:
            for name, text in fix.files:
                _write(Path(name), text)
            for view in fix.views:
                _make(view)
    except OSError as error:
        return reason(error)
    return None


def with_files_written(fixes: Sequence[Fix]) -> tuple[Fix, ...]:
    problem = write_fix_files(fixes)
    return tuple(without_its_files(fix, problem) if problem else fix for fix in fixes)


def _write(path: Path, text: str) -> None:
    if not path.exists():  # the name depends on the text
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(path, text.encode())


def _make(view: View) -> None:
    """The corrected file comes last, so a view that has it is complete."""
    folder, source = Path(view.folder), Path(view.source)
    if (folder / view.file).exists():
        return
    text = _corrected(source / view.file, view.key, view.value) if view.key else str(view.value)
    folder.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for entry in source.iterdir():
        if entry.name != view.file and not (folder / entry.name).is_symlink():
            (folder / entry.name).symlink_to(entry)
    _write(folder / view.file, text)


def _corrected(path: Path, key: str, value: object) -> str:
    try:
        return json.dumps(json.loads(path.read_bytes()) | {key: value}, indent=2)
    except (ValueError, TypeError, RecursionError) as error:
        raise OSError(f"{path} holds no settings") from error
