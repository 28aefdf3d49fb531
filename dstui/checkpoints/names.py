"""This module knows what checkpoints are usually called."""

import os
import re

from dstui.job.frameworks import from_all

_NUMBERED = r"(?:tmp-)?(?:checkpoint|ckpt|global_step|iter|epoch|step)[-_=]?\d+"
_ANY_TRACE = (
    rf"{_NUMBERED}|latest|.{{0,255}}\.(?:pt|pth|ckpt|safetensors|distcp)(?:\.tar)?"
    r"|.{0,120}(?:model|weight|state|checkpoint|ckpt|best).{0,120}\.(?:bin|pkl|tar|h5|npz)"
)
_FILE = (
    r"(?i)[^.].*\.ckpt|(?!\.|rng_state).*(?:checkpoint|ckpt|model|state|snap|epoch|step|iter|best|last|latest).*"
    r"\.(?:pt|pth|pth\.tar)|(?:checkpoint|ckpt).*\.(?:bin|pkl|npz|safetensors)"
)
_STEP = r"(?:checkpoint|ckpt|step|iter)[-_=]?(\d{1,12})"
_FRAMEWORKS_NAMES = from_all(lambda framework: framework.checkpoint_name_patterns)


def is_trace(name: str) -> bool:
    """It may be a checkpoint, a part of one or a pointer to one."""
    return any(re.fullmatch(pattern, name) for pattern in (_ANY_TRACE, *_FRAMEWORKS_NAMES))


def is_numbered(name: str) -> bool:
    return bool(re.fullmatch(_NUMBERED, name)) or _frameworks_step(name) is not None


def is_checkpoint_file(name: str) -> bool:
    return bool(re.fullmatch(_FILE, name)) or _frameworks_step(name) is not None


def step_of_checkpoint(path: str) -> int | None:
    name = os.path.basename(path)
    if (step := _frameworks_step(name)) is not None:
        return step
    found = re.search(r"step[-_=]?(\d{1,12})", name) or re.search(_STEP, name)
    return int(found[1]) if found else None


def _frameworks_step(name: str) -> int | None:
    for pattern in _FRAMEWORKS_NAMES:
        if (found := re.fullmatch(pattern, name)) and (step := found.groupdict().get("step")):
            return int(step)
    return None
