"""These are a model's weights as transformers and PEFT save them. Several kinds of checkpoint hold them."""

import re

from dstui.checkpoints.folder import MOST_ENTRIES, Folder

_FILE = r"(?:diffusion_)?(?:pytorch_|adapter_)?model\.(?:safetensors|bin)"
_SHARD = r"((?:pytorch_)?model)-\d{5}-of-(\d{5})\.(safetensors|bin)"
_ADAPTERS = ("adapter_model.safetensors", "adapter_model.bin")


def are_in(folder: Folder) -> bool:
    return any(map(is_part, folder.entries))


def is_part(name: str) -> bool:
    return bool(re.fullmatch(rf"{_FILE}(?:\.index\.json)?|{_SHARD}", name))


def need_those_begun(folder: Folder) -> None:
    for found in folder.matching(_FILE):
        folder.need(found[0])
    if folder.has(*_ADAPTERS) and folder.has("adapter_config.json"):
        folder.json("adapter_config.json")
    indexes = {found[0] for found in folder.matching(rf"{_FILE}\.index\.json")}
    if not folder.matching(_FILE):
        indexes |= {f"{shard[1]}.{shard[3]}.index.json" for shard in folder.matching(_SHARD)}
    for index in sorted(indexes):
        folder.need(*_shards_named_in(folder, index))


def _shards_named_in(folder: Folder, index: str) -> list[str]:
    places = folder.json(index).get("weight_map")
    if not isinstance(places, dict) or not all(map(_is_a_name, places.values())):
        raise folder.flaw(index, "has no weight_map of file names")
    return sorted(set(places.values()))[:MOST_ENTRIES]


def _is_a_name(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) < 256 and value.isprintable() and "/" not in value
