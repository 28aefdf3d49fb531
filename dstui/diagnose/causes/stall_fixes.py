"""Each reason for which ranks wait for each other has its own fixes."""

from collections.abc import Callable

from dstui.common import words
from dstui.diagnose.causes.stall import Reason, Stall
from dstui.diagnose.causes.surroundings import passes_through
from dstui.fixes.change import with_variables
from dstui.fixes.ds_config import use_stage_2
from dstui.fixes.timeout import longer_timeout
from dstui.job.command import quoted
from dstui.job.config import JobConfig
from dstui.records.diagnosis import RESULT, SPEED, Fix

SAVES_ARE_COLLECTIVES = (
    "With DeepSpeed or FSDP, save_checkpoint, save_state, save_model and gathering the weights are collectives. If "
    "such a call stands under `if rank == 0` or is_main_process, move it out."
)
_SAME_BATCHES = Fix(
    "Give every rank the same number of batches",
    "If one runs out of data first, or skips a batch, the others wait for ever. Use drop_last, or a fixed number of "
    "steps that the shortest shard can fill, and skip a batch on all ranks or on none.",
    effect=RESULT,
)
_ONE_SAMPLE = Fix(
    "Look for a sample that holds up one rank",
    "If it stops at the same step every time, one sample takes for ever to load, or that rank runs out of memory on "
    "it. Drop the sample, or cap its length or size.",
    effect=RESULT,
)
_DUMMY_IMAGE = Fix(
    "Run the vision tower on every rank in every step",
    "If some batches have only text, their ranks skip the vision tower and its collectives. Add a dummy image to "
    "those.",
)


def for_the_reason(stall: Stall) -> list[Fix]:
    return _BY_REASON[stall.reason](stall) if stall.reason else []


def without_a_reason(stall: Stall) -> list[Fix]:
    """Nothing shows why the ranks wait, so each of these names its condition."""
    check = same_collectives(stall.around.job)
    if stall.late_frames or stall.has("monitored-barrier"):
        return [check]
    if stall.step:
        return _in_mid_training(stall)
    if stall.has("store-wait-timeout"):
        slow = _wait_longer(stall, "If one rank was still downloading, loading or tokenizing")
        return [slow, *_interface(stall, "If none was busy"), check]
    if stall.sequence is None:
        return [*links(stall, "If no collective has ever completed"), check]
    if stall.all_arrived or not any(call.fields.get("elements") == "1" for call in stall.calls):
        return _in_mid_training(stall)
    return [
        _wait_longer(stall, "The others waited at a barrier. If one rank prepares data, saves or evaluates alone"),
        check,
    ]


def _in_mid_training(stall: Stall) -> list[Fix]:
    check = same_collectives(stall.around.job)
    if stall.model_kind == "images":
        return [_DUMMY_IMAGE, _ONE_SAMPLE, check]
    if stall.around.zero_stage == 3:
        return [*different_modules(stall), check]
    if stall.around.job.framework.evens_out_batches:
        return [check, _ONE_SAMPLE]
    return [_SAME_BATCHES, check]


def same_collectives(job: JobConfig) -> Fix:
    detail = (
        "A branch on the rank or the data lets them drift apart: logging, saving or a loss term on some ranks only. "
        "This mode names the first call that differs."
    )
    fix = Fix("Check that every rank calls the same collectives", detail, effect=SPEED)
    return with_variables(fix, job, TORCH_DISTRIBUTED_DEBUG="DETAIL")


def _wait_longer(stall: Stall, condition: str, needed: int | None = None) -> Fix:
    return longer_timeout(stall.around.job, f"{condition}, the others must wait that long.", stall.timeout, needed)


def _lock(stall: Stall) -> list[Fix]:
    root = stall.extensions_root
    folder = quoted(root) if root else '"${TORCH_EXTENSIONS_DIR:-$HOME/.cache/torch_extensions}"'
    detail = (
        "A build that was killed leaves its lock, and later jobs wait for it. Do this only if no compiler is running."
    )
    return [Fix("Delete the stale lock of the compiled ops", detail, f"find {folder} -name lock -delete")]


def _slow_start(stall: Stall) -> list[Fix]:
    bar = stall.bar if stall.bar and stall.bar.percent < 100 else None
    busy = f"One rank was still at `{words.shortened(bar.text, 120)}`" if bar else "One rank prepares the data alone"
    longer = _wait_longer(stall, f"{busy}. As that is useful work", bar.seconds if bar else None)
    detail = (
        "Download, tokenize and cache in a single process before the launch, and keep that cache. More processes "
        "(num_proc in datasets' map) shorten it too."
    )
    return [longer, Fix("Or do that work beforehand", detail)]


