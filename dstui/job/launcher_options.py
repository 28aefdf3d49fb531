"""Where the launcher stands in a command, and the options that it takes."""

from collections.abc import Sequence

from dstui.common.tokens import Grammar, Kind, Option, looks_like_option
from dstui.job.command_lines import is_python, launcher_in, program_end
from dstui.job.flags import Flags


def _grammar(switches: str, valued: str, abbreviates: bool = True) -> Grammar:
    """Commas join the names of one option. An option that is not listed is taken to have a value."""

    def spellings(option: str) -> tuple[str, ...]:
        names = option.split(",")
        return tuple(dict.fromkeys([*names, *(name.replace("_", "-") for name in names)]))

    options = [Option(spellings(option), least=0, most=0) for option in switches.split()]
    options += [Option(spellings(option)) for option in valued.split()]
    return Grammar(tuple(options), is_complete=True, abbreviates=abbreviates, has_positionals=True, rest_after=1)


_GRAMMARS = {
    "deepspeed": _grammar(
        "--module --no_python --no_local_rank --no_ssh --no_ssh_check --force_multi --save_pid --elastic_training "
        "--bind_cores_to_rank --quiet,-q",
        "--hostfile,-H --include,-i --exclude,-e --num_nodes --num_gpus,--num_accelerators --master_port --master_addr "
        "--node_rank --launcher --launcher_args --ssh_port --venv_script",
    ),
    "torchrun": _grammar(
        "--module,-m --no_python --standalone --run_path --use_env --virtual_local_rank",
        "--nnodes --nproc_per_node --node_rank --master_port --master_addr --rdzv_endpoint --redirects,-r --tee,-t",
    ),
    "accelerate": _grammar(
        "--module,-m --no_python --quiet,-q --cpu --multi_gpu --tpu --enable_cpu_affinity --use_deepspeed --use_fsdp "
        "--use_megatron_lm --use_parallelism_config --same_network --debug --dynamo_use_fullgraph --dynamo_use_dynamic "
        "--dynamo_use_regional_compilation --tpu_cluster --no_tpu_cluster --tpu_use_sudo --downcast_bf16 "
        "--fp8_use_autocast_during_eval",
        "--tee,-t",
        abbreviates=False,
    ),
}
_HEAD = 32  # words, enough for Python with its own options
# The deepspeed command starts this module on each node.
NODE_LAUNCHER = "deepspeed.launcher.launch"
_NODE_GRAMMAR = _grammar(
    "--module --no_python --no_local_rank --enable_elastic_training --bind_cores_to_rank --quiet,-q",
    "--world_info --master_port --master_addr --node_rank --save_pid",
)


def launcher_start(words: Sequence[str]) -> int | None:
    """A launcher's name after an option may be its value, as in `conda run -n ds`, so any other comes first."""
    launchers = {index: name for index in range(len(words)) if (name := launcher_in(words[index : index + _HEAD]))}
    starts = [index for index, name in launchers.items() if name != "mpirun"] or list(launchers)  # it may start another
    for start in starts:
        if is_python(words[start]) or not may_be_value(words, start):
            return start
    return starts[-1] if starts and not any(map(is_python, words)) else None


def may_be_value(words: Sequence[str], index: int) -> bool:
    before = words[index - 1] if index else ""
    return looks_like_option(before) and before != "--" and "=" not in before


def launcher_flags(words: Sequence[str]) -> Flags:
    """The words after the launcher's name. Those of `env`, `srun` or `docker` before it are not its options."""
    start = launcher_start(words)
    launcher = None if start is None else launcher_in(words[start:])
    if start is None or launcher not in _GRAMMARS:
        return Flags()
    end = start + program_end(words[start:])
    if NODE_LAUNCHER in words[start:end]:
        return Flags(tuple(words[end:]), _NODE_GRAMMAR)
    if launcher == "accelerate" and "launch" in words[end : end + 1]:
        end += 1
    return Flags(tuple(words[end:]), _GRAMMARS[launcher])


def node_launcher_flags(words: Sequence[str]) -> Flags:
    """The same for the command that deepspeed starts on a node, which pdsh or ssh may wrap."""
    if NODE_LAUNCHER not in words:
        return Flags()
    return Flags(tuple(words[words.index(NODE_LAUNCHER) + 1 :]), _NODE_GRAMMAR)


def launched_words(flags: Flags) -> tuple[str, ...]:
    """The script and its arguments, after a launcher's own options."""
    for token in flags.tokens:
        if token.kind in (Kind.POSITIONAL, Kind.REST):
            return flags.words[token.start :]
        if token.is_guess and "".join(token.values).endswith(".py"):  # a switch of a newer version
            return flags.words[token.start + 1 :]
    return ()
