"""This module explains ops that do not compile."""

import re
from dataclasses import replace

from dstui.common import words
from dstui.common.conditions import is_within
from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation
from dstui.fixes.change import changed, with_fresh_ops, with_variables
from dstui.job.command import quoted
from dstui.job.edits import with_config_values
from dstui.records.diagnosis import SPEED, Fix

# DeepSpeed probes for libaio and cuFile at every start, and the linker's complaints about those are harmless.
_COMPILERS_ERROR = (
    r"nvcc fatal.*|(?:fatal error: |#error |unsupported GNU version|cannot find -l(?!aio|cufile)).*"
    r"|[\w.+-]{1,80}(?::\d{1,6}:\d{1,4}|\(\d{1,6}\)): error.*|(?:c\+\+|g\+\+|gcc|cc1plus): error: .*"
    r"|(?:c\+\+|g\+\+|nvcc): (?:command )?not found"
)
_OWN_ADVICE = ("no-cuda-toolkit", "no-build-tools", "op-built-for-other-torch")


def op_build_failed(context: Context) -> Explanation:
    op = context.field("op")
    headline = f"{f'The op {op}' if op else 'An op'} could not be built"
    if context.signature_id in _OWN_ADVICE:
        return context.stated(headline, _without_the_op(context))
    fixes = _for_the_toolkit(context) or _for_the_compilers_error(context) or _without_a_reason(context)
    return context.stated(headline, [*fixes, *_without_the_op(context)])


def _for_the_toolkit(context: Context) -> list[Fix]:
    if not (cuda := context.field("cuda")):
        return []
    detail = "torch was built with it. Install it first if it is not there, or a torch for the CUDA that nvcc -V shows."
    toolkit = Fix(f"Use the CUDA {cuda} toolkit", detail)
    fixes = [with_variables(toolkit, context.job, CUDA_HOME=f"/usr/local/cuda-{cuda}")]
    installed = re.search(r"Installed CUDA version (\d+)\.", context.message)
    cannot_skip = is_within("deepspeed", "<0.9.3", context.job.versions)
    if installed and installed[1] == cuda.partition(".")[0] and not cannot_skip:
        skip = Fix("Or skip DeepSpeed's check", "Only the minor versions differ, and those usually work together.")
        fixes.append(with_variables(skip, context.job, DS_SKIP_CUDA_CHECK="1"))
    return fixes


def _for_the_compilers_error(context: Context) -> list[Fix]:
    lines = (line[-400:] for line in context.around.text.split("\n") if re.search("error|fatal|not f|GNU", line))
    found = next(filter(None, (re.search(_COMPILERS_ERROR, line) for line in lines)), None)
    if not found:
        return []
    fix = _for_the_line(context, found[0])
    return [
        replace(fix, detail=f"The compiler says: {words.shortened(found[0].strip(), 240).rstrip('.')}. {fix.detail}")
    ]


def _for_the_line(context: Context, line: str) -> Fix:
    if header := re.search(r"([\w./+-]+\.h\w*): No such file", line):
        return _for_a_header(header[1])
    if library := re.search(r"cannot find -l([\w+-]+)", line):
        name = f"lib{library[1]}.so"
        detail = f"Put its folder on LIBRARY_PATH. If there is only {name}.N, link {name} to it; if none, install it."
        return Fix(f"Let the linker find {name}", detail, f"find / -name {quoted(name + '*')} 2>/dev/null | head")
    if "Killed" in line:
        return with_variables(Fix("Compile one file at a time", "It ran out of memory."), context.job, MAX_JOBS="1")
    if line.startswith("nvcc"):
        detail = (
            "This nvcc is missing, or does not know the GPU or the options. Install the toolkit of torch's CUDA "
            "version."
        )
        return Fix("Point CUDA_HOME at a CUDA toolkit that fits torch and the GPU", detail, _compare(context))
    if re.search(r"GNU version|GCC|[Cc]\+\+ ?(?:1[47]|20)|-std=|parameter packs|not found", line):
        if context.around.is_amd:
            return Fix("Use GCC 9 or newer", "Name it in CC and CXX.", "c++ --version; hipcc --version")
        detail = "torch needs GCC 9 or newer, and each nvcc has a newest one that it accepts. Name it in CC and CXX."
        return Fix("Use a version of gcc and g++ that torch and nvcc support", detail, "c++ --version; nvcc --version")
    detail = "Such errors mostly come from a toolkit, a compiler or a torch that the op's source was not written for."
    return Fix("Match the toolkit to torch, and upgrade the op's package", detail, _compare(context))


def _for_a_header(name: str) -> Fix:
    if name.endswith(("Python.h", "pyconfig.h")):
        detail = "They must be of the job's Python version, as in python3.11-dev."
        return Fix("Install Python's headers", detail, "sudo apt-get install python3-dev")
    if re.match(r"cu|nv|thrust/|crt/", name):
        detail = "A runtime image or torch's own wheels lack its headers. Point CUDA_HOME at it."
        return Fix("Install the full CUDA toolkit of torch's CUDA version", detail)
    return Fix(f"Install the development package that has {name}", "If it is there already, put its folder on CPATH.")


def _without_a_reason(context: Context) -> list[Fix]:
    toolkit = "ROCm" if context.around.is_amd else "CUDA"
    detail = (
        f"The log lacks the compiler's own error. Most often the {toolkit} toolkit is missing or is not torch's "
        "version."
    )
    compare = Fix(f"Use the {toolkit} toolkit that torch was built with", detail, _compare(context))
    detail = "A failed or interrupted build leaves files that break the next one. This also shows the compiler's error."
    afresh = with_fresh_ops(Fix("Build afresh", detail), context.job)
    if context.signature_id == "op-not-compatible":
        if "async_io" in context.message:
            return [Fix("Install libaio's headers", "async_io needs them.", "sudo apt-get install libaio-dev")]
        return [Fix("See what the op lacks", "The warnings above the table name it.", "ds_report")]
    if re.search(r"triton|dataset helpers|C\+\+ dataset", context.message) or context.around.passes_through("triton/"):
        return [Fix("Run the failed build command by hand", "It needs gcc, g++ and Python's headers (python3-dev).")]
    return [compare, afresh]


def _compare(context: Context) -> str:
    if context.around.uses_deepspeed:
        return "ds_report"
    compiler, version = ("hipcc", "hip") if context.around.is_amd else ("nvcc", "cuda")
    return f"{compiler} --version; {context.python} -c 'import torch; print(torch.version.{version})'"


def _without_the_op(context: Context) -> list[Fix]:
    if context.field("op") != "fused_adam" and not context.around.passes_through(r"deepspeed/ops/adam/fused_adam"):
        return []
    if not context.around.passes_through("_configure_basic_optimizer") and not context.job.setting("optimizer.type"):
        return [Fix("Or do without the op", "Use torch.optim.AdamW in place of FusedAdam.", effect=SPEED)]
    fix = Fix("Or do without the op", "torch's own Adam needs no compiler.", effect=SPEED)
    return [changed(fix, context.job, with_config_values(context.job, {"optimizer.params.torch_adam": True}))]
