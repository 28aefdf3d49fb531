"""These are the words of a verdict. They are public: docs/causes.md describes each cause."""

from typing import Literal, get_args

Cause = Literal[
    "shm_exhausted",
    "host_oom",
    "gpu_oom",
    "disk_full",
    "resource_limit",
    "port_in_use",
    "rendezvous_failed",
    "collective_timeout",
    "network_error",
    "node_unreachable",
    "peer_lost",
    "gpu_hardware",
    "cuda_kernel_error",
    "gpu_unavailable",
    "op_build_failed",
    "import_error",
    "bad_arguments",
    "ds_config_error",
    "input_missing",
    "checkpoint_error",
    "loss_diverged",
    "native_crash",
    "terminated",
    "scheduler_kill",
    "user_exception",
    "unknown",
]
Confidence = Literal["certain", "likely", "possible"]
Outcome = Literal["running", "succeeded", "incomplete", "failed", "hung"]
Effect = Literal["none", "speed", "result"]  # of a fix, on the training

CAUSE_IDS: tuple[Cause, ...] = get_args(Cause)
CONFIDENCES: tuple[Confidence, ...] = get_args(Confidence)
FOLLOW_ONS: tuple[Cause, ...] = ("network_error", "rendezvous_failed")  # a victim can have these too
