"""This module tells from one stack which phase of training a rank is in, and in which of the user's functions."""

import re
from collections.abc import Collection, Sequence
from posixpath import basename
from typing import Literal

from dstui.common.clues import Frame
from dstui.common.frozen import frozen
from dstui.records.profile import Phase

Loader = Literal["restarts", "waits", "fetches", "queue"]

# Each pattern is searched in "path:function".
_SAVES = re.compile(
    r"/torch/serialization\.py:_?save$|/torch/distributed/checkpoint/state_dict_saver\.py|/safetensors/\w+\.py:save"
    r"|:_?(?:save|dump|write)_(?:\w+_)?(?:checkpoint|ckpt|model|pretrained|state|snapshot|weights|hf_format)(?:_\w+)?$"
    r"|/(?:trainer|checkpoint|checkpointer)\.py:_?save$"
)
_OWN_SAVES = re.compile(r":_?(?:save|save_\w+)$")
_EVALUATES = re.compile(
    r":_?(?:(?:run|do)_)?(?:eval|evaluate|evaluation|validate|validation)(?:_(?:loop|step|model|epoch|one_epoch|loss))?$"
    r"|:(?:evaluate_and_print_results|prediction_loop|prediction_step|estimate_loss|(?:val|valid)_(?:one_)?epoch)$"
    r"|lightning/(?:pytorch/)?loops/(?:evaluation_loop|dataloader/evaluation_loop)\.py|/mmengine/runner/\w+\.py:val$"
)
# Many libraries have an `eval` or a `validate` that has nothing to do with a model's quality.
_TRAINERS = re.compile(r"trainer|lightning|megatron|/mmengine/runner/|/litgpt/|/torchtitan/|/deepspeed/runtime/pipe/")
_STARTS = re.compile(
    r":(?:from_pretrained|init_process_group|init_distributed|load_checkpoint|load_dataset)$"
    r"|/deepspeed/__init__\.py:initialize$|/op_builder/builder\.py:(?:jit_)?load$|/accelerate/accelerator\.py:prepare$"
    r"|/torch/_dynamo/convert_frame\.py:_compile$|/datasets/arrow_dataset\.py:map$"
)
_LOADS = re.compile(
    r"/torch/utils/data/|/accelerate/data_loader\.py|/deepspeed/runtime/dataloader\.py|/torchdata/|/webdataset/"
    r"|/datasets/(?:iterable|arrow)_dataset\.py|/nvidia/dali/|lightning/(?:pytorch/)?loops/fetchers\.py"
    r"|:(?:get_batch_samples|_next_batch|batch_generator|get_batch)$"
)
_OWN_LOADS = re.compile(
    r":_?(?:__getitems?__|__next__|__iter__|batches|\w*collat\w*|\w*(?:data_?)?loader|data_(?:iter|gen|stream)\w*"
    r"|(?:get|next|load|fetch|read|make|sample|build|iter|prepare|generate|draw)_(?:\w+_)?"
    r"(?:batch|batches|data|samples?|examples?|shards?|images?|records?))$"
)
_LOADER: tuple[tuple[Loader, re.Pattern[str]], ...] = (
    ("restarts", re.compile(r"/torch/utils/data/dataloader\.py:(?:_shutdown_workers|__init__)$")),
    ("waits", re.compile(r"dataloader\.py:_get_data$")),
    ("fetches", re.compile(r"/torch/utils/data/")),
    ("queue", re.compile(r"/lib/python[\d.]*t?/(?:queue\.py|multiprocessing/|concurrent/futures/)")),
)
_RUNS_MODEL = re.compile(r"/torch/nn/modules/module\.py:_call_impl$|/torch/autograd/|:(?:forward|backward)$")
_TRAINS = re.compile(rf"{_RUNS_MODEL.pattern}|/deepspeed/runtime/(?!dataloader)|/torch/optim/")
_COMMUNICATES = re.compile(
    r"/torch/distributed/(?:distributed_c10d|c10d_logger|_functional_collectives)\.py|/deepspeed/comm/"
    r"|/deepspeed/runtime/(?:comm/|pipe/p2p\.py)|/pipeline_parallel/p2p_communication\.py"
    r"|/deepspeed/runtime/zero/\w+\.py:(?:wait|_?all_?gather\w*|_dist_allgather_fn)$"
    r"|/deepspeed/runtime/zero/partitioned_param_coordinator\.py:fetch_sub_module$"
)
_IS_NO_COLLECTIVE = re.compile(r"_?(?:get|is|has)_\w+|_rank_not_in_group|default_pg|WORLD")
_OWN_WAIT = re.compile(r"\b(?:work|handle|req|request)s?\w*(?:\[\w+\])?\.wait\(\)")
_OFFLOADED_STEP = re.compile(r"/deepspeed/ops/\w+/cpu_\w+\.py:step|/swap_tensor/\w*optimizer\w*\.py|/cpu_offloading/")
_ZERO_STEP = re.compile(r"/deepspeed/runtime/zero/stage\w+\.py:step$")
_WAITS_UNSEEN = re.compile(r"/torch/autograd/(?:graph|__init__)\.py|/torch/nn/parallel/distributed\.py")
_COLLECTIVE = re.compile(r"all_?reduce|all_?gather|all_to_all|reduce|broadcast|barrier|gather|scatter|recv|send")
_NAMELESS = re.compile(r"<(?:lambda|genexpr|\w+comp)>$")
_ENTRIES = ("<module>", "main")


