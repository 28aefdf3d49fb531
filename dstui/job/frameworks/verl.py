"""This module knows verl, whose settings are Hydra's `key=value` overrides. It has no DeepSpeed."""

import re
from collections.abc import Iterator, Mapping

from dstui.job.command import JobCommand, as_count
from dstui.job.config import JobConfig, Strategy
from dstui.job.edits import with_option
from dstui.job.framework import Framework, Hints, Remedy, SharedFlags
from dstui.job.levers import NONE, Lever, LeverName
from dstui.job.progress_lines import ProgressLine
from dstui.job.resuming import Pick, Resuming, Way, named, path_in
from dstui.records.diagnosis import SPEED, Fix

_ACTOR = "--actor_rollout_ref.actor"
_MODEL = "--actor_rollout_ref.model"
_FORWARD_BATCHES = (
    "--actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu",
    "--actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu",
    "--critic.ppo_micro_batch_size_per_gpu",
)
_LENGTHS = ("--data.max_prompt_length", "--data.max_response_length")
_OFFLOADS = (f"{_ACTOR}.fsdp_config.param_offload", f"{_ACTOR}.fsdp_config.optimizer_offload")
_ROLLOUT_SHARE = "--actor_rollout_ref.rollout.gpu_memory_utilization"
_RESUME_MODE, _RESUME_PATH = "--trainer.resume_mode", "--trainer.resume_from_path"
_TRACKER = "latest_checkpointed_iteration.txt"
_FOLDER = "checkpoints/${trainer.project_name}/${trainer.experiment_name}"


class Verl(Framework):
    """This is reinforcement learning, whose ranks are Ray's actors."""

    name = "verl"
    entry_pattern = r"(?:^|/)verl[./]trainer[./]main_ppo"
    traceback_texts: tuple[str, ...] = ("/verl/",)

    defaults: Mapping[str, object] = {
        **dict.fromkeys(_LENGTHS, 512),
        f"{_ACTOR}.ppo_max_token_len_per_gpu": 16384,
        f"{_ACTOR}.strategy": "fsdp",
        f"{_MODEL}.enable_gradient_checkpointing": True,
        _ROLLOUT_SHARE: 0.5,
        "--trainer.n_gpus_per_node": 8,
        "--trainer.nnodes": 1,
        "--trainer.default_local_dir": _FOLDER,
        "--trainer.project_name": "verl_examples",
        "--trainer.experiment_name": "gsm8k",
    }
    batch_flag: str | None = f"{_ACTOR}.ppo_micro_batch_size_per_gpu"
    checkpointing_flags: tuple[str, ...] = (f"{_MODEL}.enable_gradient_checkpointing",)
    length_flags: tuple[str, ...] = ("--data.max_response_length",)  # by default a prompt over its limit is an error
    model_flag = f"{_MODEL}.path"
    learning_rate_flags = (f"{_ACTOR}.optim.lr", "--optim.lr")
    shared_flags = SharedFlags(lora_rank=(f"{_MODEL}.lora_rank", "--model.lora_rank"))

    save_interval_flag = "--trainer.save_freq"
    pointer_names = (_TRACKER,)

    has_deepspeed = False
    derives_accumulation = True
    setting_form = "{key}={value}"
    always_has_engine = True
    host_flags: tuple[str, ...] = _OFFLOADS
    trains_language_models = True
    levers: Mapping[LeverName, Lever] = {
        "fused loss": Lever(f"{_MODEL}.use_fused_kernels", advice="Old versions lack that key."),
        "attention": Lever(f"{_MODEL}.use_remove_padding", advice="It needs flash-attn."),
        "length": Lever(advice="In verl, lower data.max_response_length."),
        "split sequences": Lever(f"{_ACTOR}.ulysses_sequence_parallel_size", 2, "It needs use_remove_padding."),
        "split model": NONE,
        "offload": Lever(advice="In verl, set the actor's param_offload and optimizer_offload to True."),
        "adapters": Lever(advice="In verl, set the model's lora_rank=32 and lora_alpha=32."),
        **dict.fromkeys(("small optimizer", "quantisation", "evaluation outputs"), NONE),
        "scoring batch": Lever(
            advice="In verl, lower log_prob_micro_batch_size_per_gpu of actor_rollout_ref.rollout and .ref, or with "
            "use_dynamic_bsz their log_prob_max_token_len_per_gpu."
        ),
        "engine share": Lever(_ROLLOUT_SHARE, 0.4),
        "engine sleep": Lever(_OFFLOADS[0], beside=((_OFFLOADS[1], True),)),
        "engine split": Lever(advice="In verl, raise actor_rollout_ref.rollout.tensor_model_parallel_size."),
        "saving": Lever(
            advice="In verl, drop hf_model from checkpoint.save_contents, or optimizer too if the run need not resume."
        ),
        "loader workers": Lever(advice="In verl, lower data.dataloader_num_workers."),
    }
    batch_advice = (
        "In verl, lower the micro_batch_size_per_gpu overrides, or with use_dynamic_bsz those of "
        "max_token_len_per_gpu, which must still hold the longest sequence. The accumulation follows by itself."
    )
    checkpointing_advice = ""

    dynamic_flag = f"{_ACTOR}.use_dynamic_bsz"
    budget_flag = f"{_ACTOR}.ppo_max_token_len_per_gpu"
    whole_length_flags: tuple[str, ...] = _LENGTHS

    progress_lines = (
        ProgressLine("step:", r"\bstep:(?P<step>\d{1,12}) - \w"),
        ProgressLine("Total training steps: ", r"steps: (?P<total>\d{1,12})"),
    )
    loss_names = ("actor/pg_loss", "actor/loss")
    finished_texts = ("Final validation metrics: ",)
    start_patterns: Mapping[str, str] = {"Started a local Ray instance": ""}

    @classmethod
    def recognises(cls, hints: Hints) -> bool:
        """Its recipes and forks have other modules, and the same overrides."""
        words = hints.command.flags.words
        return super().recognises(hints) or any(word.startswith("actor_rollout_ref.") for word in words)

    def adapt(self, hints: Hints) -> None:
        has_own_config = any(map(hints.command.has, ("--config-name", "--config-path", "-cn", "-cp")))
        if has_own_config or not self.is_entry(hints.command):
            self.defaults = {}

        def value(flag: str) -> object:
            return self.value_in(hints.command, flag) or self.defaults.get(flag)

        # An odd batch, once halved, may no longer divide the mini batch.
        self.evaluation_batch_flags = tuple(flag for flag in _FORWARD_BATCHES if (as_count(value(flag)) or 1) % 2 == 0)
        if str(value(self.dynamic_flag)).lower() != "true":
            return
        self.batch_flag = None
        lengths = [as_count(value(flag)) for flag in self.whole_length_flags]
        if all(lengths) and (as_count(value(self.budget_flag)) or 0) // 2 >= sum(filter(None, lengths)):
            self.token_budget_flags = (self.budget_flag,)

    def value_in(self, command: JobCommand, flag: str) -> str | None:
        value = command.assigned(flag.lstrip("-"))
        return value and value.strip("'\"")

    def with_setting(self, command: JobCommand, flag: str, value: object) -> JobCommand:
        return command.with_assigned(flag.lstrip("-"), value)

    def arguments_files(self, command: JobCommand) -> list[str]:
        return []

    def resuming(self, job: JobConfig) -> Resuming:
        """Its global batch does not depend on the micro batch."""
        fixed = ((_RESUME_MODE, "resume_path"),)
        way = Way(path_in(_RESUME_PATH), fixed, "likely", keeps_place=True, override_form="{key}={value}")
        picks = {
            "auto": Pick("pointer", self.output_folder(job), _TRACKER),
            "resume_path": named(job.given(_RESUME_PATH)),
        }
        return Resuming(way, pick=picks.get(job.given(_RESUME_MODE) or "auto"))

    def output_folder(self, job: JobConfig) -> str | None:
        folder = job.option("--trainer.default_local_dir") or ""
        folder = re.sub(r"\$\{([\w.]+)\}", lambda found: job.option(f"--{found[1]}") or found[0], folder)
        return folder if folder and "${" not in folder else None

    def ranks_elsewhere(self, job: JobConfig) -> int | None:
        return (job.count("--trainer.n_gpus_per_node") or 0) * (job.count("--trainer.nnodes") or 0) or None

    def strategy(self, job: JobConfig) -> Strategy | None:
        name = job.option(f"{_ACTOR}.strategy") or ""
        if name == "megatron":
            return "megatron"
        return "fsdp" if name.startswith("fsdp") else None

    def allows_checkpointing(self, job: JobConfig) -> bool:
        return job.given(self.checkpointing_flags[0]) is not None

    def state_remedies(self, job: JobConfig) -> Iterator[Remedy]:
        if self.strategy(job) == "fsdp" and not all(map(job.is_on, _OFFLOADS)):
            detail = "They then lie in host memory while the rollout runs."
            fix = Fix("Offload the actor's weights and optimizer", detail, effect=SPEED)
            yield Remedy(fix, with_option(with_option(job, _OFFLOADS[0]), _OFFLOADS[1]))


