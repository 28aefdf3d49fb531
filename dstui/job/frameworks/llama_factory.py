"""This module knows LLaMA-Factory, which is built on the Trainer and starts torchrun itself."""

from collections.abc import Mapping

from dstui.job.command import JobCommand
from dstui.job.framework import Hints, SharedFlags
from dstui.job.frameworks.trainer import Trainer


class LlamaFactory(Trainer):
    name = "LLaMA-Factory"
    programs = ("llamafactory-cli", "lmf")
    subcommands = ("train",)

    defaults: Mapping[str, object] = {
        **Trainer.defaults,
        "--cutoff_len": 2048,
        "--finetuning_type": "lora",
        "--lora_rank": 8,
    }
    length_flags = ("--cutoff_len",)
    checkpointing_flags = ()
    no_checkpointing_flag = "--disable_gradient_checkpointing"
    shared_flags = SharedFlags(tuning_method=("--finetuning_type",), quantisation_bits=("--quantization_bit",))

    preparing_patterns = ("Converting format",)

    @classmethod
    def is_program(cls, command: JobCommand) -> bool:
        """It is also run as a module, or by the path of a file in its package."""
        return super().is_program(command) or (bool(command.script) and "llamafactory" in command.script[0])

    @classmethod
    def recognises(cls, hints: Hints) -> bool:
        if cls.is_program(hints.command) or hints.has_path("/llamafactory/"):
            return True
        return bool(hints.given("--finetuning_type"))
