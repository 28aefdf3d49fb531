"""The versions of a job's software, from its log and from folder names. Nothing is executed."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dstui.job.command_lines import is_python
from dstui.job.files import read_small
from dstui.records.events import Seen

_NUMBER = r"(\d{1,4}\.\d{1,4}(?:[\w.+]{0,30}\w)?)"
_STATED = r"""(?<![\w-])%s(?:[ _]version)?['"`]?(?: version)?(?::| \.{3,40}) ['"]?""" + _NUMBER
_IN_LOGS = {
    "Python": (_STATED % "Python", r"/lib/python(3\.\d{1,2})/"),
    "torch": (_STATED % "(?:PyTorch|torch)",),
    "deepspeed": (r"DeepSpeed info: version=" + _NUMBER, r"deepspeed info \.{3,40} " + _NUMBER, _STATED % "deepspeed"),
    # A model's config.json has a "transformers_version" too, which is that of whoever saved it.
    "transformers": (r"(?<![\w-])`?[Tt]ransformers`? version: " + _NUMBER,),
    "accelerate": (_STATED % "[Aa]ccelerate",),
    "NCCL": (r"NCCL version (\d{1,2}\.\d{1,3}\.\d{1,3})",),
    "CUDA": (
        r"torch cuda version \.{3,40} " + _NUMBER,
        r"torch was compiled with " + _NUMBER,
        r"NCCL version [\d.]{5,10}\+cuda" + _NUMBER,
    ),
    "CUDA toolkit": (r"Installed CUDA version " + _NUMBER,),
}
_PACKAGES = {
    "torch": "torch",
    "deepspeed": "deepspeed",
    "transformers": "transformers",
    "accelerate": "accelerate",
    "NCCL": r"nvidia_nccl(?:_cu\d+)?",
    "CUDA": r"nvidia_cuda_runtime(?:_cu\d+)?",
}


def versions_of(texts: Sequence[str], process: Seen | None) -> dict[str, str | None]:
    """`process` is one of the job's that ran among this machine's files. What the job itself printed comes first."""
    installed = _installed(process) if process else {}
    found: dict[str, str | None] = {}
    for name, patterns in _IN_LOGS.items():
        matches = (match[1] for pattern in patterns for text in texts if (match := re.search(pattern, text)))
        logged, beside = next(matches, None), installed.get(name)
        found[name] = beside if not logged or (beside or "").startswith(f"{logged}.") else logged
    return found


def _installed(process: Seen) -> dict[str, str]:
    program = process.argv[0] if process.argv else ""
    if not is_python(program) or "/" not in program:  # the job's PATH is not recorded
        return {}
    interpreter = Path(process.cwd or "/", program)  # not resolved: a venv's is a link to the system's
    prefix, found = interpreter.parent.parent, {}
    with suppress(OSError, ValueError):
        folders = sorted(prefix.glob("lib/python3.*/site-packages"))
        named = [one for one in folders if one.parent.name == os.path.basename(os.path.realpath(interpreter))]
        if len(folders := named or folders) != 1:
            return {}
        found["Python"] = folders[0].parent.name.removeprefix("python")
        with suppress(OSError):
            exact = re.search(r"^version\w* = (\d+\.\d+\.\d+)", read_small(str(prefix / "pyvenv.cfg")), re.MULTILINE)
            found |= {"Python": exact[1]} if exact else {}
        # A package that was installed after the start is not the one that ran.
        entries = [one.name for one in folders[0].glob("*.dist-info") if one.stat().st_mtime <= process.time]
        for name, package in _PACKAGES.items():
            matches = [match for one in entries if (match := re.fullmatch(rf"{package}-(.+)\.dist-info", one))]
            found |= {name: matches[0][1]} if len(matches) == 1 else {}
    return found
