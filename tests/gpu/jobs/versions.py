"""It prints what this Python has, and fails if its torch cannot compute on the device."""

import json
from importlib.metadata import PackageNotFoundError, version

import device
import torch


def installed(name):
    try:
        return version(name)
    except PackageNotFoundError:
        return None


packages = {name: installed(name) for name in ("transformers", "accelerate", "deepspeed")}
print(json.dumps({"torch": torch.__version__, "cuda": torch.version.cuda, **packages, **device.abilities()}))
