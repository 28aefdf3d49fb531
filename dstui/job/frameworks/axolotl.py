"""This module knows Axolotl, which is built on the Trainer and has its own names for the settings."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from dstui.job.acceptance import ALONE, ARGPARSE, DASHED, LAUNCHED, Disk, Input, Packages, Parser, Start, Unlisted
from dstui.job.activation_memory import Loss
from dstui.job.command import JobCommand
from dstui.job.config import JobConfig, Precision, Strategy, Zero
from dstui.job.flags import Flags, UnclearEditError
from dstui.job.framework import Hints, Layout, SharedFlags
from dstui.job.frameworks.trainer import Trainer
from dstui.job.given_values import entries_of, inputs_of, subcommand_of, texts_in, values_of
from dstui.job.layouts import accelerates_layout, torchruns_layout
from dstui.job.levers import BITSANDBYTES, FLASH, NONE, Lever, LeverName
from dstui.job.resuming import Resuming

_REFUSES_DEEPSPEED = "muon|polora|q_galore|flash_"  # in the name of an optimizer
_KEPT_CHECKPOINTS = 4
_OWN_LAUNCHER_OPTIONS = ("--num_processes", "--main_process_port")  # the others follow a bare --


class Axolotl(Trainer):
    name = "Axolotl"
    programs = ("axolotl",)
    subcommands = ("train",)
    entry_pattern = r"(?:^|/)axolotl[./]cli[./]train(?:\.py)?$"
    traceback_texts = ("/axolotl/cli/", "/axolotl/train.py")

    defaults: Mapping[str, object] = {
        "--micro_batch_size": 1,
        "--gradient_accumulation_steps": 1,
        "--sequence_len": 512,
        "--output_dir": "./model-out",
    }
    batch_flag = "--micro_batch_size"
    evaluation_batch_flags = ("--eval_batch_size",)  # by default it is the micro batch
    length_flags = ("--sequence_len",)
    model_flag = "--base_model"
    optimizer_flag = "--optimizer"
    shared_flags = SharedFlags(
        sequence_parallel=("--context_parallel_size", "--sequence_parallel_degree"),
        attention=("--flash_attention", "--eager_attention"),
        fused_loss=("--liger_fused_linear_cross_entropy", "--cut_cross_entropy", "--chunked_cross_entropy"),
    )

    setting_form = "{key}: {value}"
    trains_language_models = True
    levers: Mapping[LeverName, Lever] = {
        **Trainer.levers,
        "fused loss": Lever(advice="In the YAML, set chunked_cross_entropy: true, unless a plugin fuses the loss."),
        "attention": Lever(advice=f"In the YAML, set flash_attention: true, or attn_implementation. {FLASH}"),
        "pixels": Lever(advice="In the YAML, set a lower image_size."),
        "length": Lever("--sequence_len", 2048),
        "split model": Lever(advice="In the YAML that is deepspeed: deepspeed_configs/zero3_bf16.json (ZeRO-3)."),
        "small optimizer": Lever("--optimizer", "paged_adamw_8bit", BITSANDBYTES),
        "adapters": Lever(advice="In the YAML, set adapter: lora, lora_r, lora_alpha and lora_target_linear: true."),
        "quantisation": Lever(advice="In the YAML, set adapter: qlora and load_in_4bit: true."),
        "evaluation batch": Lever("--eval_batch_size", 1),
        "evaluation outputs": NONE,
        "preparing workers": Lever(advice="In the YAML, set dataset_num_proc: 4 (dataset_processes in old versions)."),
        "streaming": Lever(advice="Run `axolotl preprocess` on the YAML first, with a dataset_prepared_path."),
    }
    batch_advice = "In Axolotl's YAML these are micro_batch_size and gradient_accumulation_steps."
    checkpointing_advice = "Set gradient_checkpointing: true in the YAML."

    finished_texts = ("Training Completed!!!", "Training completed! Saving")

    def adapt(self, hints: Hints) -> None:
        if hints.given("--batch_size"):  # it refuses that beside an accumulation
            self.accumulation_flag = None

    def arguments_files(self, command: JobCommand) -> list[str]:
        """The YAML may stand anywhere among its own options."""
        words = _own_words(command)
        for before, word in zip(("", *words), words, strict=False):
            if word.endswith((".yaml", ".yml")) and not word.startswith("-") and before not in ("--cloud", "--sweep"):
                return [word]
        return []

    def strategy(self, job: JobConfig) -> Strategy | None:
        return "fsdp" if job.given("--fsdp_config") else super().strategy(job)

    def runs_without_zero(self, job: JobConfig) -> bool:
        return not job.given("--fsdp_config") and super().runs_without_zero(job)

    def default_precision(self, job: JobConfig) -> Precision | None:
        """Its default, "auto", is bf16 on every GPU that has it."""
        return "bf16" if job.arguments and job.given("--bf16") is None else super().default_precision(job)

    def precision_switches(self, job: JobConfig) -> dict[str, bool]:
        return {}

    def loss(self, job: JobConfig) -> Loss | None:
        return None if job.given("--rl") or job.is_on("--reward_model") else "whole"

    def may_use_lora(self, job: JobConfig) -> bool:
        return job.given("--adapter") in ("lora", "qlora")

    def may_freeze_model(self, job: JobConfig) -> bool:
        flags = ("--unfrozen_parameters", "--plugins", "--lisa_n_layers", "--tensor_parallel_size", "--device_map")
        return not job.arguments or any(job.given(flag) for flag in flags)

    def allows_zero(self, job: JobConfig, zero: Zero) -> bool:
        uses_relora = job.is_on("--relora") or job.is_on("--relora_steps")
        return not uses_relora and not re.match(_REFUSES_DEEPSPEED, job.given("--optimizer") or "")

    # `axolotl train` runs accelerate or torchrun, with the options that follow a bare --.

    def _launcher(self, job: JobConfig) -> str:
        return (job.command and job.command.value("--launcher")) or "accelerate"

    def launcher_value(self, job: JobConfig, flag: str) -> str | None:
        if not job.command or not self.starts_ranks(job):
            return super().launcher_value(job, flag)
        value = _passed_on(job.command).value(flag)
        return job.command.value(flag) if value is None and flag in _OWN_LAUNCHER_OPTIONS else value

    def with_launcher_option(self, job: JobConfig, flag: str, value: object = True) -> JobConfig:
        command = job.command
        if not command or not self.starts_ranks(job):
            return super().with_launcher_option(job, flag, value)
        try:
            options = _passed_on(command).with_value(flag, value)
        except UnclearEditError as error:
            return replace(job, command=command.with_doubt(f"set {flag}", str(error)))
        script = (command.script[0], *_own_words(command), "--", *options.words)
        return replace(job, command=replace(command, script=script))

    def runs_accelerate(self, job: JobConfig) -> bool:
        return self.starts_ranks(job) and self._launcher(job) == "accelerate"

    def layout(self, job: JobConfig) -> Layout:
        if self._launcher(job) == "torchrun":
            per_host, hosts = torchruns_layout(job)
            return per_host if job.launcher_value("--nproc_per_node") else 1, hosts
        return accelerates_layout(job) if self.runs_accelerate(job) else (1, 1)

    def port_option(self, job: JobConfig) -> str | None:
        return {"accelerate": "--main_process_port", "torchrun": "--master_port"}.get(self._launcher(job))

    def with_zero(self, job: JobConfig, zero: Zero) -> JobConfig | None:
        """Its own key `deepspeed` takes the place of accelerate's config."""
        return None

    def with_deepspeed(self, job: JobConfig) -> JobConfig:
        if not job.command or not self.starts_ranks(job) or not self.is_one_process(job):
            return super().with_deepspeed(job)
        if self._launcher(job) == "python":
            return replace(job, command=job.command.with_flag("--launcher", "torchrun"))
        return self.with_launcher_option(job, "--use_deepspeed") if self.runs_accelerate(job) else job

    def resuming(self, job: JobConfig) -> Resuming:
        """Words after a bare -- go to the launcher."""
        ends_in_own_words = job.command and "--" not in job.command.script
        form = "--resume-from-checkpoint {value}" if subcommand_of(job) else "{flag}={value}"
        is_automatic = job.is_on("--auto_resume_from_checkpoints")
        found = self.resuming_by_flag(job, is_automatic, override_form=form if ends_in_own_words else None)
        return replace(found, keeps=found.keeps or _KEPT_CHECKPOINTS)

    def save_interval(self, job: JobConfig) -> int | None:
        return job.count("--save_steps")

    def parser(self, job: JobConfig, packages: Packages) -> Parser | None:
        """It drops a key that it does not know, and hands such a flag to its launcher."""
        subcommand = subcommand_of(job)
        if not job.arguments or subcommand not in (None, "train"):
            return None
        is_forwarding = subcommand == "train" and job.given("--launcher") != "python" and not job.is_on("--use_ray")
        return Parser(
            "axolotl",
            classes=("axolotl.utils.schemas.config.AxolotlInputConfig",),
            plugins=tuple(f"{plugin}.get_input_args" for plugin in values_of(job, "plugins")),
            other_flags=tuple(packages.long_options("axolotl.cli.main")),
            flag_classes=("axolotl.cli.args.TrainerCliArgs",),
            flag_style=DASHED if subcommand else ARGPARSE,
            flags_go_to=("accelerate.commands.launch", "torch.distributed.run") if is_forwarding else (),
            refuses_unknown_keys=False,
            refuses_unknown_flags=is_forwarding,
        )

    def inputs(self, job: JobConfig, disk: Disk) -> Iterator[Input | Unlisted]:
        if job.given("--cloud") or job.given("--sweep") or job.is_on("--use_ray"):
            return
        yield from inputs_of(job, "base_model")
        prepared = job.given("--dataset_prepared_path")
        is_needed = not (prepared and disk.exists(prepared)) and not values_of(job, "plugins")
        for key in ("datasets", "test_datasets"):
            entries = [entry for entry in entries_of(job, key) if entry.get("type") != "_synthetic"]
            for path in texts_in([entry.get("path") for entry in entries]):
                yield Input(key, path, is_needed=is_needed)

    def start(self, job: JobConfig, gpus: int | None, packages: Packages | None) -> Start | None:
        """Recent versions give a single process the variables of a rank. Older ones leave that to accelerate."""
        if subcommand_of(job) not in (None, "train") or job.given("--cloud") or job.is_on("--use_ray"):
            return None
        source = packages.source("axolotl.utils.trainer") if packages else ""
        if job.given("--launcher") == "torchrun" or "auto_mpi_discovery" in source:
            return LAUNCHED
        is_plain = not subcommand_of(job) or job.given("--launcher") == "python"
        return ALONE if is_plain and source and "LOCAL_RANK" not in source else None


def _own_words(command: JobCommand) -> tuple[str, ...]:
    words = command.flags.words
    return words[: words.index("--")] if "--" in words else words


def _passed_on(command: JobCommand) -> Flags:
    return Flags(command.flags.words[len(_own_words(command)) + 1 :])
