"""This module explains ops that do not compile, and packages that do not import."""

from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation
from dstui.fixes.change import with_fresh_ops, with_variables
from dstui.job.command import quoted
from dstui.records.diagnosis import SPEED, Alternative, Fix

# Modules whose package has another name.
_PACKAGES = {
    "flash_attn": "flash-attn --no-build-isolation",
    "cv2": "opencv-python",
    "sklearn": "scikit-learn",
    "PIL": "pillow",
    "yaml": "pyyaml",
    "google": "protobuf",
    "pkg_resources": "setuptools",
}
_NAMED_LIKE_THEIR_PACKAGE = (
    "deepspeed transformers accelerate datasets peft trl bitsandbytes sentencepiece tensorboard wandb mpi4py einops"
)


def op_build_failed(context: Context) -> Explanation:
    op, fixes = context.field("op"), []
    if cuda := context.field("cuda"):
        toolkit = Fix(f"Use the CUDA {cuda} toolkit", "Install it first if it is not there.")
        fixes.append(with_variables(toolkit, context.job, CUDA_HOME=f"/usr/local/cuda-{cuda}"))
    detail = "nvcc's CUDA version must match torch's, and each op must be OKAY."
    fixes.append(Fix("Compare the toolkit with torch", detail, "ds_report"))
    afresh = Fix("Build afresh", "A failed or interrupted build leaves files that break the next one.")
    fixes.append(with_fresh_ops(afresh, context.job))
    if op == "fused_adam":
        diff = ("+ optimizer.params.torch_adam: true",)
        fixes.append(Fix("Or do without the op", "In the DeepSpeed config.", effect=SPEED, diff=diff))
    subject = f"The op {op}" if op else "An op"
    return context.stated(f"{subject} could not be built", fixes)


def import_error(context: Context) -> Explanation:
    python = quoted(context.ending.launch.interpreter or "python")
    versions = Fix(
        "Check that the installed versions fit each other",
        "Install those that the training code was written for. Every node needs the same environment.",
        f"{python} -m pip check; {python} -m pip list | grep -iE 'torch|deepspeed|transformers|accelerate|numpy'",
    )
    bug = Alternative("user_exception", "It may also be a mistake in the code that imports it.")
    return context.stated("A package is missing or does not fit", [*_for_the_module(context, python), versions], bug)


def _for_the_module(context: Context, python: str) -> list[Fix]:
    module = context.field("module", "main")
    if module and "." not in module:
        return [_install(module, python)]
    if built := context.field("built"):
        detail = "Reinstall it with `pip install --no-cache-dir --force-reinstall --no-deps`, for this torch."
        return [Fix(f"Rebuild the package of {built} for the installed torch", detail)]
    return []


def _install(module: str, python: str) -> Fix:
    """pip is offered only for known names: a module of the user's own may share its name with a stranger's package."""
    if module in _PACKAGES or module in _NAMED_LIKE_THEIR_PACKAGE.split():
        command = f"{python} -m pip install {_PACKAGES.get(module, module)}"
        return Fix(f"Install {module}", "Into the job's environment, on every node.", command)
    detail = "Install the package that provides it. If it is your own code, put its folder on PYTHONPATH."
    return Fix(f"Make {module} importable", detail, f"{python} -c {quoted(f'import {module}')}")