def _saving(stall: Stall) -> list[Fix]:
    around = stall.around
    slow = _wait_longer(stall, "If the save is only slow, as on a network disk")
    if around.job.strategy == "ddp" and not stall.is_out_of_step:
        return [slow, same_collectives(around.job)]
    everywhere = Fix("Call the save on every rank", SAVES_ARE_COLLECTIVES)
    if stall.is_out_of_step or stall.all_arrived:
        return [everywhere, same_collectives(around.job)]
    is_the_frameworks = stall.is_due_to_save or around.passes_through(r"-packages/.*:_save_checkpoint$")
    is_writing = passes_through(stall.late_frames, r"torch/serialization\.py|safetensors/")
    return [slow, everywhere] if is_the_frameworks or is_writing else [everywhere, slow]


def _evaluating(stall: Stall) -> list[Fix]:
    detail = (
        "If only one rank evaluates, or their shares differ, a forward pass or a gather of metrics waits for ever. "
        "Under plain DDP one rank may evaluate alone with model.module."
    )
    fixes = [Fix("Evaluate on every rank, with the same number of batches", detail)]
    if stall.around.zero_stage == 3 or stall.around.job.strategy == "fsdp":
        detail = "If it generates text: with sharded weights, a rank that has finished must go on with the others."
        fixes.insert(
            0 if stall.around.passes_through(":generate$") else 1, Fix("Pass synced_gpus=True to generate", detail)
        )
    if stall.is_out_of_step or stall.all_arrived:
        return fixes
    return [*fixes, _wait_longer(stall, "If one rank's evaluation is only slow")]


def different_modules(stall: Stall) -> list[Fix]:
    condition = "ZeRO-3" if stall.around.zero_stage == 3 else "If this is ZeRO-3: it"
    why = f"{condition} gathers each module's weights as it runs, so it hangs when ranks run different modules."
    stage_2 = use_stage_2(stall.around.job, why)
    if stall.model_kind == "experts":
        detail = (
            f"{why} Ranks choose different experts. Before the engine is made, call "
            "deepspeed.utils.set_z3_leaf_modules(model, [the class of the MoE block])."
        )
        return [Fix("Make the MoE block a ZeRO-3 leaf module", detail), stage_2]
    if stall.model_kind == "images":
        return [_DUMMY_IMAGE, stage_2]
    detail = (
        "If the job generates text, pass synced_gpus=True to generate. No layer or batch may be skipped on one rank."
    )
    return [Fix("Run the same modules equally often on every rank", f"{why} {detail}"), stage_2]


def _first_collective(stall: Stall) -> list[Fix]:
    by_link = links(stall, f"It stopped at collective {stall.sequence} of its group. If all ranks had come to it")
    if stall.all_arrived or (0 in stall.reporters and len(stall.reporters) > 1):
        return [*by_link, OWN_GPU]
    slow = _wait_longer(stall, "If rank 0 was still downloading, loading or tokenizing")
    is_barrier = all(call.fields.get("elements") == "1" for call in stall.calls)
    return [slow, *by_link] if is_barrier and len(stall.reporters) > 1 else [*by_link, slow]


OWN_GPU = Fix(
    "Choose each rank's GPU before the first collective",
    "If the script sets up the group itself, it must call torch.cuda.set_device(local_rank) first.",
)


def _interface(stall: Stall, condition: str) -> list[Fix]:
    around = stall.around
    if around.several_nodes is False:
        return []
    variable = f"{(around.backend or 'nccl').upper()}_SOCKET_IFNAME"
    detail = f"{condition}, and there are several nodes: set {variable} on each to the interface that links them."
    return [Fix("Name the network interface", detail, "ip -br addr")]


def links(stall: Stall, condition: str) -> list[Fix]:
    around, interface = stall.around, _interface(stall, condition)
    if not around.may_use_nccl:
        return interface
    detail = (
        f"{condition}, the GPUs' direct link is the usual reason. If this helps, turn off ACS or the IOMMU for good."
    )
    direct = with_variables(Fix("Try without peer-to-peer", detail, effect=SPEED), around.job, NCCL_P2P_DISABLE="1")
    return [*interface, direct] if around.several_nodes else [direct, *interface]


_BY_REASON: dict[Reason, Callable[[Stall], list[Fix]]] = {
    "lock": _lock,
    "slow start": _slow_start,
    "saving": _saving,
    "evaluating": _evaluating,
    "different modules": different_modules,
    "uneven data": lambda stall: [_SAME_BATCHES, same_collectives(stall.around.job)],
    "out of step": lambda stall: [same_collectives(stall.around.job), _SAME_BATCHES],
    "first collective": _first_collective,
}
