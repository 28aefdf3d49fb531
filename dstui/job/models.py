"""A model's size, from its config.json or else from its name."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dstui.common.frozen import frozen
from dstui.job.command import as_count
from dstui.job.files import ANYWHERE, NEAR, Files

_SIZE_IN_NAME = re.compile(
    r"(?<![a-z\d.])(?:(\d{1,2})x)?(\d{1,4}(?:[._]\d{1,2})?)([bm])(\d?)(?![a-z\d]|[-_]?tok)", re.IGNORECASE
)
_TWO_MATRIX_MLP = (
    "gpt2",
    "gpt_neo",
    "gpt_neox",
    "gptj",
    "opt",
    "bloom",
    "falcon",
    "phi",
    "mpt",
    "gpt_bigcode",
    "starcoder2",
    "bert",
    "roberta",
    "megatron",
)
_TIED_BY_DEFAULT = (
    "gpt2",
    "gpt_neo",
    "opt",
    "bloom",
    "falcon",
    "mpt",
    "gpt_bigcode",
    "starcoder2",
    "bert",
    "roberta",
    "t5",
    "gemma",
    "gemma2",
    "gemma3_text",
)


@frozen
class Model:
    parameters: int
    source: str  # such as "its config.json"
    largest_module: int | None = None
    adapter_width: int | None = None  # LoRA's parameters for each unit of its rank, on every linear layer
    guessed: bool = False


def find_model(name: str, files: Files, variables: Mapping[str, str], cache_dir: str | None) -> Model | None:
    # The cache is this user's own, and a log only names a model in it.
    cached, folders = replace(files, reach=ANYWHERE) if files.reach == NEAR else files, [(files, name)]
    for cache in _caches(variables, cache_dir if cached is files else None):
        repository = f"{cache}/models--{name.replace('/', '--')}"
        if revision := cached.optional_text(f"{repository}/refs/main"):
            folders.append((cached, f"{repository}/snapshots/{revision.strip()}"))
    for source, folder in folders:
        with suppress(OSError, ValueError, RecursionError):
            config = json.loads(source.text(f"{folder}/config.json").lstrip("\ufeff"))
            if isinstance(config, dict) and (model := model_of(config, "its config.json")):
                return model
    return _from_name(name)


def model_of(config: dict[str, Any], source: str) -> Model | None:
    """Counts a transformer's matrices. Norms and biases are below 0.1%."""
    if isinstance(config.get("text_config"), dict):
        config = config | config["text_config"]

    def count(*names: str) -> int:
        return next(filter(None, (as_count(config.get(name)) for name in names)), 0)

    kind = config.get("model_type")
    hidden = count("hidden_size", "n_embd", "d_model", "n_embed")
    layers, vocabulary = (
        count("num_hidden_layers", "n_layer", "num_layers", "n_layers"),
        count("vocab_size", "padded_vocab_size"),
    )
    if not (hidden and layers and vocabulary):
        return None
    heads = count("num_attention_heads", "n_head", "num_heads", "n_heads") or 1
    head = count("head_dim", "d_kv") or hidden // heads
    shared = 1 if config.get("multi_query") and not config.get("new_decoder_architecture") else 0
    queries, keys = (
        heads * head,
        (shared or count("num_key_value_heads", "num_kv_heads", "multi_query_group_num") or heads) * head,
    )
    inner = count("intermediate_size", "ffn_dim", "n_inner", "d_ff", "ffn_hidden_size") or 4 * hidden
    gated = "gated" in str(config.get("feed_forward_proj")) if kind == "t5" else kind not in _TWO_MATRIX_MLP
    attention, matrices = 2 * hidden * (queries + keys), 3 if gated else 2
    mlp = matrices * hidden * inner
    if experts := count("num_local_experts", "num_experts", "n_routed_experts"):
        width = experts * (count("moe_intermediate_size") or inner) + count("shared_expert_intermediate_size")
        mlp = matrices * hidden * width
    body = layers * (attention + mlp)
    if config.get("is_encoder_decoder"):
        body += (count("num_decoder_layers", "decoder_layers") or layers) * (2 * attention + mlp)
    embedding = vocabulary * hidden
    copies = 1 if config.get("tie_word_embeddings", kind in _TIED_BY_DEFAULT) else 2
    positions = hidden * count("n_positions", "max_position_embeddings") * (kind in ("gpt2", "opt", "bert", "roberta"))
    adapters = layers * (4 * hidden + 2 * (queries + keys) + matrices * (hidden + inner))
    return Model(body + copies * embedding + positions, source, max(embedding, hidden * inner), adapters)


def _from_name(name: str) -> Model | None:
    for part in reversed(name.split("/")[-4:]):
        if found := _SIZE_IN_NAME.search(part):
            experts, number, unit, tenths = found.groups()
            size = (float(number.replace("_", ".")) + int(tenths or 0) / 10) * (1e9 if unit in "bB" else 1e6)
            # Experts share the attention, which is about a fifth of each.
            return Model(int(size * (0.2 + 0.8 * int(experts or 1))), "its name", guessed=True) if size else None
    return None


def _caches(variables: Mapping[str, str], cache_dir: str | None) -> list[str]:
    home = variables.get("HF_HOME") or os.path.join(variables.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    named = (variables.get(name) for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE"))
    return list(filter(None, [cache_dir, *named, f"{home}/hub"]))
