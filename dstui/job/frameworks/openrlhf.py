"""This module knows OpenRLHF, which builds DeepSpeed's config from its flags and runs reinforcement learning on Ray.

New versions group the flags with dots, and refuse the old names.
"""

from collections.abc import Iterator, Mapping

from dstui.job.activation_memory import Loss
from dstui.job.command import as_count
from dstui.job.config import JobConfig, Precision, Zero
from dstui.job.edits import with_option, with_zero_flags
from dstui.job.framework import Framework, Hints, Remedy, SharedFlags
from dstui.job.levers import NONE, Lever, LeverName
from dstui.job.progress_lines import ProgressLine
from dstui.job.resuming import Pick, Resuming, Way
from dstui.records.diagnosis import SPEED, Fix

_DOTTED = {
    "--micro_train_batch_size": "--train.micro_batch_size",
    "--train_batch_size": "--train.batch_size",
    "--micro_rollout_batch_size": "--rollout.micro_batch_size",
    "--use_dynamic_batch": "--train.dynamic_batch_enable",
    "--train_max_tokens_per_gpu": "--train.max_tokens_per_gpu",
    "--gradient_checkpointing": "--{model}.gradient_checkpointing_enable",
    "--pretrain": "--{model}.model_name_or_path",
    "--max_len": "--data.max_len",
    "--generate_max_len": "--rollout.max_new_tokens",
    "--zero_stage": "--ds.zero_stage",
    "--adam_offload": "--ds.adam_offload",
    "--param_dtype": "--ds.param_dtype",
    "--save_path": "--ckpt.output_dir",
    "--ckpt_path": "--ckpt.path",
    "--load_checkpoint": "--ckpt.load_enable",
    "--save_steps": "--ckpt.save_steps",
    "--actor_num_nodes": "--actor.num_nodes",
    "--actor_num_gpus_per_node": "--actor.num_gpus_per_node",
    "--ref_reward_offload": "--ref.offload",
    "--ref_offload": "--ref.offload",
    "--vllm_gpu_memory_utilization": "--vllm.gpu_memory_utilization",
}
_MICRO_BATCHES = {"train_sft": 8, "train_dpo": 8, "train_rm": 1}
_LENGTHS = {"train_sft": 2048, "train_dpo": 512, "train_rm": 512}
_TOKEN_BUDGET = 16192