class VerlSft(Verl):
    """This is supervised training, whose ranks torchrun starts."""

    entry_pattern = r"(?:^|/)verl[./]trainer[./](?:fsdp_)?sft_trainer"
    traceback_texts = ("/verl/trainer/sft_trainer", "/verl/trainer/fsdp_sft_trainer")

    defaults: Mapping[str, object] = {
        "--data.micro_batch_size_per_gpu": 4,
        "--data.max_token_len_per_gpu": 8192,
        "--data.max_length": 1024,
        "--trainer.default_local_dir": _FOLDER,
        "--trainer.project_name": "gsm8k-sft",
        "--trainer.experiment_name": "test",
    }
    batch_flag = "--data.micro_batch_size_per_gpu"
    checkpointing_flags = ("--model.enable_gradient_checkpointing",)
    length_flags = ()  # by default an example over the limit is an error

    always_has_engine = False
    host_flags = ()
    levers: Mapping[LeverName, Lever] = {"fused loss": Lever("--model.use_liger"), "split model": NONE}

    dynamic_flag = "--data.use_dynamic_bsz"
    budget_flag = "--data.max_token_len_per_gpu"
    whole_length_flags = ("--data.max_length",)

    @classmethod
    def recognises(cls, hints: Hints) -> bool:
        return cls.is_entry(hints.command)

    def adapt(self, hints: Hints) -> None:
        is_old = "fsdp_sft" in hints.command.program
        self.model_flag = "--model.partial_pretrain" if is_old else "--model.path"
        self.defaults = {**self.defaults, self.dynamic_flag: not is_old}
        super().adapt(hints)

    def strategy(self, job: JobConfig) -> Strategy | None:
        return "megatron" if job.given("--engine") == "megatron" else "fsdp"

    def state_remedies(self, job: JobConfig) -> Iterator[Remedy]:
        return iter(())
