"""Lightning writes one .ckpt file. Under DeepSpeed or sharded FSDP that name is a folder's."""

from dstui.checkpoints.folder import Flaw, Folder
from dstui.checkpoints.kinds import deepspeed, distributed
from dstui.checkpoints.pickles import Pickle

NAME = "Lightning"
_SUFFIX = ".ckpt"
_WEIGHTS_ONLY = "it has no optimizer state, as with save_weights_only"


def recognises(folder: Folder) -> bool:
    if not folder.name.endswith(_SUFFIX):
        return False
    return not folder.entries or folder.has_folder("checkpoint") or distributed.recognises(folder)


def check(folder: Folder) -> None:
    if not folder.entries:
        raise Flaw("it is empty")
    if folder.has_folder("checkpoint"):
        _take_step(folder, deepspeed.need_marked_tag(folder))
        return
    listed = distributed.need_shards(folder)
    folder.need("meta.pt")
    _take_step(folder, folder.pickle("meta.pt"))
    if b"optimizer" not in listed:
        raise Flaw(_WEIGHTS_ONLY, "weights_only")


def wrote(state: Pickle) -> bool:
    return state.has("pytorch-lightning_version")


def check_file(folder: Folder, state: Pickle) -> None:
    _take_step(folder, state)
    if not state.has("optimizer_states"):
        raise Flaw(_WEIGHTS_ONLY, "weights_only")


def _take_step(folder: Folder, state: Pickle) -> None:
    if (step := state.number("global_step")) is not None:
        folder.facts.step = step