class OpenRlhf(Framework):
    name = "OpenRLHF"
    entry_pattern = r"(?:^|/)openrlhf[./]cli[./]train_\w+(?:\.py)?$"
    traceback_texts = ("/openrlhf/",)

    learning_rate_flags = ("--learning_rate", "--actor_learning_rate", "--adam.lr", "--actor.adam.lr")
    shared_flags = SharedFlags(
        tensor_parallel=("--ds_tensor_parallel_size", "--ds.tensor_parallel_size"),
        sequence_parallel=("--ring_attn_size", "--ds.ring_attn_size"),
        lora_rank=("--ds.lora.rank",),
        quantisation_switch=("--ds.load_in_4bit",),
    )

    builds_config = True
    host_flags = ("--vllm_enable_sleep", "--vllm.enable_sleep", "--ref_reward_offload", "--adam_offload")
    levers: Mapping[LeverName, Lever] = {
        "length": Lever(advice="In OpenRLHF, lower max_len, or the length of the generated answers."),
        "split model": Lever(advice="In OpenRLHF that is --ds.zero_stage 3, or in old versions --zero_stage 3."),
        "offload": Lever(advice="In OpenRLHF that is --ds.adam_offload, or in old versions --adam_offload."),
        "adapters": Lever(advice="In OpenRLHF that is --ds.lora.rank 16, or in old versions --lora_rank 16."),
        **dict.fromkeys(("small optimizer", "quantisation", "evaluation outputs"), NONE),
        "scoring batch": Lever(advice="In OpenRLHF, lower --rollout.micro_batch_size or --micro_rollout_batch_size."),
        "engine share": Lever("--vllm_gpu_memory_utilization", 0.5, "New versions have a dot after vllm."),
        "engine sleep": Lever(advice="If the models share GPUs, turn on enable_sleep for vLLM and DeepSpeed."),
    }
    batch_advice = (
        "In OpenRLHF, lower --train.micro_batch_size (in old versions --micro_train_batch_size), or with a dynamic "
        "batch the tokens per GPU. The accumulation follows by itself."
    )
    checkpointing_advice = "Give OpenRLHF's flag for it: --help has the name in your version."

    task = ""  # such as train_sft
    is_dotted = False

    progress_lines = (ProgressLine("Global step ", r"Global step (?P<step>\d{1,12}): "),)
    first_epochs: Mapping[str, int] = {"Train step of epoch": 0}
    other_bar_texts = ("Train epoch [",)
    loss_names = ("gpt_loss", "policy_loss", "preference_loss")

    def _flag(self, old_name: str) -> str:
        if not self.is_dotted:
            return old_name
        return _DOTTED[old_name].format(model="actor" if self._on_ray else "model")

    @property
    def _on_ray(self) -> bool:
        return self.task.endswith("_ray")

    def adapt(self, hints: Hints) -> None:
        command, flag = hints.command, self._flag
        self.task = command.program.removesuffix(".py").replace("/", ".").rpartition(".")[2]
        self.is_dotted = any("." in token.name for token in command.flags.options)
        self.batch_flag = flag("--micro_train_batch_size")
        self.global_batch_flag = flag("--train_batch_size")
        self.checkpointing_flags = (flag("--gradient_checkpointing"),)
        self.length_flags = (flag("--max_len"),)
        self.stage_flags = (flag("--zero_stage"),)
        self.offload_flag = flag("--adam_offload")
        self.model_flag = flag("--pretrain")
        self.output_flag = flag("--save_path")
        self.workers_flag = "--data.dataloader_num_workers" if self.is_dotted else None
        self.defaults = {
            self.batch_flag: _MICRO_BATCHES.get(self.task),
            self.global_batch_flag: 128,
            self.output_flag: "./ckpt",
            flag("--max_len"): _LENGTHS.get(self.task),
            flag("--zero_stage"): 2,
            flag("--train_max_tokens_per_gpu"): _TOKEN_BUDGET,
        }
        if self._on_ray:
            self._adapt_to_ray(hints)

    def _adapt_to_ray(self, hints: Hints) -> None:
        flag = self._flag
        self.derives_accumulation = True
        self.levers = {**self.levers, "engine share": Lever(flag("--vllm_gpu_memory_utilization"), 0.5)}
        self.evaluation_batch_flags = (flag("--micro_rollout_batch_size"),)
        self.length_flags = (flag("--generate_max_len"),)
        if self.is_dotted:
            self.defaults = {**self.defaults, flag("--micro_train_batch_size"): 1}
        if not hints.is_on(flag("--use_dynamic_batch")):
            return
        self.batch_flag = None
        budget = flag("--train_max_tokens_per_gpu")
        lengths = [as_count(hints.given(name)) for name in ("--prompt_max_len", "--generate_max_len")]
        longest = as_count(hints.given(flag("--max_len"))) or sum(length or 1024 for length in lengths)
        if (as_count(hints.given(budget)) or _TOKEN_BUDGET) // 2 >= longest:
            self.token_budget_flags = (budget,)

    def ranks_elsewhere(self, job: JobConfig) -> int | None:
        """These are the actor's. The other models have ranks of their own."""
        if not self._on_ray:
            return None
        hosts = job.count(self._flag("--actor_num_nodes")) or 1
        return hosts * (job.count(self._flag("--actor_num_gpus_per_node")) or 8)

    def resuming(self, job: JobConfig) -> Resuming:
        """It saves into the folder that it loads from, and counts the samples that it has seen."""
        switch, folder = self._flag("--load_checkpoint"), job.given(self._flag("--ckpt_path"))
        pick = Pick("pointer", f"{folder}/_actor" if folder and self._on_ray else folder)
        way = Way(fixed=((switch, True),), assurance="likely", keeps_place=True)
        return Resuming(way, pick=pick if job.is_on(switch) else None)

    def save_interval(self, job: JobConfig) -> int | None:
        return job.count(self._flag("--save_steps"))

    def default_precision(self, job: JobConfig) -> Precision | None:
        named = job.given(self._flag("--param_dtype"))
        if named == "fp16":
            return "fp16"
        return "bf16" if named == "bf16" or self.is_dotted else None

    def loss(self, job: JobConfig) -> Loss | None:
        return "whole" if self.task == "train_sft" else None

    def may_freeze_model(self, job: JobConfig) -> bool:
        return self._on_ray

    def allows_zero(self, job: JobConfig, zero: Zero) -> bool:
        return zero.offloaded < 2  # it never offloads the trained model's weights

    def with_zero(self, job: JobConfig, zero: Zero) -> JobConfig:
        return with_zero_flags(job, zero)

    def state_remedies(self, job: JobConfig) -> Iterator[Remedy]:
        flag = self._flag("--ref_reward_offload" if self._on_ray else "--ref_offload")
        if (self._on_ray or self.task == "train_dpo") and not job.is_on(flag):
            fix = Fix("Offload the reference model", "It then lies in host memory between its uses.", effect=SPEED)
            yield Remedy(fix, with_option(job, flag))

    def from_fp16_to_bf16(self, job: JobConfig) -> JobConfig:
        flag = self._flag("--param_dtype")
        return with_option(job, flag, "bf16") if job.given(flag) else with_option(job, "--bf16")
