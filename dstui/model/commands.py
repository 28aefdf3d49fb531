"""Read the shape of a command line: which launcher, which script."""

import os
import re
from collections.abc import Sequence

_PROGRAMS = {"deepspeed": "deepspeed", "ds": "deepspeed", "torchrun": "torchrun", "accelerate": "accelerate"}
_PROGRAMS |= {"accelerate-launch": "accelerate", "mpirun": "mpirun", "mpiexec": "mpirun"}
_MODULES = {
    "deepspeed.launcher.runner": "deepspeed",
    "deepspeed.launcher.launch": "deepspeed",
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "accelerate.commands.launch": "accelerate",
    "accelerate.commands.accelerate_cli": "accelerate",
}


def is_python(program: str) -> bool:
    return bool(re.fullmatch(r"(?:python|pypy)[\d.]*\w?", os.path.basename(program)))


def without_interpreter(argv: Sequence[str]) -> tuple[str, ...]:
    """`python -u train.py --x` becomes `train.py --x`, and `python -m tool` becomes `-m tool`."""
    if not argv or not is_python(argv[0]):
        return tuple(argv)
    index = 1
    while index < len(argv) and argv[index].startswith("-") and argv[index] not in ("-m", "-c"):
        index += 2 if argv[index] in ("-W", "-X") else 1
    return tuple(argv[index:])


def launcher_in(argv: Sequence[str]) -> str | None:
    """The launcher that this command line runs, if it is one."""
    words = without_interpreter(argv)
    if words[:1] == ("-m",):
        return _MODULES.get(words[1]) if len(words) > 1 else None
    return _PROGRAMS.get(os.path.basename(words[0])) if words else None


def script_words(argv: Sequence[str]) -> tuple[str, ...]:
    """A rank's script and arguments as the user gave them to the launcher."""
    return tuple(word for word in without_interpreter(argv) if not re.fullmatch(r"--local[-_]rank=\d+", word))
