"""Ops that do not compile, and packages that do not import."""

from dstui.diagnose.case import Case
from dstui.diagnose.causes.stated import field, stated
from dstui.fixes.change import with_fresh_ops, with_variables
from dstui.job.command import quoted
from dstui.records.diagnosis import SPEED, Alternative, Finding, Fix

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
_KNOWN = (
    "deepspeed transformers accelerate datasets peft trl bitsandbytes sentencepiece tensorboard wandb mpi4py einops"
)


def op_build_failed(case: Case) -> Finding:
    op, cuda = field(case, "op"), field(case, "cuda")
    fixes = [
        Fix(
            "Compare the toolkit with torch",
            "nvcc's CUDA version must match torch's, and each op must be OKAY.",
            "ds_report",
        ),
        with_fresh_ops(
            Fix("Build afresh", "A failed or interrupted build leaves files that break the next one."), case.job
        ),
    ]
    if cuda:
        fix = Fix(f"Use the CUDA {cuda} toolkit", "Install it first if it is not there.")
        fixes.insert(0, with_variables(fix, case.job, CUDA_HOME=f"/usr/local/cuda-{cuda}"))
    if op == "fused_adam":
        fixes.append(
            Fix(
                "Or do without the op",
                "In the DeepSpeed config.",
                effect=SPEED,
                diff=("+ optimizer.params.torch_adam: true",),
            )
        )
    return stated(case, "op_build_failed", f"{f'The op {op}' if op else 'An op'} could not be built", fixes)


def import_error(case: Case) -> Finding:
    module = field(case, "module", "main") or ""
    top = module.partition(".")[0]
    python = quoted(case.launch.interpreter or "python")
    fixes = []
    # Only for packages known by that name: a module of the user's own may share its name with a stranger's package.
    if module == top and (package := _PACKAGES.get(top) or (top if top in _KNOWN.split() else None)):
        fixes.append(
            Fix(f"Install {top}", "Into the job's environment, on every node.", f"{python} -m pip install {package}")
        )
    elif module and module == top:
        detail = "Install the package that provides it. If it is your own code, put its folder on PYTHONPATH."
        fixes.append(Fix(f"Make {top} importable", detail, f"{python} -c {quoted(f'import {top}')}"))
    elif built := field(case, "built"):
        detail = "Reinstall it with `pip install --no-cache-dir --force-reinstall --no-deps`, for this torch."
        fixes.append(Fix(f"Rebuild the package of {built} for the installed torch", detail))
    fixes.append(
        Fix(
            "Check that the installed versions fit each other",
            "Install those that the training code was written for. Every node needs the same environment.",
            f"{python} -m pip check; {python} -m pip list | grep -iE 'torch|deepspeed|transformers|accelerate|numpy'",
        )
    )
    bug = Alternative("user_exception", "It may also be a mistake in the code that imports it.")
    return stated(case, "import_error", "A package is missing or does not fit", fixes, bug)
