"""This module knows the Trainer of Hugging Face's transformers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal

from dstui.common import words
from dstui.job.config import MICRO, STEPS, TOTAL, JobConfig
from dstui.job.documents import Document
from dstui.job.edits import with_config_value, with_config_values, with_option
from dstui.job.framework import STATED_NUMBER, Framework, Hints, Refusal, SharedFlags, Statement
from dstui.job.frameworks.own_script import usual_length_flags, usual_model_flag
from dstui.records.diagnosis import RESULT, Fix

_TELLING_FLAGS = (
    "--do_train --save_strategy --eval_strategy --evaluation_strategy --save_total_limit --logging_steps --report_to "
    "--overwrite_output_dir --dataloader_num_workers --warmup_ratio --ddp_timeout --remove_unused_columns --tf32"
).split()


class Trainer(Framework):
    """This is the base of every framework that is built on the Trainer."""

    name = "HF Trainer"

    defaults: Mapping[str, object] = {
        "--per_device_train_batch_size": 8,
        "--per_device_eval_batch_size": 8,
        "--gradient_accumulation_steps": 1,
        "--dataloader_num_workers": 0,
    }
    batch_flag = "--per_device_train_batch_size"
    evaluation_batch_flags = ("--per_device_eval_batch_size",)
    accumulation_flag = "--gradient_accumulation_steps"
    checkpointing_flags: tuple[str, ...] = ("--gradient_checkpointing",)
    workers_flag = "--dataloader_num_workers"
    config_flag = "--deepspeed"
    shared_flags = SharedFlags(resume_folder=("--resume_from_checkpoint",), output_folder=("--output_dir",))

    takes_arguments_file = True
    checks_batch_itself = True
    chooses_offload_optimizer = True
    evaluation_advice = "With the HF Trainer: eval_accumulation_steps."

    phase_end_patterns = (r"'eval_(?:loss|runtime)':",)
    statements = (
        Statement("Number of trainable parameters", f" = {STATED_NUMBER}", ("trainable",)),
        Statement("Instantaneous batch size per device", f" = {STATED_NUMBER}", (MICRO,)),
        Statement("Gradient Accumulation steps", f" = {STATED_NUMBER}", (STEPS,)),
    )
    summary_texts = ("train_runtime",)
    finished_texts = ("'train_runtime':",)

    def adapt(self, hints: Hints) -> None:
        """The Trainer leaves these two flags to the script."""
        self.length_flags = self.length_flags or usual_length_flags(hints)
        self.model_flag = self.model_flag or usual_model_flag(hints)

    def default_precision(self, job: JobConfig) -> Literal["fp32"] | None:
        return None if job.accelerate else "fp32"

    def runs_without_zero(self, job: JobConfig) -> bool:
        return not job.config_path and not job.accelerate and job.given("--fsdp") is None

    def may_freeze_model(self, job: JobConfig) -> bool:
        return job.script.mentions("peft", "requires_grad")

    def refusals(self, job: JobConfig) -> Iterator[Refusal]:
        config = job.config
        if not config:
            return
        arguments = self._config_values(job)
        wrong = [key for key, value in arguments.items() if config.get(key) not in (None, "auto", value)]
        if wrong:
            pairs = [f"{key} is {config.get(key)} where they give {arguments[key]}" for key in wrong]
            title = f"Let the Trainer fill in {words.listing(wrong)}"
            yield Refusal(
                f"The config disagrees with the Trainer's arguments: {'; '.join(pairs)}.",
                Fix(title, "The arguments' values then hold.", effect=RESULT),
                with_config_values(job, dict.fromkeys(wrong, "auto")),
            )
        if not config.strict:
            yield Refusal(
                "It has comments or a byte order mark. DeepSpeed reads that, but the Trainer reads plain JSON only.",
                Fix("Use it as plain JSON", "The values stay."),
                replace(job, config=replace(config, strict=True)),
            )

    def _config_values(self, job: JobConfig) -> dict[str, object]:
        """It returns the keys of the config that the arguments are known to decide."""
        micro = job.count(self.batch_flag)
        steps = job.count(self.accumulation_flag)
        values: dict[str, object] = {MICRO: micro, STEPS: steps}
        if micro and steps and job.data_parallel:
            values[TOTAL] = micro * steps * job.data_parallel
        for precision in ("fp16", "bf16"):
            values[f"{precision}.enabled"] = job.is_on(f"--{precision}") or job.is_on(f"--{precision}_full_eval")
        return {key: value for key, value in values.items() if value is not None}

    def new_config(self, job: JobConfig) -> Document | None:
        if not self.config_flag or job.accelerate:
            return None
        automatic = dict.fromkeys((TOTAL, MICRO, STEPS, "gradient_clipping"), "auto")
        return Document("ds_config.json", {**automatic, "fp16": {"enabled": "auto"}, "bf16": {"enabled": "auto"}})

    def from_fp16_to_bf16(self, job: JobConfig) -> JobConfig:
        edited = with_option(with_option(job, "--fp16", False), "--bf16")
        if job.config:
            return with_config_values(edited, {"fp16.enabled": "auto", "bf16.enabled": "auto"})
        return edited

    def from_fp32_to_bf16(self, job: JobConfig) -> JobConfig:
        edited = with_option(job, "--bf16")
        if job.config and job.config.get("bf16.enabled") != "auto":
            return with_config_value(edited, "bf16.enabled", "auto")
        return edited


class TrainerScript(Trainer):
    """This is any script that takes the Trainer's arguments."""

    @classmethod
    def recognises(cls, hints: Hints) -> bool:
        if hints.script.takes_trainer_flags is not None:
            return hints.script.takes_trainer_flags
        if hints.given("--output_dir") is None:
            return False
        if sum(hints.given(flag) is not None for flag in _TELLING_FLAGS) >= 3:
            return True
        if not any(path.endswith("transformers/trainer.py") for path in hints.traceback_paths):
            return False
        flags = ("--per_device_train_batch_size", "--do_train", "--deepspeed")
        return any(hints.given(flag) is not None for flag in flags)

    @classmethod
    def owns_arguments_file(cls, job: JobConfig) -> bool:
        if job.script.takes_trainer_flags:
            return True
        return job.arguments is not None and "per_device_train_batch_size" in job.arguments.data
