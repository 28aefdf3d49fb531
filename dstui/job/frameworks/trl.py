"""This module knows TRL: its `trl` command, and scripts that parse its configs."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from dstui.job.acceptance import ALONE, LAUNCHED, Disk, Input, Packages, Parser, Start, Unlisted
from dstui.job.activation_memory import Loss
from dstui.job.config import JobConfig, Precision
from dstui.job.documents import Document
from dstui.job.edits import with_option
from dstui.job.framework import Hints, Layout, SharedFlags
from dstui.job.frameworks.trainer import Trainer, TrainerScript
from dstui.job.given_values import entries_of, file_value, given_names, inputs_of, subcommand_of, texts_in
from dstui.job.layouts import accelerates_layout, torchruns_layout
from dstui.job.levers import BITSANDBYTES, FLASH, Lever, LeverName
from dstui.job.resuming import Resuming
from dstui.records.diagnosis import Fix

_CONFIG_CLASS = r"(SFT|DPO|GRPO|RLOO|KTO|ORPO|CPO|Reward|Distillation)Config"
_GENERATING = ("grpo", "rloo", "distillation")
_CUT_AT_1024 = ("sft", "dpo", "kto", "reward")
_LEARNING_RATES = {"sft": 2e-5, "dpo": 1e-6, "grpo": 1e-6}
# These are the first versions with each behaviour. An unknown version is taken for a new one.
_BF16_BY_DEFAULT = (0, 19)
_CHECKPOINTING_BY_DEFAULT = (0, 22)
_FP32_BY_DEFAULT = (0, 29)
_PRESENT_DEFAULTS = (1, 0)
_CHUNKED_BY_DEFAULT = (1, 7)
_ALWAYS_CHUNKED = (1, 20)
_MAY_RESUME = (1, 10)  # the scripts of 1.9 ignore the flag, and those of 1.20 pass it on
_STARTS_TORCHRUN = (1, 20)

_TORCHRUN_OPTIONS = ("--nproc_per_node", "--nnodes", "--master_port", "--rdzv_endpoint", "--standalone")
_ACCELERATE_OPTIONS = (
    "--config_file --num_processes --num_machines --main_process_port --gpu_ids --mixed_precision --multi_gpu "
    "--use_deepspeed --use_fsdp"
).split()
# `trl` takes these for itself, and does not pass them on to accelerate.
_OWN_OPTIONS = ("--gradient_accumulation_steps",)
_COMMAND_MODULE = "trl.cli.commands.training"
_TORCHRUN = "torch.distributed.run"
_FILE_FORMATS = ("json", "csv", "parquet", "text", "arrow")  # as a data set's path, they mean local files
_MODEL_LEVERS: Mapping[LeverName, Lever] = {
    "attention": Lever("--attn_implementation", "flash_attention_2", FLASH),
    "adapters": Lever("--use_peft"),
    "quantisation": Lever("--load_in_4bit", advice=BITSANDBYTES, beside=(("--use_peft", True),)),
}


def _preset(name: str, kind: str, **deepspeed: object) -> tuple[str, Document]:
    data: dict[str, object] = {
        "compute_environment": "LOCAL_MACHINE",
        "distributed_type": kind,
        "mixed_precision": "bf16",
        "num_machines": 1,
        "num_processes": 8,
        "use_cpu": False,
    }
    if deepspeed:
        data["deepspeed_config"] = deepspeed
    return name, Document(name, data, is_preset=True)


class Trl(Trainer):
    name = "TRL"
    programs = ("trl",)
    subcommands = ("sft", "dpo", "grpo", "rloo", "kto", "reward", "distillation")
    entry_pattern = r"(?:^|/)trl[./]scripts[./]\w+"
    traceback_texts = ("/trl/trainer/",)

    model_flag: str | None = "--model_name_or_path"
    follows_accumulation_flags = ("--steps_per_generation",)
    shared_flags = SharedFlags(activation_offload=("--activation_offloading",))
    accelerate_presets: Mapping[str, Document] = dict(
        [
            _preset("single_gpu", "NO"),
            _preset("multi_gpu", "MULTI_GPU"),
            _preset("fsdp1", "FSDP"),
            _preset("fsdp2", "FSDP"),
            _preset("zero1", "DEEPSPEED", zero_stage=1, gradient_accumulation_steps=1),
            _preset("zero2", "DEEPSPEED", zero_stage=2),
            _preset("zero3", "DEEPSPEED", zero_stage=3, zero3_save_16bit_model=True),
        ]
    )

    trains_language_models = True
    levers: Mapping[LeverName, Lever] = {
        **Trainer.levers,
        "length": Lever(advice="In TRL's config, lower max_length, or max_completion_length where it generates."),
        "generation": Lever(advice="In TRL's config, lower max_completion_length or num_generations."),
        "engine share": Lever("--vllm_gpu_memory_utilization", 0.3),
        "engine sleep": Lever("--vllm_enable_sleep_mode"),
        "engine split": Lever(advice="Raise vllm_tensor_parallel_size, or run `trl vllm-serve` on GPUs of its own."),
        "reference model": Lever("--precompute_ref_log_probs"),
        "preparing workers": Lever("--dataset_num_proc", 4, default="1"),
    }
    checkpointing_advice = "Since TRL 0.22 it is on, unless the config sets gradient_checkpointing to false."

    method: str | None = None  # None for a script that does not show which config it parses

    @classmethod
    def recognises(cls, hints: Hints) -> bool:
        if super().recognises(hints) or cls._method(hints):
            return True
        is_unread = hints.script.takes_trainer_flags is None
        return is_unread and hints.has_path("/trl/trainer/") and TrainerScript.recognises(hints)

    @classmethod
    def _method(cls, hints: Hints) -> str | None:
        command = hints.command
        if cls.is_program(command):
            return "".join(command.flags.words[:1])
        if cls.is_entry(command):
            return posixpath.basename(command.program.removesuffix(".py").replace(".", "/"))
        for name in hints.script.parsed_classes:
            if (found := re.fullmatch(_CONFIG_CLASS, name)) and hints.script.mentions("trl"):
                return found[1].lower()
        return None

    def adapt(self, hints: Hints) -> None:
        self.method = self._method(hints)
        is_own = self.is_program(hints.command) or self.is_entry(hints.command)
        has_model_config = is_own or "ModelConfig" in hints.script.parsed_classes
        if not has_model_config:
            self.model_flag = None
        else:
            self.levers = {**self.levers, **_MODEL_LEVERS}
        if self.method in _GENERATING:
            self.length_flags = ("--max_completion_length",)
            self.evaluation_batch_flags = ()  # it must stay a multiple of the generations for each prompt
        elif self.method in _CUT_AT_1024:
            self.length_flags = (hints.first_given("--max_seq_length") or "--max_length",)
        super().adapt(hints)
        self.defaults = self._defaults(hints, has_model_config)

    def _defaults(self, hints: Hints, has_model_config: bool) -> dict[str, object]:
        defaults = {flag: value for flag, value in Trainer.defaults.items() if flag != "--learning_rate"}
        if not self.method:
            return defaults
        version = hints.version("trl") or _STARTS_TORCHRUN
        if version >= _BF16_BY_DEFAULT:
            defaults["--bf16"] = not hints.is_on("--fp16")
        if version >= _CHECKPOINTING_BY_DEFAULT:
            defaults[self.checkpointing_flags[0]] = hints.given("--no_gradient_checkpointing") is None
        if version >= _PRESENT_DEFAULTS:
            defaults["--learning_rate"] = _LEARNING_RATES.get(self.method)
            defaults["--max_length"] = 1024
        if hints.version("trl"):
            defaults["--max_completion_length"] = 512 if version >= _STARTS_TORCHRUN else None
        if has_model_config:
            defaults |= {"--use_peft": False, "--lora_r": 16, "--lora_dropout": 0.05}
            defaults["--lora_target_modules"] = "q_proj v_proj"  # as peft chooses for most models
            defaults["--dtype"] = "float32" if version >= _FP32_BY_DEFAULT else None
        return defaults

    def default_precision(self, job: JobConfig) -> Precision | None:
        return super().default_precision(job) if self.method else None

    def precision_switches(self, job: JobConfig) -> dict[str, bool]:
        return super().precision_switches(job) if self.method else {}

    def loss(self, job: JobConfig) -> Loss | None:
        if self.method != "sft":
            return None
        version = job.version("trl") or _STARTS_TORCHRUN
        default = "chunked_nll" if version >= _CHUNKED_BY_DEFAULT else "nll"
        is_chunked = version >= _ALWAYS_CHUNKED or (job.given("--loss_type") or default) == "chunked_nll"
        return "chunked" if is_chunked else "whole"

    def loads_in_fp32(self, job: JobConfig) -> bool:
        return job.option("--dtype") == "float32"

    def has_fp32_weights(self, job: JobConfig) -> bool | None:
        return self.loads_in_fp32(job) or super().has_fp32_weights(job)

    # `trl` passes the options that are not its own on to accelerate, or in new versions to torchrun.

    def launcher_value(self, job: JobConfig, flag: str) -> str | None:
        if not self.starts_ranks(job):
            return super().launcher_value(job, flag)
        if flag == "--config_file":
            return job.given("--accelerate_config") or job.given(flag)
        return None if flag in _OWN_OPTIONS else job.given(flag)

    def with_launcher_option(self, job: JobConfig, flag: str, value: object = True) -> JobConfig:
        if not job.command or not self.starts_ranks(job):
            return super().with_launcher_option(job, flag, value)
        if flag == "--config_file" and not job.given(flag):
            flag = "--accelerate_config"
        if job.given(flag) is None:  # a switch in the YAML would reach the launcher with a value
            return replace(job, command=job.command.with_flag(flag, value))
        return with_option(job, flag, value)

    def runs_accelerate(self, job: JobConfig) -> bool:
        """Without any option, a new version does so only if accelerate has a default config, which is then read."""
        return self.starts_ranks(job) and not self._has_any(job, _TORCHRUN_OPTIONS)

    def _has_any(self, job: JobConfig, flags: Sequence[str]) -> bool:
        return any(job.launcher_value(flag) is not None for flag in flags)

    def _takes_torchruns_options(self, job: JobConfig) -> bool:
        if self._has_any(job, _TORCHRUN_OPTIONS):
            return True
        if job.accelerate or self._has_any(job, _ACCELERATE_OPTIONS):
            return False
        return (job.version("trl") or ()) >= _STARTS_TORCHRUN

    def layout(self, job: JobConfig) -> Layout:
        return accelerates_layout(job) if self.runs_accelerate(job) else torchruns_layout(job)

    def port_option(self, job: JobConfig) -> str:
        return "--master_port" if self._takes_torchruns_options(job) else "--main_process_port"

    def with_deepspeed(self, job: JobConfig) -> JobConfig:
        if not self.starts_ranks(job) or not self.is_one_process(job):
            return super().with_deepspeed(job)
        if self._takes_torchruns_options(job):
            return self.with_launcher_option(job, "--nproc_per_node", 1)
        return self.with_launcher_option(self.with_launcher_option(job, "--use_deepspeed"), "--num_processes", 1)

    def resuming(self, job: JobConfig) -> Resuming:
        if not job.command or job.script.source or not (self.is_program(job.command) or self.is_entry(job.command)):
            return super().resuming(job)
        version = job.version("trl")
        if not version or version >= _MAY_RESUME:
            is_sure = version and version >= _STARTS_TORCHRUN
            return self.resuming_by_flag(job, assurance="certain" if is_sure else "possible")
        why = f"the scripts of TRL {job.versions['trl']} ignore --resume_from_checkpoint, and would start over"
        cure = f"upgrade TRL, or run a copy of its {self.method}.py that passes the flag to trainer.train()"
        edit = Fix("Use a TRL that can resume", f"{why[0].upper()}{why[1:]}: {cure}.")
        return Resuming(why_not=f"{why}: {cure}", edit=edit, counts_on=True, keeps=job.count("--save_total_limit"))

    def parser(self, job: JobConfig, packages: Packages) -> Parser | None:
        """The command hands all that it does not know to a launcher, which refuses it."""
        subcommand = subcommand_of(job)
        if not job.command or not (subcommand or self.is_entry(job.command)):
            return super().parser(job, packages)
        script = packages.module_file(f"trl.scripts.{self.method}")
        if not script or self.method not in self.subcommands:
            return None
        # Older versions do so for sft alone, and the other commands ignore it or leave it to the script.
        forwards = bool(subcommand and packages.module_file(_COMMAND_MODULE))
        forwards |= subcommand == "sft" and "parse_args(launch_args" in packages.source("trl.cli")
        launchers = ("accelerate.commands.launch", _TORCHRUN)
        return Parser(
            "trl",
            source=job.command.program if job.script.parsed_classes else script,
            other_keys=("env",),
            other_flags=("--config", "--accelerate_config"),
            flags_go_to=launchers,
            keys_go_to=launchers,
            doubt=None if forwards else "TRL may here ignore what it does not know",
        )

    def inputs(self, job: JobConfig, disk: Disk) -> Iterator[Input | Unlisted]:
        if not subcommand_of(job):
            yield from super().inputs(job, disk)
            return
        yield from inputs_of(job, "model_name_or_path")
        mixture = entries_of(job, "datasets")
        if not mixture:
            yield from inputs_of(job, "dataset_name")
        for entry in mixture:
            if entry.get("path") in _FILE_FORMATS:
                files = texts_in(entry.get("data_files")) if not entry.get("data_dir") else []
                yield from (Input("data_files", path, may_be_on_hub=False) for path in files)
            else:
                yield from (Input("datasets", path) for path in texts_in(entry.get("path")))

    def start(self, job: JobConfig, gpus: int | None, packages: Packages | None) -> Start | None:
        """With one device and no option for a launcher, the command runs its script as a plain child."""
        if not subcommand_of(job):
            return ALONE
        if job.accelerate and job.accelerate.get("distributed_type") == "DEEPSPEED":
            return LAUNCHED
        if job.launcher_value("--use_deepspeed") is not None:
            return LAUNCHED
        if job.accelerate or self._has_any(job, ("--accelerate_config", *_ACCELERATE_OPTIONS)):
            return None
        if not packages or "MASTER_ADDR" in str(file_value(job, "env")):
            return None
        options = packages.long_options(_TORCHRUN)
        starts_torchrun = (job.version("trl") or ()) >= _STARTS_TORCHRUN
        if any(option.startswith(f"--{name}") for name in given_names(job) for option in options):
            return LAUNCHED if starts_torchrun else None
        if gpus is None:
            return None
        return LAUNCHED if gpus > 1 else ALONE
