"""This module knows LLaMA-Factory, which is built on the Trainer and starts torchrun itself."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace

from dstui.job.acceptance import (
    ALONE,
    ARGPARSE,
    LAUNCHED,
    OVERRIDES,
    REFUSED,
    Disk,
    Input,
    Packages,
    Parser,
    Start,
    Unlisted,
)
from dstui.job.activation_memory import Loss
from dstui.job.command import JobCommand
from dstui.job.config import STAGE, JobConfig, Precision, Zero
from dstui.job.edits import with_config_value
from dstui.job.framework import Hints, Refusal, SharedFlags
from dstui.job.frameworks.trainer import LAUNCH_VARIABLES, Trainer
from dstui.job.given_values import inputs_of, plain_json, subcommand_of, values_of
from dstui.job.levers import BITSANDBYTES, FLASH, LIGER, Lever, LeverName
from dstui.job.resuming import Resuming
from dstui.records.diagnosis import SPEED, Fix

_AS_MODULE = ("llamafactory.cli", ("train",))
_REFUSE_STAGE_3 = ("--pure_bf16", "--predict_with_generate", "--pissa_init", "--use_unsloth", "--use_kt")
_REFUSE_DEEPSPEED = ("--use_galore", "--use_apollo")
_OWN_OPTIMIZERS = (*_REFUSE_DEEPSPEED, "--use_badam", "--use_adam_mini", "--use_muon")
# These choose other classes of arguments.
_OTHER_TRAINERS = ("USE_V1", "USE_MCA", "USE_MEGATRON_BRIDGE")
_REMOTE_DATA = ("hf_hub_url", "ms_hub_url", "om_hub_url", "script_url", "cloud_file_name")


class LlamaFactory(Trainer):
    name = "LLaMA-Factory"
    programs = ("llamafactory-cli", "lmf")
    subcommands = ("train",)
    entry_pattern = r"(?:^|/)llamafactory[./](?:launcher|cli)(?:\.py)?$"
    traceback_texts = ("/llamafactory/",)

    defaults: Mapping[str, object] = {
        **Trainer.defaults,
        "--cutoff_len": 2048,
        "--finetuning_type": "lora",
        "--lora_rank": 8,
    }
    model_flag = "--model_name_or_path"
    length_flags = ("--cutoff_len",)
    checkpointing_flags = ()
    no_checkpointing_flag = "--disable_gradient_checkpointing"
    shared_flags = SharedFlags(
        tuning_method=("--finetuning_type",),
        lora_targets=("--lora_target",),
        attention=("--flash_attn",),
        fused_loss=("--enable_liger_kernel",),
        activation_offload=("--use_unsloth", "--use_unsloth_gc"),
        quantisation_bits=("--quantization_bit",),
    )
    launch_variables = ("FORCE_TORCHRUN", *LAUNCH_VARIABLES)
    setting_form = "{key}: {value}"
    trains_language_models = True
    levers: Mapping[LeverName, Lever] = {
        **Trainer.levers,
        "fused loss": Lever("--enable_liger_kernel", advice=LIGER),
        "attention": Lever("--flash_attn", "fa2", FLASH),
        "pixels": Lever("--image_max_pixels", 262144, "For video, lower video_max_pixels and video_maxlen.", "589824"),
        "length": Lever("--cutoff_len", 1024),
        "split model": Lever(advice="In the YAML that is deepspeed: examples/deepspeed/ds_z3_config.json (ZeRO-3)."),
        "offload": Lever(advice="In the YAML that is deepspeed: examples/deepspeed/ds_z3_offload_config.json."),
        "adapters": Lever("--finetuning_type", "lora"),
        "quantisation": Lever("--quantization_bit", 4, BITSANDBYTES, beside=(("--finetuning_type", "lora"),)),
        "preparing workers": Lever("--preprocessing_num_workers", 4, default="1"),
        "streaming": Lever(advice="Set streaming: true and max_steps. Or prepare it once, with tokenized_path."),
    }
    checkpointing_advice = ""

    preparing_patterns = ("Converting format",)

    progress_file_names = ("trainer_log.jsonl",)
    progress_keys = (("current_steps", "total_steps"),)
    launch_texts = (" distributed tasks at: ",)

    @classmethod
    def is_program(cls, command: JobCommand) -> bool:
        return super().is_program(command) or (command.program, command.flags.words[:1]) == _AS_MODULE

    @classmethod
    def recognises(cls, hints: Hints) -> bool:
        if posixpath.basename(hints.command.program) in cls.programs:
            return cls.is_program(hints.command)
        if super().recognises(hints) or hints.has_path("/llamafactory/"):
            return True
        return bool(hints.given("--finetuning_type"))

    def default_precision(self, job: JobConfig) -> Precision | None:
        return "bf16" if job.is_on("--pure_bf16") else super().default_precision(job)

    def has_fp32_weights(self, job: JobConfig) -> bool:
        return job.strategy == "deepspeed" or not job.is_on("--pure_bf16")

    def loss(self, job: JobConfig) -> Loss | None:
        return "whole" if job.given("--stage") in (None, "sft", "pt") else None

    def may_freeze_model(self, job: JobConfig) -> bool:
        """Its own optimizers count too, because they keep less than Adam."""
        is_plain = job.option("--finetuning_type") in ("full", "lora") and not job.is_on("--use_llama_pro")
        return not is_plain or any(map(job.is_on, (*_OWN_OPTIMIZERS, "--use_kt")))

    def allows_zero(self, job: JobConfig, zero: Zero) -> bool:
        if any(map(job.is_on, _REFUSE_DEEPSPEED)):
            return False
        if zero.stage < 3:
            return not job.is_on("--use_badam")
        return not job.quantised and not any(map(job.is_on, _REFUSE_STAGE_3))

    def refusals(self, job: JobConfig) -> Iterator[Refusal]:
        yield from super().refusals(job)
        refused = [flag.lstrip("-") for flag in _REFUSE_STAGE_3 if job.is_on(flag)]
        if refused and job.config and job.setting(STAGE) == "3":
            fix = Fix("Use stage 2", f"Or turn {refused[0]} off.", effect=SPEED)
            yield Refusal(f"LLaMA-Factory refuses {refused[0]} at ZeRO stage 3.", fix, with_config_value(job, STAGE, 2))

    def with_deepspeed(self, job: JobConfig) -> JobConfig:
        """It starts torchrun by itself only for several GPUs."""
        if not job.command or not self.starts_ranks(job) or not self.is_one_process(job):
            return super().with_deepspeed(job)
        return replace(job, command=job.command.with_variables({"FORCE_TORCHRUN": "1", "NPROC_PER_NODE": "1"}))

    def resuming(self, job: JobConfig) -> Resuming:
        stage = job.given("--stage")
        if stage == "ppo" or (stage == "rm" and job.option("--finetuning_type") != "lora"):
            return Resuming(why_not=f"LLaMA-Factory cannot resume its stage {stage} with these settings")
        return self.resuming_by_flag(
            job,
            is_automatic=not job.is_on("--overwrite_output_dir"),
            assurance="certain" if _is_usual_training(job) and stage != "rm" else "possible",
            # With it, the job would delete its trainer_log.jsonl.
            fixed=(("--overwrite_output_dir", False),) if job.is_on("--overwrite_output_dir") else (),
            override_form="{key}={value}" if job.arguments else "{flag} {value}",
        )

    def parser(self, job: JobConfig, packages: Packages) -> Parser | None:
        if not _is_usual_training(job):
            return None
        is_strict = not _is_enabled(job, "ALLOW_EXTRA_ARGS")
        return Parser(
            "llamafactory",
            classes=("llamafactory.hparams.parser._TRAIN_ARGS",),
            flag_style=OVERRIDES if job.arguments else ARGPARSE,
            refuses_unknown_keys=is_strict,
            refuses_unknown_flags=is_strict,
        )

    def inputs(self, job: JobConfig, disk: Disk) -> Iterator[Input | Unlisted]:
        if not _is_usual_training(job) or _is_enabled(job, "USE_RAY"):  # Ray's workers start elsewhere
            return
        yield from inputs_of(job, "model_name_or_path")
        yield from (Input("adapter_name_or_path", path) for path in _names(job, "adapter_name_or_path"))
        tokenised = job.given("--tokenized_path")
        if not tokenised or not disk.exists(tokenised):
            yield from _data_sets(job, disk)

    def start(self, job: JobConfig, gpus: int | None, packages: Packages | None) -> Start | None:
        if _is_enabled(job, "FORCE_TORCHRUN") and subcommand_of(job):
            return LAUNCHED
        if not _is_usual_training(job) or _is_enabled(job, "USE_RAY", "USE_KT"):
            return None
        if not subcommand_of(job):
            return ALONE
        if gpus is None:
            return None
        return LAUNCHED if gpus > 1 else REFUSED

    def launcher_variables(self, gpus: int) -> Mapping[str, str]:
        """It counts no device on a machine without a GPU, so the number is given too."""
        return {"FORCE_TORCHRUN": "1", "NPROC_PER_NODE": str(gpus)}


def _is_enabled(job: JobConfig, *variables: str) -> bool:
    return any(job.variables.get(name, "").lower() in ("true", "y", "1") for name in variables)


def _is_usual_training(job: JobConfig) -> bool:
    """The repository's src/train.py trains as the command does."""
    is_plain_script = job.script.mentions(" run_exp()") and not job.script.mentions("Parser", "argv")
    return (subcommand_of(job) == "train" or is_plain_script) and not _is_enabled(job, *_OTHER_TRAINERS)


def _names(job: JobConfig, key: str) -> list[str]:
    return [name.strip() for value in values_of(job, key) for name in value.split(",") if name.strip()]


def _data_sets(job: JobConfig, disk: Disk) -> Iterator[Input | Unlisted]:
    """A data set's name stands in dataset_info.json, which says where its data is."""
    names = [(key, name) for key in ("dataset", "eval_dataset") for name in _names(job, key)]
    folder = job.given("--dataset_dir") or "data"
    if not names or folder == "ONLINE" or folder.startswith(("REMOTE:", "{")):
        return
    file = posixpath.join(folder, "dataset_info.json")
    yield Input("dataset_dir", file, may_be_on_hub=False)
    text = disk.optional_text(file)
    if text is None:
        return
    listed = plain_json(file, text)
    for key, name in names:
        entry = listed.get(name)
        if entry is None and "$" not in name:
            yield Unlisted(key, name, file, tuple(listed))
        elif isinstance(entry, dict) and "file_name" in entry and entry.keys().isdisjoint(_REMOTE_DATA):
            yield Input("file_name", posixpath.join(folder, str(entry["file_name"])), may_be_on_hub=False, file=file)
