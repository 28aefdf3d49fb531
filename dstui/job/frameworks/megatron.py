"""This module knows Megatron, and its fork Megatron-DeepSpeed."""

from collections.abc import Iterator, Mapping, Sequence

from dstui.job.command import as_count
from dstui.job.config import MICRO, JobConfig, Strategy
from dstui.job.edits import with_config_values, with_option, without_option
from dstui.job.framework import STATED_NUMBER, Framework, Hints, NumberName, Remedy, SharedFlags, Statement
from dstui.job.levers import NONE, Lever, LeverName
from dstui.job.models import Model, model_of
from dstui.job.progress_lines import ProgressLine
from dstui.job.resuming import LATEST, Part, Pick, Resuming, Way
from dstui.records.diagnosis import SPEED, Fix

# These are the keys of a config.json, and the flags that stand for them.
_SHAPE_FLAGS = {
    "num_layers": "--num-layers",
    "hidden_size": "--hidden-size",
    "ffn_hidden_size": "--ffn-hidden-size",
    "num_heads": "--num-attention-heads",
    "num_key_value_heads": "--num-key-value-heads",
}
_TRACKER = "latest_checkpointed_iteration.txt"
_WEIGHTS_ALONE = ("--finetune", "--no-load-optim", "--no-load-rng", "--no-load-lr-state", "--reset-iteration")
_USUAL_VOCABULARY = 50_304


