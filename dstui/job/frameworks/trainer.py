"""This module knows the Trainer of Hugging Face's transformers."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from dstui.common import words
from dstui.job.acceptance import ALONE, Disk, Input, Packages, Parser, Start, Unlisted
from dstui.job.activation_memory import Loss
from dstui.job.command_lines import is_python
from dstui.job.config import MICRO, STAGE, STEPS, TOTAL, JobConfig, Precision, Strategy, Zero
from dstui.job.documents import Document
from dstui.job.edits import with_accelerates_zero, with_config_value, with_config_values, with_option
from dstui.job.framework import STATED_NUMBER, Framework, Hints, Refusal, SharedFlags, Statement, is_true
from dstui.job.frameworks.own_script import usual_length_flags, usual_model_flag
from dstui.job.given_values import script_inputs
from dstui.job.launchers import launcher_of
from dstui.job.layouts import accelerates_layout
from dstui.job.levers import BITSANDBYTES, LIGER, Lever, LeverName
from dstui.job.progress_lines import ProgressLine
from dstui.job.resuming import Pick, Resuming, Way, named, path_in
from dstui.job.script_loads import Loader, script_resuming
from dstui.records.diagnosis import RESULT, Fix

_TELLING_FLAGS = (
    "--do_train --save_strategy --eval_strategy --evaluation_strategy --save_total_limit --logging_steps --report_to "
    "--overwrite_output_dir --dataloader_num_workers --warmup_ratio --ddp_timeout --remove_unused_columns --tf32"
).split()
# The keys of a DeepSpeed config that must say "auto" or agree with an argument, beside the batch and the precision.
_MATCHED_KEYS = {
    "gradient_clipping": ("--max_grad_norm",),
    "optimizer.params.lr": ("--learning_rate",),
    "optimizer.params.betas": ("--adam_beta1", "--adam_beta2"),
    "optimizer.params.eps": ("--adam_epsilon",),
    "optimizer.params.weight_decay": ("--weight_decay",),
    "scheduler.params.warmup_max_lr": ("--learning_rate",),
}
_FEWER_OUTPUTS = (
    "With compute_metrics, give the Trainer a preprocess_logits_for_metrics that returns logits.argmax(-1), or the "
    "logits fill the host in turn. For the loss alone, set prediction_loss_only."
)
_HAS_LIGER = (4, 45)
_KEEPS_NEW_BATCH = (5, 16)  # in 4.57, a checkpoint brings back its own micro batch, and from here on it does not
_SAVES_EVERY = 500
RESUME = "--resume_from_checkpoint"
_ONE_RANK = ("--standalone", "--nproc_per_node", "1")

AUTOMATIC_CONFIG = {
    **dict.fromkeys((TOTAL, MICRO, STEPS, "gradient_clipping"), "auto"),
    "fp16": {"enabled": "auto"},
    "bf16": {"enabled": "auto"},
}
LAUNCH_VARIABLES = ("NPROC_PER_NODE", "NNODES", "NODE_RANK")  # of the programs that pass these on to torchrun
# A script with one of these may take more than its dataclasses show.
_LENIENT_PARSER = (
    r"return_remaining_strings|allow_extra_keys|parse_known_args|fail_with_unknown_args|add_argument|unsloth|"
    r"sys\.argv(?:\[[^]]*\])? *\+?= |sys\.argv\.|del sys\.argv|\(args=|_dataclasses\([^)]|"
    r"parse_dict|class \w+\(\w*Parser\)"
)
_FILE_READER = r"""(?:data_files=|open\(|load_from_disk\(|["'](?:train|validation)["'](?:\] =|:))"""


class Trainer(Framework):
    """This is the base of every framework that is built on the Trainer."""

    name = "HF Trainer"

    defaults: Mapping[str, object] = {
        "--per_device_train_batch_size": 8,
        "--per_device_eval_batch_size": 8,
        "--gradient_accumulation_steps": 1,
        "--dataloader_num_workers": 0,
        "--learning_rate": 5e-5,
        "--max_grad_norm": 1.0,
        "--adam_beta1": 0.9,
        "--adam_beta2": 0.999,
        "--adam_epsilon": 1e-8,
        "--weight_decay": 0.0,
        "--output_dir": "trainer_output",
    }
    batch_flag = "--per_device_train_batch_size"
    evaluation_batch_flags: tuple[str, ...] = ("--per_device_eval_batch_size",)
    accumulation_flag: str | None = "--gradient_accumulation_steps"
    checkpointing_flags: tuple[str, ...] = ("--gradient_checkpointing",)
    workers_flag = "--dataloader_num_workers"
    config_flag = "--deepspeed"
    optimizer_flag = "--optim"
    output_flag = "--output_dir"
    save_interval_flag = "--save_steps"
    evens_out_batches = True
    timeout_flag = "--ddp_timeout"
    shared_flags = SharedFlags(
        checkpointing=("--activation_checkpointing",),
        fused_loss=("--use_liger_kernel",),
        resume_folder=("--resume_from_checkpoint",),
        output_folder=("--output_dir",),
    )

    takes_arguments_file = True
    checks_batch_itself = True
    chooses_offload_optimizer = True
    setting_form = "{key}={value}"
    levers: Mapping[LeverName, Lever] = {
        "fused loss": Lever("--use_liger_kernel", advice=LIGER),
        "small optimizer": Lever("--optim", "paged_adamw_8bit", BITSANDBYTES),
        "evaluation batch": Lever("--per_device_eval_batch_size", 1, "The Trainer's default is 8."),
        "evaluation outputs": Lever("--eval_accumulation_steps", 1, _FEWER_OUTPUTS),
        "loader workers": Lever("--dataloader_num_workers", 1),
    }
    batch_advice = "In the Trainer's arguments these are per_device_train_batch_size and gradient_accumulation_steps."
    checkpointing_advice = "In the Trainer's arguments that is gradient_checkpointing=True."

    phase_end_patterns = (r"'eval_(?:loss|runtime)':",)
    statements = (
        Statement("Number of trainable parameters", f" = {STATED_NUMBER}", ("trainable",)),
        Statement("Instantaneous batch size per device", f" = {STATED_NUMBER}", (MICRO,)),
        Statement("Gradient Accumulation steps", f" = {STATED_NUMBER}", (STEPS,)),
    )
    summary_texts = ("train_runtime",)
    finished_texts: tuple[str, ...] = (
        "'train_runtime':",
        '"train_runtime":',
        "Training completed. Do not forget",
        "***** train metrics *****",
    )
    progress_lines = (ProgressLine("Total optimization steps", r"steps = (?P<total>[\d,]{1,15})"),)
    other_loss_patterns = (r"train_loss {2,80}=",)
    start_patterns: Mapping[str, str] = {"***** Running training *****": r"\bINFO\b"}

    def adapt(self, hints: Hints) -> None:
        """The Trainer leaves the length and the model to the script."""
        self.length_flags = self.length_flags or usual_length_flags(hints)
        self.model_flag = self.model_flag or usual_model_flag(hints)
        if (hints.version("transformers") or _HAS_LIGER) < _HAS_LIGER:
            self.levers = {
                **self.levers,
                "fused loss": Lever(advice=f"transformers 4.45 has use_liger_kernel. {LIGER}"),
            }
        # transformers 5.23 renamed the flag, and takes the old name until version 6.
        has_only_new_name = (hints.version("transformers") or ()) >= (6,)
        if self.checkpointing_flags and (has_only_new_name or hints.given("--activation_checkpointing") is not None):
            self.checkpointing_flags = ("--activation_checkpointing",)

    def is_one_process(self, job: JobConfig) -> bool:
        if not job.command or (job.world_size or job.local_size or 1) > 1:
            return False
        launcher = launcher_of(job.command)
        if launcher and launcher != "accelerate":
            return False
        if not launcher and not self.starts_ranks(job):
            return not {"srun", "mpirun", "mpiexec"} & set(job.command.launcher)
        per_host, hosts = accelerates_layout(job) if launcher else self.layout(job)
        return (per_host or 1) * (hosts or 1) == 1 and (job.typed is not None or per_host == 1)

    def runs_on_cpu(self, job: JobConfig) -> bool:
        return job.is_on("--use_cpu") or job.is_on("--no_cuda")

    def strategy(self, job: JobConfig) -> Strategy | None:
        if job.config_path:
            return "deepspeed"
        return "ddp" if self.batch_flag and self.runs_without_zero(job) else None

    def default_precision(self, job: JobConfig) -> Precision | None:
        return None if job.accelerate or not self.batch_flag else "fp32"

    def runs_without_zero(self, job: JobConfig) -> bool:
        kind = job.accelerate.get("distributed_type") if job.accelerate else "NO"
        switches = [job.launcher_value(flag) for flag in ("--use_deepspeed", "--use_fsdp", "--use_megatron_lm")]
        is_plain = kind in ("NO", False, "MULTI_GPU", "MULTI_CPU") and all(switch is None for switch in switches)
        return is_plain and not job.config_path and not job.is_on("--fsdp")

    def has_fp32_weights(self, job: JobConfig) -> bool | None:
        """Without DeepSpeed, it trains the weights in the precision that the script has loaded them in."""
        return True if job.strategy == "deepspeed" or job.precision == "fp16" else None

    def loss(self, job: JobConfig) -> Loss | None:
        has_pairs_or_rollouts = job.script.mentions("DPOTrainer", "GRPOTrainer", "PPOTrainer", "RewardTrainer")
        return None if has_pairs_or_rollouts else "whole"

    def may_freeze_model(self, job: JobConfig) -> bool:
        return job.script.mentions("peft", "requires_grad")

    def refusals(self, job: JobConfig) -> Iterator[Refusal]:
        config = job.config
        if not config:
            yield from self._refusals_of_accelerates_config(job)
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
        if "zero_optimization" not in config.data:
            yield Refusal(
                "It has no zero_optimization section, which the Trainer needs.",
                Fix("Add a zero_optimization section", "Stage 0 splits nothing, as without the section."),
                with_config_value(job, STAGE, 0),
            )
        if not config.strict:
            yield Refusal(
                "It has comments or a byte order mark. DeepSpeed reads that, but the Trainer reads plain JSON only.",
                Fix("Use it as plain JSON", "The values stay."),
                replace(job, config=replace(config, strict=True)),
            )

    def _refusals_of_accelerates_config(self, job: JobConfig) -> Iterator[Refusal]:
        precision = self._precision_of_accelerate_alone(job)
        if precision and job.strategy == "deepspeed" and not job.config_path:
            yield Refusal(
                f"accelerate gives DeepSpeed {precision}, which is off in the Trainer's arguments.",
                Fix(f"Turn {precision} on", "Or give accelerate the mixed_precision `no`.", effect=RESULT),
                with_option(job, f"--{precision}"),
                fatal=self.starts_ranks(job),  # a script may still change its arguments
            )

    def _precision_of_accelerate_alone(self, job: JobConfig) -> str | None:
        """Without DeepSpeed it holds. With DeepSpeed, the Trainer refuses it."""
        named = job.launcher_value("--mixed_precision") or (job.accelerate and job.accelerate.get("mixed_precision"))
        switches = self.precision_switches(job)
        return str(named) if named in ("fp16", "bf16") and len(switches) == 2 and not any(switches.values()) else None

    def _with_accelerates_precision(self, job: JobConfig) -> JobConfig:
        precision = self._precision_of_accelerate_alone(job)
        return with_option(job, f"--{precision}") if precision else job

    def _config_values(self, job: JobConfig) -> dict[str, object]:
        """It returns the keys of the config that the arguments are known to decide."""
        micro = None if job.is_on("--auto_find_batch_size") else job.count(self.batch_flag)
        steps = job.count(self.accumulation_flag)
        values: dict[str, object] = {MICRO: micro, STEPS: steps}
        if micro and steps and job.data_parallel:
            values[TOTAL] = micro * steps * job.data_parallel
        values |= {f"{name}.enabled": is_on for name, is_on in self.precision_switches(job).items()}
        values |= {key: _numbers(job, flags) for key, flags in _MATCHED_KEYS.items()}
        return {key: value for key, value in values.items() if value is not None}

    def precision_switches(self, job: JobConfig) -> dict[str, bool]:
        """It tells whether fp16 and bf16 are on among the Trainer's arguments, as far as that is known."""
        if not self.batch_flag:  # the arguments could not be read
            return {}
        return {name: job.is_on(f"--{name}") or job.is_on(f"--{name}_full_eval") for name in ("fp16", "bf16")}

    def with_zero(self, job: JobConfig, zero: Zero) -> JobConfig | None:
        """A job that has a config of accelerate gets DeepSpeed there."""
        if not job.accelerate or job.strategy != "ddp" or self._overrides_accelerates_type(job):
            return None
        config = job.accelerate.with_value("distributed_type", "DEEPSPEED")
        edited = with_accelerates_zero(replace(self._with_accelerates_precision(job), accelerate=config), zero)
        if self.is_one_process(job):
            return self.with_launcher_option(edited, "--num_processes", 1)
        return edited

    def _overrides_accelerates_type(self, job: JobConfig) -> bool:
        return job.launcher_value("--multi_gpu") is not None

    def new_config(self, job: JobConfig) -> Document | None:
        if not self.config_flag or (job.accelerate and job.strategy != "ddp"):
            return None
        return Document("ds_config.json", dict(AUTOMATIC_CONFIG))

    def with_deepspeed(self, job: JobConfig) -> JobConfig:
        """Without the variables that a launcher sets, DeepSpeed falls back to MPI."""
        job = self._with_accelerates_precision(job)
        command = job.command
        if not command or not self.is_one_process(job):
            return job
        if launcher_of(command):
            return self.with_launcher_option(job, "--use_deepspeed")
        if any(map(is_python, command.launcher)):
            torchrun: tuple[str, ...] = ("-m", "torch.distributed.run", *_ONE_RANK)
        else:
            torchrun = ("torchrun", *_ONE_RANK, *(() if command.program.endswith(".py") else ("--no_python",)))
        return replace(job, command=replace(command, launcher=(*command.launcher, *torchrun)))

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

    def resuming(self, job: JobConfig) -> Resuming:
        """The Trainer takes the flag, and leaves it to the script to pass it on."""
        found = script_resuming(job, [trainers_loader(job)], [RESUME])
        if not found or (not found.way and not found.edit):
            found = self.resuming_by_flag(job, assurance="possible")
        elif found.way and job.arguments and job.command and not job.command.has("--config"):
            found = replace(found, way=replace(found.way, override_form=None))
        return replace(found, keeps=job.count("--save_total_limit"))

    def resuming_by_flag(self, job: JobConfig, is_automatic: bool = False, **changes: Any) -> Resuming:
        """This is for a program that passes the flag on. An automatic one takes the newest without the flag."""
        value = job.given(RESUME)
        pick = named(value) if is_true(value) else None
        if (value or "").lower() == "true" or (is_automatic and not pick):
            pick = Pick("newest", self.output_folder(job))
        way = replace(trainers_loader(job).way, parts=path_in(RESUME), assurance="certain")
        if job.arguments and changes.get("assurance") == "possible":
            way = replace(way, override_form=None)
        return Resuming(replace(way, **changes), pick=pick, keeps=job.count("--save_total_limit"))

    def save_interval(self, job: JobConfig) -> int | None:
        if (job.option("--save_strategy") or "steps") != "steps" or not self.batch_flag:
            return None
        return job.count("--save_steps") if job.option("--save_steps") else _SAVES_EVERY

    def parser(self, job: JobConfig, packages: Packages) -> Parser | None:
        """A script makes its own parser, from the dataclasses that it names."""
        if not job.command or not job.script.parsed_classes or not job.command.script[0].endswith(".py"):
            return None
        parsers = re.findall(r"(\w*Parser)\(", job.script.source)
        is_lenient = parsers not in (["HfArgumentParser"], ["TrlParser"]) or re.search(
            _LENIENT_PARSER, job.script.source
        )
        return Parser(
            source=job.command.script[0],
            other_keys=("env",),
            other_flags=("--config", *re.findall(r"""["'](--[\w-]+)["']""", job.script.source)),
            # It may read the file in its own way, and for other settings.
            refuses_unknown_keys=job.script.mentions("parse_yaml_file(", "parse_json_file(", "parse_args_and_config("),
            doubt="the script handles its arguments in a way of its own" if is_lenient else None,
        )

    def start(self, job: JobConfig, gpus: int | None, packages: Packages | None) -> Start | None:
        return ALONE

    def inputs(self, job: JobConfig, disk: Disk) -> Iterator[Input | Unlisted]:
        yield from script_inputs(job, "model_name_or_path", r"(?:from_pretrained\(|\bmodel=)")
        yield from script_inputs(job, "dataset_name", r"load_dataset\(")
        yield from script_inputs(job, "data_path", _FILE_READER)
        if not job.given("--dataset_name"):  # the usual scripts then pass these over
            yield from script_inputs(job, "train_file", _FILE_READER, may_be_on_hub=False)
            yield from script_inputs(job, "validation_file", _FILE_READER, may_be_on_hub=False)


def trainers_loader(job: JobConfig) -> Loader:
    """An unknown version is taken for an old one."""
    is_old = (job.version("transformers") or ()) < _KEEPS_NEW_BATCH
    chooses_batch = job.is_on("--auto_find_batch_size")
    way = Way(
        assurance="likely",
        counts_on=True,
        keeps_place=not chooses_batch and not job.is_on("--ignore_data_skip"),
        restores_batch=("trainer_state.json", "train_batch_size") if is_old and not chooses_batch else None,
    )
    keywords = ("resume_from_checkpoint", "model_path")
    return Loader("train", keywords, owner="[Tt]rainer", newest=(True,), trains=True, way=way)


def _numbers(job: JobConfig, flags: tuple[str, ...]) -> float | list[float] | None:
    try:
        numbers = [float(job.option(flag) or "") for flag in flags]
    except ValueError:
        return None
    return numbers[0] if len(numbers) == 1 else numbers


class TrainerScript(Trainer):
    """This is any script that takes the Trainer's arguments."""

    traceback_texts = ("/transformers/trainer.py",)

    @staticmethod
    def loaders(job: JobConfig) -> tuple[Loader, ...]:
        return (
            (trainers_loader(job),)
            if job.script.mentions("transformers", "trl", "train(resume_from_checkpoint=")
            else ()
        )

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
