"""Each cause has one function of its name, which returns its headline, its evidence and its fixes."""

from collections.abc import Callable
from importlib import import_module

from dstui.common.causes import Cause
from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation

# A diagnosis imports only the module of its own cause.
CAUSES: dict[Cause, str] = {
    "shm_exhausted": "shm",
    "host_oom": "host_memory",
    "gpu_oom": "gpu_memory",
    "disk_full": "limits",
    "resource_limit": "limits",
    "port_in_use": "network",
    "rendezvous_failed": "network",
    "collective_timeout": "peers",
    "network_error": "network",
    "node_unreachable": "network",
    "peer_lost": "peers",
    "gpu_hardware": "gpu",
    "cuda_kernel_error": "gpu",
    "gpu_unavailable": "gpu",
    "op_build_failed": "build",
    "import_error": "environment",
    "bad_arguments": "arguments",
    "ds_config_error": "ds_config",
    "input_missing": "inputs",
    "checkpoint_error": "checkpoint",
    "loss_diverged": "loss",
    "native_crash": "crash",
    "terminated": "outside",
    "scheduler_kill": "scheduler",
    "user_exception": "exception",
    "unknown": "unknown",
}


def explainer_of(cause: Cause) -> Callable[[Context], Explanation]:
    explain: Callable[[Context], Explanation] = getattr(import_module(f"{__package__}.{CAUSES[cause]}"), cause)
    return explain
