"""`--flight-recorder` gives the job the variables with which torch writes dumps, at a timeout and when asked."""

import os
import zlib
from contextlib import suppress
from pathlib import Path

from dstui.probes.dump_pipes import PIPE_VARIABLE
from dstui.recorder.context import ADDED_BY_DSTUI, without_added
from dstui.rundir.run_directory import Attempt

# A rank that cannot make its pipe raises. The run directory may be deleted by then, or be missing on the host or in the
# container that the variable is handed on to. This folder is wherever NCCL runs.
_PIPES = Path("/dev/shm")
_ENTRIES = "2000"


def with_flight_recorder(environment: dict[str, str], attempt: Attempt) -> dict[str, str]:
    """It sets torch's older names, which every version reads and the newer ones override, even in a wrapper script."""
    environment = without_added(environment)
    wanted = {
        "TORCH_NCCL_TRACE_BUFFER_SIZE": environment.get("TORCH_FR_BUFFER_SIZE", _ENTRIES),
        "TORCH_NCCL_DUMP_ON_TIMEOUT": "1",
        "TORCH_NCCL_DEBUG_INFO_TEMP_FILE": environment.get("TORCH_FR_DUMP_TEMP_FILE", attempt.dump_prefix),
    }
    with suppress(OSError):
        attempt.dumps.mkdir(mode=0o700, exist_ok=True)
    prefix = _PIPES / f"{_start_of_pipes(attempt)}{os.urandom(6).hex()}-"
    with suppress(OSError):
        os.mkfifo(prefix, 0o600)
        prefix.unlink()
        wanted[PIPE_VARIABLE] = str(prefix)
    added = {name: value for name, value in wanted.items() if name not in environment}
    return environment | added | {ADDED_BY_DSTUI: " ".join(added)}


def remove_pipes(attempt: Attempt) -> None:
    """Torch leaves them behind."""
    with suppress(OSError):
        for pipe in _PIPES.glob(f"{_start_of_pipes(attempt)}*.pipe"):
            pipe.unlink()


def _start_of_pipes(attempt: Attempt) -> str:
    return f"dstui-{zlib.crc32(os.fsencode(os.path.abspath(attempt.folder))):08x}-"
