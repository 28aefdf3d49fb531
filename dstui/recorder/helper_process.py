"""Run one of dstui's own modules in a new interpreter."""

import sys
from pathlib import Path

_PACKAGE_PARENT = str(Path(__file__).resolve().parents[2])


def python_command(module: str) -> list[str]:
    """Not `-m`: the working directory must not shadow a module, and dstui may not be on the default path."""
    code = (
        f"import sys; sys.path = [p for p in sys.path if p] + [{_PACKAGE_PARENT!r}]; from {module} import main; main()"
    )
    return [sys.executable, "-c", code]
