"""`accelerate launch` hands the work to torchrun or deepspeed, so the lines in its log are theirs."""

from collections.abc import Mapping, Sequence

from dstui.job.flags import Flags
from dstui.job.launchers.base import Launcher, LineRule, devices_in, launch_notice


class Accelerate(Launcher):
    name = "accelerate"
    programs = ("accelerate", "accelerate-launch")
    modules = ("accelerate.commands.launch", "accelerate.commands.accelerate_cli")

    switches = (
        "--module,-m --no_python --quiet,-q --cpu --multi_gpu --tpu --enable_cpu_affinity --use_deepspeed --use_fsdp "
        "--use_megatron_lm --use_parallelism_config --same_network --debug --dynamo_use_fullgraph --dynamo_use_dynamic "
        "--dynamo_use_regional_compilation --tpu_cluster --no_tpu_cluster --tpu_use_sudo --downcast_bf16 "
        "--fp8_use_autocast_during_eval"
    )
    valued_options = "--tee,-t"
    abbreviates = False
    port_option = "--main_process_port"

    line_rules = (
        LineRule(("not passed to `accelerate launch`",), r"The following values were not passed", launch_notice),
    )

    def options(self, program: Sequence[str], arguments: Sequence[str]) -> Flags:
        if arguments and arguments[0] == "launch":
            arguments = arguments[1:]
        return super().options(program, arguments)

    def ranks_per_node(self, options: Flags) -> int | None:
        total = options.number("--num_processes")
        if not total:
            return None
        return max(1, total // self.nodes(options))

    def nodes(self, options: Flags) -> int:
        return options.number("--num_machines") or 1

    def gpus(self, options: Flags, visible: str | None, host: str = "") -> list[str] | None:
        chosen = options.value("--gpu_ids")
        if chosen in (None, "all"):
            return devices_in(visible)
        return devices_in(chosen)

    def sets_rank_variables(self, options: Flags, file: Mapping[str, object] | None, gpus: int | None) -> bool | None:
        """It starts a single process as a plain child."""
        if any(map(options.has, ("--use_deepspeed", "--use_fsdp", "--use_megatron_lm", "--multi_gpu"))):
            return True
        if file is not None:
            kind = file.get("distributed_type")
            if kind in ("DEEPSPEED", "FSDP", "MULTI_GPU"):
                return True
            return False if kind in ("NO", False) else None  # YAML reads a bare NO as False
        if options.has("--config_file") or gpus is None:
            return None
        return gpus > 1 and options.number("--num_processes") != 1
