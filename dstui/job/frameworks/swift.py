"""This module knows ms-swift, which is built on the Trainer and starts torchrun itself."""

import math
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from dstui.job.acceptance import ALONE, LAUNCHED, REFUSED, Disk, Input, Packages, Parser, Start, Unlisted
from dstui.job.activation_memory import Loss
from dstui.job.command import as_count
from dstui.job.config import JobConfig, Precision, Zero
from dstui.job.documents import Document
from dstui.job.edits import with_option
from dstui.job.framework import Hints, Layout, SharedFlags
from dstui.job.frameworks.trainer import AUTOMATIC_CONFIG, LAUNCH_VARIABLES, Trainer
from dstui.job.given_values import file_value, subcommand_of, values_of
from dstui.job.launchers.base import devices_in
from dstui.job.levers import BITSANDBYTES, FLASH, Lever, LeverName
from dstui.job.resuming import Resuming

_GLOBAL_BATCH = 16  # the default accumulation is the least that reaches this
_PIXEL_VARIABLES = "Qwen's models also read the variables MAX_PIXELS, VIDEO_MAX_PIXELS and FPS_MAX_FRAMES."
_TUNER_FLAGS = ("--tuner_type", "--train_type", "--sft_type")  # the newest name first
_PRECISIONS: dict[str | None, Precision] = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp16"}

_ARGUMENT_CLASSES = {"sft": "SftArguments", "pt": "SftArguments", "rlhf": "RLHFArguments"}
_REGISTERING_FLAGS = ("--external_plugins", "--custom_register_path", "--custom_dataset_info", "--use_ray")


def _preset(name: str, stage: int, *offloaded: str) -> tuple[str, Document]:
    zero: dict[str, object] = {"stage": stage, **{f"offload_{part}": {"device": "cpu"} for part in offloaded}}
    if stage == 3:
        zero["stage3_gather_16bit_weights_on_model_save"] = True
    return name, Document(name, {**AUTOMATIC_CONFIG, "zero_optimization": zero}, is_preset=True)