class Megatron(Framework):
    name = "Megatron"
    traceback_texts = ("/megatron/",)

    defaults: Mapping[str, object] = {"--num-workers": 2}
    batch_flag = "--micro-batch-size"
    global_batch_flag = "--global-batch-size"
    checkpointing_flags: tuple[str, ...] = ("--recompute-activations",)
    length_flags = ("--seq-length",)
    workers_flag = "--num-workers"
    optimizer_flag = "--optimizer"
    output_flag = "--save"
    shape_flag = "--num-layers"
    shared_flags = SharedFlags(
        tensor_parallel=("--tensor-model-parallel-size",),
        pipeline_parallel=("--pipeline-model-parallel-size",),
        sequence_parallel=("--ds-sequence-parallel-size", "--context-parallel-size"),
        checkpointing=("--recompute-granularity",),
        resume_folder=("--load",),
        output_folder=("--save",),
    )

    has_deepspeed = False
    levers: Mapping[LeverName, Lever] = {
        "fused loss": Lever(advice="In Megatron, give --cross-entropy-loss-fusion, or more tensor parallelism."),
        "attention": Lever(advice="In Megatron, give --use-flash-attn or --attention-backend flash."),
        "length": Lever("--seq-length", 2048),
        "split model": Lever(
            advice="In Megatron, raise --tensor-model-parallel-size (with --sequence-parallel) or "
            "--pipeline-model-parallel-size, and give --use-distributed-optimizer if it is off."
        ),
        **dict.fromkeys(("small optimizer", "adapters", "quantisation", "evaluation outputs"), NONE),
        "loader workers": Lever("--num-workers", 1),
    }
    batch_advice = "In Megatron, lower --micro-batch-size and keep --global-batch-size."
    checkpointing_advice = "In Megatron that is --recompute-activations, unless --recompute-granularity is given."
    bf16_advice = "Give --bf16 in place of --fp16."

    progress_lines = (ProgressLine("iteration ", r"\biteration +(?P<step>\d{1,12})/ *(?P<total>\d{1,12})"),)
    loss_names = ("lm loss", "lm_loss", "reduced_train_loss")
    start_patterns: Mapping[str, str] = {"using world size: ": ""}
    number_patterns: Mapping[NumberName, str] = {"milliseconds_per_step": r"elapsed time per iteration \(ms\)"}
    skipped_patterns = (r"number of skipped iterations: *(\d{1,12})",)
    phase_end_patterns = ("validation loss at", "successfully saved")
    statements = (
        Statement("number of parameters on (tensor", rf"[^:]{{1,80}}\(0, 0\): {STATED_NUMBER}", ("shard",)),
        Statement("  micro_batch_size ...", rf"\.* {STATED_NUMBER}", (MICRO,)),
    )
    finished_texts = ("[after training is done]",)

    saved_step_patterns = ("iteration +",)
    checkpoint_name_patterns = (r"latest_checkpointed_iteration\.txt",)
    pointer_names = (_TRACKER,)

    @classmethod
    def recognises(cls, hints: Hints) -> bool:
        command = hints.command
        has_dashes = any(token.name == "--micro-batch-size" for token in command.flags.options)  # wrappers differ
        return has_dashes and (hints.has_path("/megatron/") or command.has("--num-layers"))

    def may_freeze_model(self, job: JobConfig) -> bool:
        return False

    def strategy(self, job: JobConfig) -> Strategy:
        return "deepspeed" if self.has_deepspeed else "megatron"

    def state_remedies(self, job: JobConfig) -> Iterator[Remedy]:
        flag = "--use-distributed-optimizer"
        if not self.has_deepspeed and (job.data_parallel or 1) > 1 and not job.is_on(flag):
            detail = f"Each of the {job.data_parallel} data-parallel ranks then holds only its part."
            yield Remedy(Fix("Split the optimizer's state", detail, effect=SPEED), with_option(job, flag))

    def from_fp16_to_bf16(self, job: JobConfig) -> JobConfig:
        edited = with_option(without_option(job, "--fp16", 0), "--bf16")
        return with_config_values(edited, {"fp16.enabled": False, "bf16.enabled": True}) if job.config else edited

    @staticmethod
    def model_from_flags(job: JobConfig) -> Model | None:
        shape: dict[str, object] = {key: as_count(job.given(flag)) for key, flag in _SHAPE_FLAGS.items()}
        shape["vocab_size"] = job.count("--vocab-size") or _USUAL_VOCABULARY
        shape["tie_word_embeddings"] = not job.is_on("--untie-embeddings-and-output-weights")
        return model_of(shape, "the command", is_gated=job.is_on("--swiglu"))

    def resuming(self, job: JobConfig) -> Resuming:
        """It counts the samples that it has seen, so any micro batch finds the same place."""
        dropped = tuple((flag, None) for flag in _WEIGHTS_ALONE if job.is_on(flag))
        stepped: tuple[tuple[str, Part], ...] = (("--ckpt-step", "step"),) if job.given("--ckpt-step") else ()
        way = Way((("--load", "folder"), *stepped), dropped, counts_on=True, keeps_place=True, only_reads_folder=True)
        folder = None if job.is_on("--finetune") else job.given("--load")
        pointer = LATEST if self.has_deepspeed else _TRACKER
        return Resuming(way, pick=Pick("pointer", folder, pointer) if folder else None)

    def save_interval(self, job: JobConfig) -> int | None:
        return job.count("--save-interval")


class MegatronDeepSpeed(Megatron):
    name = "Megatron-DeepSpeed"

    checkpointing_flags = ("--checkpoint-activations", "--deepspeed-activation-checkpointing")
    stage_flags = ("--zero-stage",)
    offload_flag = "--cpu-optimizer"
    config_flag = "--deepspeed_config"

    has_deepspeed = True
    passes_config_unchanged = True
    checkpointing_advice = "That is --checkpoint-activations with --deepspeed-activation-checkpointing."

    @classmethod
    def is_shown_by(cls, traceback_paths: Sequence[str]) -> bool:
        return super().is_shown_by(traceback_paths) and any("/deepspeed/" in path for path in traceback_paths)

    @classmethod
    def recognises(cls, hints: Hints) -> bool:
        command = hints.command
        return super().recognises(hints) and (command.has("--deepspeed") or command.has("--deepspeed_config"))

    def uses_pipeline(self, job: JobConfig) -> bool:
        return not job.is_on("--no-pipeline-parallel")
