"""This module knows torchtitan, whose dotted flags override a TOML file or a config in Python. It has no DeepSpeed."""

import posixpath
from collections.abc import Iterator, Mapping

from dstui.job.command import JobCommand, as_count
from dstui.job.config import JobConfig, Precision, Strategy
from dstui.job.edits import with_option
from dstui.job.framework import Framework, Hints, Remedy, SharedFlags
from dstui.job.levers import NONE, Lever, LeverName
from dstui.job.progress_lines import ProgressLine
from dstui.job.resuming import Pick, Resuming, Way, named
from dstui.records.diagnosis import SPEED, Fix

_FILE = "--job.config_file"
_CHECKPOINTING = "--activation_checkpoint.mode"
_OFFLOAD = "--training.enable_cpu_offload"
_MICRO_TOKENS = "--training.num_tokens_per_microbatch_per_dp_rank"
_STEP_TOKENS = "--training.num_tokens_per_train_step"


class Torchtitan(Framework):
    name = "torchtitan"
    entry_pattern = r"(?:^|/)torchtitan[./]train(?:\.py)?$"
    traceback_texts = ("/torchtitan/",)

    defaults: Mapping[str, object] = {
        "--training.local_batch_size": 8,
        "--training.seq_len": 2048,
        "--job.dump_folder": "./outputs",
    }
    batch_flag: str | None = "--training.local_batch_size"
    global_batch_flag: str | None = "--training.global_batch_size"
    length_flags = ("--training.seq_len",)
    learning_rate_flags = ("--optimizer.lr",)
    shared_flags = SharedFlags(
        tensor_parallel=("--parallelism.tensor_parallel_degree", "--training.tensor_parallel_degree"),
        pipeline_parallel=("--parallelism.pipeline_parallel_degree", "--experimental.pipeline_parallel_degree"),
        sequence_parallel=("--parallelism.context_parallel_degree", "--experimental.context_parallel_degree"),
    )

    takes_arguments_file = True
    flags_override_file = True
    levers: Mapping[LeverName, Lever] = {
        "length": Lever(advice="In torchtitan, lower training.seq_len."),
        "split sequences": Lever(advice="In torchtitan, raise parallelism.context_parallel_degree."),
        "split model": Lever(advice="In torchtitan, raise data_parallel_shard_degree or tensor_parallel_degree."),
        "offload": Lever(advice="In torchtitan that is training.enable_cpu_offload."),
        **dict.fromkeys(("fused loss", "attention", "small optimizer", "adapters", "quantisation"), NONE),
    }
    has_deepspeed = False
    batch_advice = (
        "In torchtitan, lower training.local_batch_size and keep training.global_batch_size. The newest versions count "
        "tokens: lower training.num_tokens_per_microbatch_per_dp_rank and keep training.num_tokens_per_train_step."
    )
    checkpointing_advice = "In torchtitan, set the activation checkpointing to full, if it is not."

    progress_lines = (ProgressLine(", total steps ", r"total steps (?P<total>\d{1,12}) \(warmup"),)
    unknown_losses_below: Mapping[str, float] = {"  mfu: ": 0}  # only the last stage of a pipeline has the loss
    finished_patterns: Mapping[str, str] = {"INFO - Training completed": r"completed\.?$"}
    start_patterns: Mapping[str, str] = {"INFO - Starting job: ": "", "INFO - Training starts at step ": ""}

    saving_texts = ("Saving the checkpoint", "Saving a full checkpoint")
    saved_texts = ("Finished saving the checkpoint",)

    @classmethod
    def recognises(cls, hints: Hints) -> bool:
        return super().recognises(hints) or hints.command.has(_FILE)

    def adapt(self, hints: Hints) -> None:
        if not hints.command.has(_FILE):
            self._adapt_to_config_in_python(hints)
        elif hints.given("--training.batch_size"):  # these versions have no accumulation
            self.batch_flag = "--training.batch_size"
            self.global_batch_flag = None

    def _adapt_to_config_in_python(self, hints: Hints) -> None:
        """Only what the command gives is known."""
        self.defaults = {}
        self.batch_flag = hints.first_given("--training.local_batch_size")
        self.global_batch_flag = hints.first_given("--training.global_batch_size")
        tokens = as_count(hints.given(_MICRO_TOKENS))
        context = as_count(hints.given("--training.max_context_length"))
        if tokens and context and tokens % (2 * context) == 0 and as_count(hints.given(_STEP_TOKENS)):
            self.token_budget_flags = (_MICRO_TOKENS,)

    def arguments_files(self, command: JobCommand) -> list[str]:
        path = command.value(_FILE)
        return [path] if path else []

    def output_folder(self, job: JobConfig) -> str | None:
        folder = job.given("--dump_folder") or job.option("--job.dump_folder")
        return folder and posixpath.normpath(folder)

    def resuming(self, job: JobConfig) -> Resuming:
        """It loads from its own folder alone."""
        dumped, step = self.output_folder(job), job.count("--checkpoint.load_step")
        folder = dumped and posixpath.join(dumped, job.given("--checkpoint.folder") or "checkpoint")
        pick = named(f"{folder}/step-{step}") if folder and step else Pick("newest", folder, names="step-*")
        return Resuming(Way((("--checkpoint.load_step", "step"),), assurance="likely", counts_on=True), pick=pick)

    def strategy(self, job: JobConfig) -> Strategy | None:
        if not job.arguments:
            return None
        return "ddp" if job.count("--parallelism.data_parallel_shard_degree") == 1 else "fsdp"

    def default_precision(self, job: JobConfig) -> Precision | None:
        if job.given("--training.mixed_precision_param") == "float32":
            return "fp32"
        return "bf16" if job.arguments else None

    def with_checkpointing(self, job: JobConfig) -> JobConfig | None:
        """Its default, "selective", keeps more than "full" does."""
        if job.given(_CHECKPOINTING) == "full" or (job.command and "activation-checkpoint:full" in job.command.script):
            return job
        return with_option(job, _CHECKPOINTING, "full") if job.arguments or job.given(_CHECKPOINTING) else None

    def state_remedies(self, job: JobConfig) -> Iterator[Remedy]:
        if job.strategy == "fsdp" and not job.is_on(_OFFLOAD):
            title = "Offload the weights, the gradients and the optimizer to host memory"
            yield Remedy(Fix(title, "Steps take several times longer.", effect=SPEED), with_option(job, _OFFLOAD))
