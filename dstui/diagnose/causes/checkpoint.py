"""This module explains checkpoints that do not load. Only a damaged one sends its owner to an older one."""

import re
from dataclasses import replace

from dstui.common import words
from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.exception import search_for_it
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.causes.remedy import own_remedy
from dstui.fixes.change import with_variables
from dstui.job.command import quoted
from dstui.records.diagnosis import RESULT, Alternative, Fix

EARLIER_CHECKPOINT = "Resume from the checkpoint before it"
_RESUMES = r"load_checkpoint|load_from_checkpoint|load_state$|_load_(?:optimizer|rng)|resume|restore"
_SHAPES = (
    r"size mismatch for (?P<name>\S{1,200}): copying a param with shape torch.Size\((?P<saved>\[[\d, ]*\])\)"
    r"[^\[]{0,80}(?P<built>\[[\d, ]*\])"
)
_WRAPPERS = ("module.", "_orig_mod.", "_forward_module.", "base_model.model.", "model.")
_WEIGHTS_ALONE = Fix(
    "Or start from its weights alone",
    "Load them as the initial model, and do not resume. The optimizer's state and the step are lost.",
    effect=RESULT,
)


def checkpoint_error(context: Context) -> Explanation:
    versions = Alternative("import_error", "A library of another version than the one that saved it fails here too.")
    return context.stated("A checkpoint could not be loaded", _fixes(context), versions)


def _fixes(context: Context) -> list[Fix]:
    kind = context.signature_id
    if kind == "world-size-changed":
        return _other_layout(context)
    if kind == "checkpoint-damaged":
        return _damaged(context)
    if kind in ("checkpoint-mismatch", "weight-shape-mismatch"):
        return _other_shapes(context) or _other_keys(context)
    if kind == "weights-only":
        detail = "The checkpoint is sound. Do this only if you trust it, or pass weights_only=False to torch.load."
        allow = Fix("Let torch.load read more than weights", detail)
        return [with_variables(allow, context.job, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1")]
    detail = "Every rank's files must be there on every node, in a folder of the format that this job saves."
    check = Fix("Check the checkpoint's path and its files", detail, _listing(context))
    return [*own_remedy(context), check, *search_for_it(context)]


def _listing(context: Context) -> str | None:
    folder = context.job.resume_folder
    return f"ls -lR -- {quoted(folder)}" if folder else None


def _other_layout(context: Context) -> list[Fix]:
    if not (saved := context.number("saved")):
        detail = (
            "Use the same number of ranks and the same sizes. The message says: "
            f"{words.shortened(context.message, 300)}"
        )
        return [Fix("Resume with the settings that saved it", detail), _WEIGHTS_ALONE]
    detail = "Run DeepSpeed's ds_to_universal.py on it, and set checkpoint.load_universal to true in the config."
    return [
        Fix(f"Resume on {words.plural(saved, 'rank')}", "ZeRO splits the optimizer's state by the number of ranks."),
        Fix("Or convert it to a universal checkpoint", detail),
        replace(_WEIGHTS_ALONE, detail=f"zero_to_fp32.py in its folder gathers them. {_WEIGHTS_ALONE.detail}"),
    ]


def _damaged(context: Context) -> list[Fix]:
    detail = "Compare each file's size with its source. A file of some 130 bytes is a pointer: run `git lfs pull`."
    again = Fix("Download or copy the weights again", detail)
    detail = "A save that was interrupted, or met a full disk, leaves a file that is cut short."
    earlier = Fix(EARLIER_CHECKPOINT, detail, _listing(context))
    if re.search("git-lfs|load key, 'v'", context.message):
        return [again]
    if context.around.passes_through(_RESUMES) or context.job.resume_folder:
        return [earlier]
    if context.around.passes_through("from_pretrained"):
        return [again]
    return [again, replace(earlier, title="If a training run wrote it, take the checkpoint before")]


def _other_shapes(context: Context) -> list[Fix]:
    found = re.search(_SHAPES, context.message) or re.search(_SHAPES, context.around.text)
    if not found:
        return []
    said = f"{found['name']} is {found['saved']} in the checkpoint and {found['built']} in the model."
    if found["saved"] == "[0]" or ("," not in found["saved"] and "," in found["built"]):
        detail = (
            f"{said} So it holds ZeRO-3's or FSDP's shards. For ZeRO-3, run zero_to_fp32.py in the checkpoint's "
            "folder, "
            "and in future set stage3_gather_16bit_weights_on_model_save. FSDP needs a full state dict."
        )
        return [Fix("Gather the weights, and save them again", detail)]
    if found["built"] == "[0]":
        detail = f"{said} Load through from_pretrained, or inside deepspeed.zero.GatheredParameters. ZeRO-2 avoids it."
        return [Fix("Load the weights before ZeRO-3 partitions the model", detail)]
    if "lora_" in found["name"]:
        return [Fix("Use the base model and the LoRA rank that the adapter was trained with", said)]
    if re.search("embed_tokens|word_embeddings|wte|lm_head", found["name"]):
        detail = (
            f"{said} If tokens were added for training, load that tokenizer and call resize_token_embeddings first."
        )
        return [Fix("Give the model the checkpoint's vocabulary size before loading", detail)]
    detail = "If that layer is meant to be new, drop its keys, or give from_pretrained ignore_mismatched_sizes=True."
    return [
        Fix("Build the model with the settings that saved it", f"{said} Check the path, the config and the versions."),
        Fix("Or leave that weight out", detail, effect=RESULT),
    ]


def _other_keys(context: Context) -> list[Fix]:
    message = context.message
    if re.search("parameter group", message):
        detail = "The optimizer's groups differ: other layers are frozen, or the optimizer or the strategy has changed."
        return [Fix("Resume with the same trainable parameters and optimizer", detail), _WEIGHTS_ALONE]
    missing, unexpected = (_first_key(message, kind) for kind in ("Missing", "Unexpected"))
    if missing and unexpected and (fix := _for_a_prefix(missing, unexpected)):
        return [fix]
    detail = (
        f"Use the same model, adapters and library versions. It says: {words.shortened(' '.join(message.split()), 400)}"
    )
    fixes = [Fix("Build the model with the settings that saved it", detail)]
    if missing or unexpected:
        detail = "Only if those keys are meant to differ, as frozen weights beside an adapter do: they are not loaded."
        fixes.append(Fix("Or load it with strict=False", detail, effect=RESULT))
    return fixes


def _first_key(message: str, kind: str) -> str | None:
    found = re.search(rf'{kind} key\(s\) in state_dict: "([^"]{{1,200}})"', message)
    return found[1] if found else None


def _for_a_prefix(missing: str, unexpected: str) -> Fix | None:
    for prefix in _WRAPPERS:
        if unexpected.startswith(prefix) and not missing.startswith(prefix):
            detail = (
                f'It was saved from a wrapper. Load {{k.removeprefix("{prefix}"): v for k, v in state.items()}}, and '
                "in "
                "future save the inner module."
            )
            return Fix(f'Strip "{prefix}" from the checkpoint\'s keys', detail)
        if missing.startswith(prefix) and not unexpected.startswith(prefix):
            detail = f'The model\'s keys start with "{prefix}", and those of the checkpoint do not.'
            return Fix("Load it into the inner module, before the model is wrapped", detail)
    return None
