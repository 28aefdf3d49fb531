"""This module works out a model's size, from its config.json or else from its name."""

import re
from typing import Any

from dstui.common.frozen import frozen
from dstui.common.patterns import lazy_pattern
from dstui.job.command import as_count
from dstui.job.shapes import FAMILIES, Shape

_SIZE_IN_NAME = lazy_pattern(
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
)
_HEADS = ("num_attention_heads", "n_head", "num_heads", "n_heads")
_LEARNED_POSITIONS = ("gpt2", "opt", "bert", "roberta")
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
    saved_in_fp32: bool = False
    saved_in_16_bits: bool = False
    embeddings: int = 0  # the parameters of the embeddings and the head
    shape: Shape | None = None  # None if its activations are unknown


def model_of(config: dict[str, Any], source: str, is_gated: bool | None = None) -> Model | None:
    """It counts a transformer's matrices. Norms and biases are below 0.1%.

    `is_gated` says whether the MLP has a third matrix, for a config without a model type.
    """
    is_text_only = not isinstance(config.get("text_config"), dict)
    if not is_text_only:
        config = config | config["text_config"]
    hidden = _count(config, "hidden_size", "n_embd", "d_model", "n_embed")
    layers = _count(config, "num_hidden_layers", "n_layer", "num_layers", "n_layers")
    vocabulary = _count(config, "vocab_size", "padded_vocab_size")
    if not (hidden and layers and vocabulary):
        return None
    inner = _count(config, "intermediate_size", "ffn_dim", "n_inner", "d_ff", "ffn_hidden_size") or 4 * hidden
    if is_gated is None:
        is_gated = _has_gated_mlp(config)
    matrices = 3 if is_gated else 2
    _, queries, keys = _attention_widths(config, hidden)
    attention_width = queries + keys
    attention = 2 * hidden * attention_width
    mlp = matrices * hidden * _mlp_width(config, inner)
    body = layers * (attention + mlp)
    if config.get("is_encoder_decoder"):
        body += (_count(config, "num_decoder_layers", "decoder_layers") or layers) * (2 * attention + mlp)
    embeddings = hidden * _embedding_rows(config, vocabulary)
    adapters = layers * (4 * hidden + 2 * attention_width + matrices * (hidden + inner))
    dtypes = (config.get("dtype"), config.get("torch_dtype"))
    return Model(
        body + embeddings,
        source,
        hidden * max(vocabulary, inner),
        adapters,
        saved_in_fp32="float32" in dtypes,
        saved_in_16_bits="bfloat16" in dtypes or "float16" in dtypes,
        embeddings=embeddings,
        shape=_shape(config, hidden, layers, inner, vocabulary) if is_text_only else None,
    )


def _shape(config: dict[str, Any], hidden: int, layers: int, inner: int, vocabulary: int) -> Shape | None:
    family = FAMILIES.get(str(config.get("model_type")))
    if not family or not _count(config, *_HEADS) or "vision_config" in config:
        return None
    heads, queries, keys = _attention_widths(config, hidden)
    caps_logits = bool(config.get("final_logit_softcapping", config["model_type"] == "gemma2"))
    return Shape(family, hidden, layers, heads, queries, keys, inner, vocabulary, _is_tied(config), caps_logits)


def model_from_name(name: str) -> Model | None:
    for part in reversed(name.split("/")[-4:]):
        if found := _SIZE_IN_NAME.search(part):
            experts, number, unit, tenths = found.groups()
            size = (float(number.replace("_", ".")) + int(tenths or 0) / 10) * (1e9 if unit in "bB" else 1e6)
            # Experts share the attention, which is about a fifth of each.
            return Model(int(size * (0.2 + 0.8 * int(experts or 1))), "its name", guessed=True) if size else None
    return None


def _count(config: dict[str, Any], *keys: str) -> int:
    """It returns the first of these keys that holds a count, or 0."""
    for key in keys:
        if count := as_count(config.get(key)):
            return count
    return 0


def _has_gated_mlp(config: dict[str, Any]) -> bool:
    if config.get("model_type") == "t5":
        return "gated" in str(config.get("feed_forward_proj"))
    return config.get("model_type") not in _TWO_MATRIX_MLP


def _attention_widths(config: dict[str, Any], hidden: int) -> tuple[int, int, int]:
    """It returns the number of heads, the width of the queries, and that of the keys."""
    heads = _count(config, *_HEADS) or 1
    head_width = _count(config, "head_dim", "d_kv") or hidden // heads
    if config.get("multi_query") and not config.get("new_decoder_architecture"):
        key_heads = 1
    else:
        key_heads = _count(config, "num_key_value_heads", "num_kv_heads", "multi_query_group_num") or heads
    return heads, heads * head_width, key_heads * head_width


def _mlp_width(config: dict[str, Any], inner: int) -> int:
    experts = _count(config, "num_local_experts", "num_experts", "n_routed_experts")
    if not experts:
        return inner
    each = _count(config, "moe_intermediate_size") or inner
    return experts * each + _count(config, "shared_expert_intermediate_size")


def _is_tied(config: dict[str, Any]) -> bool:
    return bool(config.get("tie_word_embeddings", config.get("model_type") in _TIED_BY_DEFAULT))


def _embedding_rows(config: dict[str, Any], vocabulary: int) -> int:
    rows = vocabulary if _is_tied(config) else 2 * vocabulary
    if config.get("model_type") in _LEARNED_POSITIONS:
        rows += _count(config, "n_positions", "max_position_embeddings")
    return rows