@frozen
class Moment:
    """A moment is what one stack says."""

    phase: Phase
    entry: Frame  # the function with which the phase begins, or that calls the collective
    place: Frame  # the innermost of the user's functions within the phase, or else a library's
    loader: Loader | None = None  # what torch's DataLoader does, or that the script waits for a loader of its own
    collective: str | None = None
    may_wait: bool = False  # DDP's collectives have no frame: its ranks wait inside the backward pass
    caller: Frame | None = None  # the user's line that calls the entry, where that is a library's


def feeders_in(stacks: Sequence[Sequence[Frame]], generators: Collection[Frame] = ()) -> set[Frame]:
    """A generator of the user's, or a function of such a name, feeds the loop unless it is ever seen to train."""
    training = {_label(frame) for stack in stacks for frame in stack[: _first(stack, _TRAINS, innermost=True) or 0]}
    own = {frame for stack in stacks for frame in stack if not frame.in_library and _label(frame) not in training}
    return {frame for frame in own if frame in generators or _OWN_LOADS.search(_label(frame))}


def inferring_in(stacks: Sequence[Sequence[Frame]], without_gradients: Collection[Frame]) -> list[Frame | None]:
    """It returns each stack's outermost frame without gradients, if that function is ever seen to call a model."""
    outside = [stack[: _first(stack, _RUNS_MODEL)] for stack in stacks]
    found = [next((frame for frame in frames if frame in without_gradients), None) for frames in outside]
    callers = {
        _label(frame) for frame, stack in zip(found, stacks, strict=True) if frame and _first(stack, _RUNS_MODEL)
    }
    return [frame if frame and _label(frame) in callers else None for frame in found]


def moment_of(stack: Sequence[Frame], feeders: Collection[Frame] = (), offloads: bool = False) -> Moment:
    """`stack` has the outermost frame first. `offloads` says that DeepSpeed runs the optimizer on the host."""
    phase, start = _phase(stack, feeders, offloads)
    own = _innermost_own(stack[start:])
    if own and own.function in _ENTRIES and not _does_the_work(own, stack):
        own = None
    telling = _innermost_telling(stack[start:])
    place = own or (telling if telling.in_library else stack[-1])
    if phase == "communication":
        return Moment(phase, _innermost_telling(stack[: start + 1]), place, collective=_collective(stack[start:]))
    loader = _loader(stack[start:]) if phase == "data" else None
    may_wait = phase == "compute" and bool(_WAITS_UNSEEN.search(stack[-1].path))
    caller = _innermost_telling(stack[:start]) if start and stack[start].in_library else None
    own_caller = caller if caller and not caller.in_library else None
    return Moment(phase, stack[start], place, loader, may_wait=may_wait, caller=own_caller)


