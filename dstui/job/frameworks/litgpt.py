"""This module knows litgpt, whose flags override its YAML. It starts its own ranks, and has no DeepSpeed."""

from collections.abc import Mapping

from dstui.common.tokens import Kind
from dstui.job.command import JobCommand
from dstui.job.config import JobConfig, Precision, Strategy
from dstui.job.edits import with_option
from dstui.job.framework import Framework, Hints, Layout
from dstui.job.frameworks.lightning import precision_named
from dstui.job.levers import NONE, Lever, LeverName
from dstui.job.progress_lines import ProgressLine
from dstui.job.resuming import Pick, Resuming, Way, named, path_in

_OUTPUT_FOLDERS = {
    "finetune": "out/finetune/lora",
    "finetune_lora": "out/finetune/lora",
    "finetune_full": "out/finetune/full",
    "finetune_adapter": "out/finetune/adapter",
    "finetune_adapter_v2": "out/finetune/adapter-v2",
    "pretrain": "out/pretrain",
}


class Litgpt(Framework):
    name = "litgpt"
    programs = ("litgpt",)
    subcommands = tuple(_OUTPUT_FOLDERS)
    entry_pattern = r"/litgpt/__main__\.py$"
    traceback_texts = ("/litgpt/",)

    batch_flag = "--train.micro_batch_size"
    global_batch_flag = "--train.global_batch_size"
    length_flags = ("--train.max_seq_length",)
    output_flag = "--out_dir"
    learning_rate_flags = ("--optimizer.init_args.lr", "--optimizer.lr")

    takes_arguments_file = True
    flags_override_file = True
    levers: Mapping[LeverName, Lever] = {
        "length": Lever("--train.max_seq_length", 512),
        "split model": Lever(advice="With --devices 2 or more, litgpt splits it."),
        "adapters": Lever(advice="For fine-tuning, that is `litgpt finetune_lora`."),
        "quantisation": Lever(advice="For LoRA on one GPU, give --quantize bnb.nf4 --precision bf16-true."),
        **dict.fromkeys(("fused loss", "attention", "small optimizer", "offload", "loader workers"), NONE),
    }
    has_deepspeed = False
    batch_advice = "In litgpt, lower --train.micro_batch_size. The accumulation follows by itself."
    checkpointing_advice = ""  # it has no setting for that

    progress_lines = (ProgressLine("loss train: ", r"\| iter \d{1,12} step (?P<step>\d{1,12}) \|"),)
    finished_texts = ("Final evaluation | val loss", "| - Training Time ")

    def adapt(self, hints: Hints) -> None:
        task = "".join(hints.command.flags.words[:1])
        pretrains = task == "pretrain"
        self.defaults = {
            "--train.micro_batch_size": 4 if pretrains else 1,
            "--train.global_batch_size": 512 if pretrains else 16,
            "--devices": "auto" if pretrains else 1,
            "--lora_r": 8 if task in ("finetune", "finetune_lora") else None,
            "--out_dir": _OUTPUT_FOLDERS.get(task),
        }

    def arguments_files(self, command: JobCommand) -> list[str]:
        return [value for token in command.flags.uses("--config") for value in token.values]

    def model_name(self, job: JobConfig) -> str | None:
        tokens = job.command.flags.tokens[1:] if job.command else []
        named = next((token.values[0] for token in tokens if token.kind is Kind.POSITIONAL), None)
        return named or job.given("--checkpoint_dir") or job.given("--model_name")

    def resuming(self, job: JobConfig) -> Resuming:
        if not job.command or job.command.flags.words[:1] not in (("pretrain",), ("finetune_full",)):
            return Resuming(why_not="litgpt resumes only pretrain and finetune_full")
        value = job.given("--resume") if job.is_on("--resume") else None
        is_automatic = value is not None and value.lower() in ("true", "auto")
        pick = Pick("newest", self.output_folder(job), names="step-*") if is_automatic else named(value)
        return Resuming(Way(path_in("--resume"), assurance="likely"), pick=pick)

    def layout(self, job: JobConfig) -> Layout:
        return job.count("--devices"), job.count("--num_nodes") or 1

    def strategy(self, job: JobConfig) -> Strategy | None:
        per_host, hosts = self.layout(job)
        ranks = job.world_size or (per_host or 0) * (hosts or 1)
        if not ranks:
            return None
        return "fsdp" if ranks > 1 else "ddp"

    def default_precision(self, job: JobConfig) -> Precision | None:
        return precision_named(job.given("--precision"))

    def from_fp16_to_bf16(self, job: JobConfig) -> JobConfig:
        is_pure = job.given("--precision") == "16-true"
        return with_option(job, "--precision", "bf16-true" if is_pure else "bf16-mixed")

    def from_fp32_to_bf16(self, job: JobConfig) -> JobConfig:
        return with_option(job, "--precision", "bf16-mixed")
