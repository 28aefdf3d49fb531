"""Place an exception by its class and its frames, so that a message never seen before still gets an answer."""

import re
from dataclasses import replace

from dstui.common.clues import Error, Signature
from dstui.common.frozen import frozen


@frozen
class Origin:
    cause: str
    means: str
    frames: str  # searched in "path:function source" of each frame
    innermost: int = 1000  # how many frames count
    exception: str = ""  # searched in "Class: message"
    overrides: tuple[str, ...] = ()  # the ids or causes of signatures that it corrects
    role: str = "cause"
    advice: str | None = None


_FILE_ERRORS = ("file-missing", "not-there", "not-permitted")
_ORIGINS = (
    Origin(
        "host_oom",
        "This was pinned host memory for offload. CUDA reports that as out of memory too.",
        r"pin_memory|pinned|_flat_cpu_memory|_create_fp16_partitions_with_defrag",
        innermost=2,
        exception="out of memory|invalid argument",
        overrides=("cuda-runtime-oom", "cuda-error"),
        advice='Set "pin_memory": false under the offload settings of the DeepSpeed config.',
    ),
    Origin(
        "shm_exhausted",
        "Locks and shared tensors live in /dev/shm, so that is the device without space.",
        r"multiprocess(?:ing)?/(?:synchronize|shared_memory|heap)\.py|SemLock|_share_f\w+_cpu_|_new_shared",
        innermost=2,
        exception="No space left",
        overrides=("no-space",),
    ),
    Origin(
        "terminated",
        "This came from the launcher's handler for Ctrl-C and SIGTERM.",
        r"launcher/runner\.py:sigkill_handler|:_terminate_process_handler",
    ),
    Origin(
        "op_build_failed",
        "It was raised while an op was being compiled or loaded.",
        r"op_builder/|utils/cpp_extension\.py|fused_kernels/__init__\.py|triton/(?:runtime|common)/build\.py",
        overrides=(*_FILE_ERRORS, "import_error", "launch-command-failed"),
    ),
    Origin(
        "input_missing",
        "DeepSpeed tries a config path that does not exist as base64, so the path is wrong.",
        r"b64decode",
        exception="binascii|UnicodeDecodeError",
    ),
    Origin(
        "ds_config_error",
        "It was raised while DeepSpeed read or checked its configuration.",
        r"deepspeed/runtime/(?:zero/)?(?:config|config_utils)\.py|:_do_(?:args_|optimizer_)?sanity_check"
        r"|deepspeed\.py:(?:trainer_config_\w+|fill_match|deepspeed_config_process)|:_configure_with_arguments",
    ),
    Origin(
        "rendezvous_failed",
        "It was raised while the ranks were looking for each other.",
        r":(?:_create_c10d_store|_\w+_rendezvous_handler|_store_based_barrier|next_rendezvous|_rendezvous|_create_tcp_store)\b",
        overrides=("peer_lost", "store-wait-timeout", "network_error", "eagain"),
    ),
    Origin("loss_diverged", "It was raised by the loss scaler.", r"loss_scaler\.py:update_scale", innermost=1),
    Origin(
        "input_missing",
        "It was raised while a model or data set was being downloaded.",
        r"huggingface_hub/(?:file_download|hf_api|_snapshot)|datasets/download/|utils/hub\.py|modelscope/hub/|torch/hub\.py",
        overrides=("peer_lost",),
    ),
    Origin(
        "checkpoint_error",
        "It was raised while a checkpoint was being loaded.",
        r":(?:_?load_(?:zero_|from_|universal_|base_)?checkpoint|deepspeed_load_checkpoint|_?load_(?:module_)?state_dict"
        r"|_load_optimizer_and_scheduler|_load_rng_state|get_fp32_state_dict_from_zero_checkpoint)\b"
        r"|torch/serialization\.py:_?(?:legacy_)?load\b|state_dict_factory\.py",
    ),
    Origin(
        "bad_arguments",
        "It was raised while the arguments were being read.",
        r"argparser?\.py|training_args\.py:__post_init__|hparams/\w+\.py|arguments\.py:(?:validate|parse)_args"
        r"|launcher/runner\.py:parse_",
        innermost=1,
        exception=r"^(?:[\w.]*(?:Value|Argument\w*|Assertion)Error|SystemExit)",
    ),
    Origin(
        "import_error",
        "It was raised inside a package while that was being imported, so the installed versions do not fit.",
        r"-packages/\S+:<module>",
        innermost=2,
    ),
    Origin(
        "peer_lost",
        "The traceback is cut off, but the rank was waiting for its peers.",
        r"distributed_c10d\.py:(?:all_|barrier|broadcast|reduce)",
        innermost=1,
        exception="^$",
        role="symptom",
    ),
)


# Python's own errors, which mean their signature's cause only where they come from its code.
_ONLY_FROM = {
    "address-in-use": ("OSError", r"torch/|deepspeed|accelerate|lightning|(?i:master|init_process_group)"),
    "peer-reset": ("ConnectionResetError", r"torch/distributed|multiprocess|torch/utils/data|deepspeed/comm"),
    "checkpoint-damaged": ("UnpicklingError", r"(?i)serialization|torch\.load|checkpoint|ckpt|resume|state|pretrained"),
}


def placed(error: Error) -> Error:
    """The error, with a signature made from where it came from if that says more than its message."""
    known = error.signature
    if known and known.own:
        return error
    said = f"{error.exception}: {error.message}" if error.exception else ""
    places = [f"{frame.path}:{frame.function} {frame.source}" for frame in error.frames]
    kind, source = _ONLY_FROM.get(known.id if known else "", ("", ""))
    if (
        kind
        and places
        and (error.exception or "").endswith(kind)
        and not any(re.search(source, p) for p in places[-6:])
    ):
        error, known = replace(error, signature=None, fields={}), None
    for origin in _ORIGINS if places else ():
        if known and not {known.id, known.cause} & set(origin.overrides):
            continue
        if re.search(origin.exception, said) and any(re.search(origin.frames, p) for p in places[-origin.innermost :]):
            signature = Signature(
                f"{origin.cause}-by-frames",
                origin.role,
                known.literal if known else (),
                origin.cause,
                means=origin.means,
                advice=origin.advice,
                confidence="likely" if error.exception else "possible",
                vague=not error.exception,
            )
            return replace(error, signature=signature)
    return error