def in_worker(stack: Sequence[Frame]) -> Frame | None:
    """It returns where a loader's worker fetches, or None while it waits or is no such worker."""
    # A forked worker still has the frames of its parent, so only those from its own start count.
    start = _first(stack, re.compile(r"/torch/utils/data/_utils/fetch\.py"), innermost=True)
    if start is None:
        return None
    inner = stack[start:]
    return _innermost_own(inner) or _innermost_telling(inner)


def named(frame: Frame) -> str:
    """It returns a phrase such as "rescale, train.py:23"."""
    place = f"{basename(frame.path)}:{frame.line}"
    return place if frame.function == "<module>" else f"{frame.function.rpartition('<locals>.')[2]}, {place}"


def _phase(stack: Sequence[Frame], feeders: Collection[Frame], offloads: bool) -> tuple[Phase, int]:
    """It also returns the frame at which the phase begins. An evaluation's loading and collectives are its own."""
    for index, frame in enumerate(stack):
        if phase := _long_phase(frame):
            return phase, index
        # A script that another has imported trains inside that import.
        if frame.path.startswith("<frozen importlib") and not _innermost_own(stack[index:]):
            return "starting", index
    start = _start_of_loading(stack, feeders)
    collective = _start_of_collective(stack)
    if collective is not None:
        return "communication", collective
    if start is not None:
        return "data", start
    step = _first(stack, _OFFLOADED_STEP)
    if step is None and offloads:
        step = _first(stack, _ZERO_STEP)
    return ("compute", 0) if step is None else ("optimizer", step)


def _long_phase(frame: Frame) -> Phase | None:
    label = _label(frame)
    if _SAVES.search(label) or (not frame.in_library and _OWN_SAVES.search(label)):
        return "saving"
    if _EVALUATES.search(label) and (not frame.in_library or _TRAINERS.search(frame.path)):
        return "evaluation"
    return "starting" if _STARTS.search(label) else None


def _start_of_loading(stack: Sequence[Frame], feeders: Collection[Frame]) -> int | None:
    """A generator that serves a `with`, or that the model calls, loads nothing."""
    for index, frame in enumerate(stack):
        if _LOADS.search(_label(frame)):
            return index
        is_called_by_loop = frame in feeders and not stack[index - 1].path.endswith("/contextlib.py")
        if is_called_by_loop and _first(stack[:index], _RUNS_MODEL) is None:
            return index
    return None


def _start_of_collective(stack: Sequence[Frame]) -> int | None:
    if _OWN_WAIT.search(stack[-1].source):
        return len(stack) - 1
    start = _first(stack, _COMMUNICATES)
    return None if start is None or _IS_NO_COLLECTIVE.fullmatch(_name(stack[start])) else start


def _collective(stack: Sequence[Frame]) -> str:
    names = [name for name in map(_name, stack) if _COLLECTIVE.search(name)]
    return names[-1] if names else "a collective"


def _loader(stack: Sequence[Frame]) -> Loader | None:
    return next((doing for doing, pattern in _LOADER if _first(stack, pattern) is not None), None)


def _innermost_telling(stack: Sequence[Frame]) -> Frame:
    return next((frame for frame in reversed(stack) if not frame.is_plumbing), stack[-1])


def _does_the_work(own: Frame, stack: Sequence[Frame]) -> bool:
    """The line that calls `trainer.train()` is in every stack, and says nothing."""
    return all(frame.is_plumbing for frame in stack[stack.index(own) + 1 :])


def _innermost_own(stack: Sequence[Frame]) -> Frame | None:
    """A comprehension or a lambda stands for the function around it."""
    own = [frame for frame in stack if not frame.in_library]
    with_name = [frame for frame in own if not _NAMELESS.search(frame.function)]
    return next(reversed(with_name or own), None)


def _first(stack: Sequence[Frame], pattern: re.Pattern[str], innermost: bool = False) -> int | None:
    found = [index for index, frame in enumerate(stack) if pattern.search(_label(frame))]
    return found[-1 if innermost else 0] if found else None


def _label(frame: Frame) -> str:
    return f"{frame.path}:{_name(frame)}"


def _name(frame: Frame) -> str:
    """From Python 3.11 on, py-spy puts the class before it."""
    return frame.function.rpartition(".")[2]