class Swift(Trainer):
    name = "ms-swift"
    programs = ("swift",)
    subcommands = ("sft", "pt", "rlhf")
    entry_pattern = r"(?:^|/)swift[./]cli[./](?:sft|pt|rlhf)(?:\.py)?$"
    traceback_texts = ("/swift/cli/", "/swift/trainers/")

    defaults: Mapping[str, object] = {
        "--per_device_train_batch_size": 1,
        "--per_device_eval_batch_size": 1,
        "--dataloader_num_workers": 1,
        "--lora_rank": 8,
        "--lora_dropout": 0.05,
    }
    length_flags = ("--max_length",)  # by default it is the model's own
    model_flag = "--model"
    follows_accumulation_flags = ("--steps_per_generation",)
    shared_flags = SharedFlags(attention=("--attn_impl",), quantisation_bits=("--quant_bits",))
    config_presets: Mapping[str, Document] = dict(
        [
            *(_preset(f"zero{stage}", stage) for stage in range(4)),
            _preset("zero2_offload", 2, "optimizer"),
            _preset("zero3_offload", 3, "optimizer", "param"),
        ]
    )
    setting_form = "--{key} {value}"
    host_flags = ("--offload_model", "--offload_optimizer")
    trains_language_models = True
    levers: Mapping[LeverName, Lever] = {
        **Trainer.levers,
        "attention": Lever("--attn_impl", "flash_attn", FLASH),
        "pixels": Lever("--max_pixels", 1003520, _PIXEL_VARIABLES),
        "length": Lever("--max_length", 2048),
        "split sequences": Lever("--sequence_parallel_size", 2, "It needs flash attention."),
        "split model": Lever(advice="In ms-swift that is --deepspeed zero3 (ZeRO-3), with NPROC_PER_NODE set."),
        "offload": Lever(advice="In ms-swift that is --deepspeed zero3_offload."),
        "adapters": Lever(advice="In ms-swift that is --tuner_type lora, or --train_type lora in version 3."),
        "quantisation": Lever("--quant_bits", 4, BITSANDBYTES, beside=(("--quant_method", "bnb"),)),
        "evaluation batch": Lever("--per_device_eval_batch_size", 1),
        "generation": Lever(advice="In ms-swift, lower --max_completion_length or --num_generations."),
        "engine share": Lever("--vllm_gpu_memory_utilization", 0.5, default="0.9"),
        "engine sleep": Lever("--sleep_level", 1, beside=(("--offload_model", True), ("--offload_optimizer", True))),
        "engine split": Lever(advice="Raise --vllm_tensor_parallel_size, or run `swift rollout` on GPUs of its own."),
        "preparing workers": Lever("--dataset_num_proc", 4, default="1"),
        "streaming": Lever(advice="Give --lazy_tokenize true, or --streaming true with --max_steps."),
    }
    checkpointing_advice = ""
    launch_variables = (*LAUNCH_VARIABLES, "CUDA_VISIBLE_DEVICES")  # it spreads a rank over the GPUs that are left

    progress_file_names = ("logging.jsonl",)
    progress_keys = (("global_step/max_steps", "global_step/max_steps"),)
    finished_texts = ("] last_model_checkpoint: ",)
    launch_texts = ("run sh: `",)

    def adapt(self, hints: Hints) -> None:
        super().adapt(hints)
        self.checkpointing_flags = ("--gradient_checkpointing",)
        is_on = hints.given("--no_gradient_checkpointing") is None
        self.defaults = {**self.defaults, "--gradient_checkpointing": is_on}
        if hints.given("--rlhf_type") == "grpo":
            self.defaults = {**self.defaults, "--gradient_accumulation_steps": 1, "--max_completion_length": 512}
            self.length_flags = ("--max_completion_length",)
            self.evaluation_batch_flags = ()  # it must stay a multiple of the generations for each prompt

    def default(self, job: JobConfig, flag: str) -> object:
        if flag != self.accumulation_flag or flag in self.defaults:
            return super().default(job, flag)
        per_host, hosts = self.layout(job)
        ranks = job.world_size or (per_host or 1) * (hosts or 1)
        return math.ceil(_GLOBAL_BATCH / (job.count(self.batch_flag) or 1) / ranks)

    def output_folder(self, job: JobConfig) -> str | None:
        """Each run writes into a new folder below it, such as v0-20260101-120000."""
        model = self.model_name(job)
        return job.given("--output_dir") or (model and f"output/{posixpath.basename(model.rstrip('/'))}")

    def layout(self, job: JobConfig) -> Layout:
        per_host, hosts = super().layout(job)
        return per_host or 1, hosts

    def default_precision(self, job: JobConfig) -> Precision | None:
        """Without the flag, it is that of the model's config.json."""
        dtype = job.given("--torch_dtype")
        if dtype == "float32" and job.given("--fp16") is not None:  # it is off, or it would have decided
            return "fp32"
        return _PRECISIONS.get(dtype)

    def precision_switches(self, job: JobConfig) -> dict[str, bool]:
        return {name: job.is_on(f"--{name}") for name in ("fp16", "bf16") if job.given(f"--{name}") is not None}

    def loss(self, job: JobConfig) -> Loss | None:
        is_plain = subcommand_of(job) != "rlhf" and not job.given("--rlhf_type")
        return "whole" if is_plain and job.given("--task_type") in (None, "causal_lm") else None

    def may_use_lora(self, job: JobConfig) -> bool:
        return self._tuner(job) == "lora"

    def may_freeze_model(self, job: JobConfig) -> bool:
        """It freezes a multimodal model's vision tower by default, and may spread a model over several GPUs."""
        return True

    def _tuner(self, job: JobConfig) -> str:
        return next(filter(None, map(job.given, _TUNER_FLAGS)), "lora")

    def allows_zero(self, job: JobConfig, zero: Zero) -> bool:
        """With two GPUs or more for each rank it spreads the model by `device_map`, which DeepSpeed refuses."""
        visible = devices_in(job.variable("CUDA_VISIBLE_DEVICES")) or []
        ranks = job.local_size or as_count(job.variable("NPROC_PER_NODE")) or 1
        return len(visible) < 2 * ranks and not job.is_on("--use_galore")

    def with_deepspeed(self, job: JobConfig) -> JobConfig:
        if not job.command or not self.starts_ranks(job) or not self.is_one_process(job):
            return super().with_deepspeed(job)
        first_gpu = (job.variable("CUDA_VISIBLE_DEVICES") or "0").partition(",")[0]  # it refuses more than its ranks
        values = {"NPROC_PER_NODE": "1", "CUDA_VISIBLE_DEVICES": first_gpu}
        return replace(job, command=job.command.with_variables(values))

    def from_fp16_to_bf16(self, job: JobConfig) -> JobConfig:
        edited = super().from_fp16_to_bf16(job) if self.precision_switches(job) else job
        return with_option(edited, "--torch_dtype", "bfloat16")

    def resuming(self, job: JobConfig) -> Resuming:
        """With `add_version`, the new attempt saves into a folder of its own."""
        fixed = (("--resume_only_model", False),) if job.is_on("--resume_only_model") else ()
        found = self.resuming_by_flag(job, fixed=fixed)
        has_own_folder = job.given("--add_version") is None or job.is_on("--add_version")
        return replace(found, overwrites=False, keeps=None) if has_own_folder else found

    def parser(self, job: JobConfig, packages: Packages) -> Parser | None:
        name = _ARGUMENT_CLASSES.get(_method(job))
        if not name:
            return None
        is_strict = not job.is_on("--ignore_args_error")
        is_before_4 = not packages.module_file("swift.arguments")
        return Parser(
            "ms-swift",
            classes=(
                f"swift.llm.argument.{name.replace('Sft', 'Train')}" if is_before_4 else f"swift.arguments.{name}",
            ),
            other_keys=("ENV",),
            other_flags=("--config",) if "'--config'" in packages.source("swift.cli.main") else (),
            keys_become_flags=True,
            refuses_unknown_keys=is_strict,
            refuses_unknown_flags=is_strict,
        )

    def inputs(self, job: JobConfig, disk: Disk) -> Iterator[Input | Unlisted]:
        if _method(job) not in _ARGUMENT_CLASSES:
            return
        # A plugin may register any name, and Ray's workers start elsewhere.
        is_needed = not any(job.is_on(flag) for flag in _REGISTERING_FLAGS)
        for key in ("model", "adapters", "dataset", "val_dataset", "cached_dataset"):
            for value in values_of(job, key, is_list=key != "model"):
                yield Input(key, _without_selection(value, disk), is_needed=is_needed)

    def start(self, job: JobConfig, gpus: int | None, packages: Packages | None) -> Start | None:
        """Without a launcher it spreads the model over all GPUs, which DeepSpeed cannot train."""
        if subcommand_of(job) not in _ARGUMENT_CLASSES or job.is_on("--use_ray"):
            return None
        in_file = file_value(job, "ENV")
        names = {*job.variables, *(in_file if isinstance(in_file, dict) else ())}
        if "NPROC_PER_NODE" in names or "NNODES" in names:
            return LAUNCHED
        if "LOCAL_RANK" in names or job.given("--rlhf_type") in ("grpo", "gkd"):  # these may set the variables
            return None
        return REFUSED if gpus and gpus > 1 else ALONE

    def launcher_variables(self, gpus: int) -> Mapping[str, str]:
        return {"NPROC_PER_NODE": str(gpus)}


def _method(job: JobConfig) -> str:
    """It follows the program, or is the name of the module that a launcher runs."""
    module = job.command.program.removesuffix(".py") if job.command else ""
    return subcommand_of(job) or re.split("[./]", module)[-1]


def _without_selection(value: str, disk: Disk) -> str:
    """The whole form is `hf::name:subset/subset#count`."""
    for pattern in (r"(?i)^(?:hf|ms)::", r"#\d+$", ":(?!//).*"):
        if not disk.exists(value):
            value = re.sub(pattern, "", value)
    return value.strip()
