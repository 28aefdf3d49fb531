"""Write the changed configurations that fixes name."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from dstui.common.errors import reason
from dstui.records.diagnosis import Fix
from dstui.rundir.run_directory import runs_folder, write_private


def fix_folder(run: Path | None) -> str:
    """In the run directory. A log alone has none, and another user's cannot be written."""
    return os.path.abspath((run if run and os.access(run, os.W_OK) else runs_folder().parent) / "fixes")


def with_files_written(fixes: Iterable[Fix]) -> tuple[Fix, ...]:
    return tuple(map(_written, fixes))


def _written(fix: Fix) -> Fix:
    try:
        for name, text in fix.files:
            if not (path := Path(name)).exists():  # the name depends on the text
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                write_private(path, text.encode())
    except OSError as error:
        detail = f"{fix.detail} The changed file could not be written ({reason(error)}): make the change yourself."
        return replace(fix, detail=detail, command=None, rerun=None, files=())
    return fix
