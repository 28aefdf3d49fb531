"""This module completes the samples of the first release, which stored a GPU's problems only as texts."""

from typing import Any

from dstui.records.events import GpuProblemKind, worst_of_one_gpu

# These are the texts as that release wrote them. They stay when today's wording changes.
_KINDS: dict[str, GpuProblemKind] = {
    "no NVIDIA driver here (libnvidia-ml.so.1 not found)": "no_driver",
    "the NVIDIA driver is not loaded": "not_loaded",
    "the NVIDIA driver and its library differ in version": "version_mismatch",
    "the driver lists no GPU": "no_gpu",
    "the driver does not answer": "no_answer",
    "the GPU is lost": "lost",
}


def add_gpu_problem_kinds(sample: dict[str, Any]) -> None:
    """It changes a sample's JSON object in place, and keeps the kinds that are there."""
    if "gpu_problem" not in sample and (text := sample.get("missing", {}).get("gpu")):
        sample["gpu_problem"] = _KINDS.get(text, "other")
    for gpu in sample.get("gpus", ()):
        if "missing" in gpu and "problem" not in gpu:
            gpu["problem"] = worst_of_one_gpu([_KINDS.get(text, "other") for text in gpu["missing"].values()])
