"""An exception is placed by its class and its frames, so that a message never seen before still gets an answer."""

import re
from dataclasses import replace
from functools import lru_cache

from dstui.common.causes import Cause
from dstui.common.clues import Error, Role, Signature
from dstui.common.frozen import frozen


@frozen
class Origin:
    cause: Cause | None
    means: str
    frames: str  # searched in "path:function source" of each frame
    innermost: int = 1000  # how many frames count
    exception: str = ""  # searched in "Class: message"
    corrects: tuple[Cause, ...] = ()  # all signatures of these causes, besides those that yield to it
    role: Role = "cause"
    advice: str | None = None


_FRAMES_OF_ONLY_FROM = 6
_ORIGINS = (
    Origin(
        None,
        "The launcher waited for the other nodes after its own ranks had ended, and went on without them.",
        r"elastic/agent/server/api\.py:_exit_barrier",
        corrects=("collective_timeout", "peer_lost", "network_error", "rendezvous_failed"),
        role="harmless",
    ),
    Origin(
        "host_oom",
        "This was pinned host memory for offload. CUDA reports that as out of memory too.",
        r"pin_memory|pinned|_flat_cpu_memory|_create_fp16_partitions_with_defrag",
        innermost=2,
        exception="out of memory|invalid argument",
        advice='Set "pin_memory": false under the offload settings of the DeepSpeed config.',
    ),
    Origin(
        "shm_exhausted",
        "Locks and shared tensors live in /dev/shm, so that is the device without space.",
        r"multiprocess(?:ing)?/(?:synchronize|shared_memory|heap)\.py|SemLock|_share_f\w+_cpu_|_new_shared",
        innermost=2,
        exception="No space left",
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
        corrects=("import_error",),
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
        corrects=("peer_lost", "network_error"),
    ),
    Origin("loss_diverged", "It was raised by the loss scaler.", r"loss_scaler\.py:update_scale", innermost=1),
    Origin(
        "input_missing",
        "It was raised while a model or data set was being downloaded.",
        r"huggingface_hub/(?:file_download|hf_api|_snapshot)|datasets/download/|utils/hub\.py|modelscope/hub/|torch/hub\.py",
        corrects=("peer_lost",),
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


def placed(error: Error) -> Error:
    """The error gets a signature made from where it came from, if that says more than its message."""
    if not error.frames:
        return error
    places = tuple(f"{frame.path}:{frame.function} {frame.source}" for frame in error.frames)
    if _comes_from_other_code(error, places):
        error = replace(error, signature=None, fields={})
    said = f"{error.exception}: {error.message}" if error.exception else ""
    for origin in _ORIGINS:
        if not _may_correct(origin, error.signature) or (origin.exception and not re.search(origin.exception, said)):
            continue
        if _is_among(origin.frames, places[-origin.innermost :]):
            return replace(error, signature=_signature_of(origin, error))
    return error


@lru_cache(maxsize=256)  # ranks and retries repeat a traceback
def _is_among(pattern: str, places: tuple[str, ...]) -> bool:
    return any(re.search(pattern, place) for place in places)


def _comes_from_other_code(error: Error, places: tuple[str, ...]) -> bool:
    """Python's own errors mean their signature's cause only where they come from its code."""
    if not error.signature or not error.exception:
        return False
    for exception, frames in error.signature.only_from:
        if error.exception.endswith(exception):
            return not _is_among(frames, places[-_FRAMES_OF_ONLY_FROM:])
    return False


def _may_correct(origin: Origin, known: Signature | None) -> bool:
    if not known or origin.cause in known.yields_to:
        return True
    return not known.own and known.cause in origin.corrects


def _signature_of(origin: Origin, error: Error) -> Signature:
    return Signature(
        f"{origin.cause or origin.role}-by-frames",
        origin.role,
        error.signature.literal if error.signature else (),
        origin.cause,
        means=origin.means,
        advice=origin.advice,
        confidence="likely" if error.exception else "possible",
        vague=not error.exception,
    )
