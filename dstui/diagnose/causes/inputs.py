"""Files that are missing, and checkpoints that do not load."""

import os
import re
from dataclasses import replace

from dstui.diagnose.case import Case
from dstui.diagnose.causes.stated import field, number, stated
from dstui.fixes.change import with_variables
from dstui.job.command import quoted
from dstui.records.diagnosis import RESULT, Alternative, Finding, Fix


def input_missing(case: Case) -> Finding:
    path = field(case, "path")
    message = case.fault.error.message if case.fault.error else ""
    if re.search("base64|padding|existing deepspeed config", message) and (config := case.job.config_path):
        check = Fix(
            f"Check the path {config}",
            "Every node needs the file."
            + " A relative path starts at the job's working directory." * (config[0] != "/"),
            f"ls -l -- {quoted(config)}",
        )
        found = stated(case, "input_missing", "", [check])
        return replace(found, summary=f"The DeepSpeed config {config} was not found{case.when}.")
    if field(case, "hub") is not None:
        detail = (
            "Check the name, accept the model's licence on its page, and log in on every node. A local path must exist."
        )
        headline, fix = (
            "A model or data set is not available",
            Fix("Check the name and your access", detail, "hf auth whoami"),
        )
    elif field(case, "offline") is not None:
        detail = "Download it beforehand where there is internet access, into a cache (HF_HOME) that the nodes share."
        headline, fix = (
            "A download failed",
            with_variables(Fix("Run from a local copy", detail), case.job, HF_HUB_OFFLINE="1"),
        )
    elif field(case, "denied") is not None:
        detail = "This shows the owner and mode of each folder on the way. Or choose a place of your own."
        headline, fix = (
            "A file may not be used",
            Fix("Check the permissions", detail, f"namei -l -- {quoted(path or '.')}"),
        )
    else:
        detail = "A relative path starts at the job's working directory, and every node needs the file."
        look = f"ls -l -- {quoted(os.path.dirname(path) or '.')}" if path else None
        headline, fix = "An input is missing", Fix(f"Check the path {path}" if path else "Check the path", detail, look)
    bug = Alternative("user_exception", "The code may also have built a wrong path.")
    return stated(case, "input_missing", headline, [fix], bug)


def checkpoint_error(case: Case) -> Finding:
    command, saved = case.command, number(case, "saved")
    folder = command and (command.value("--resume_from_checkpoint") or command.value("--load"))
    fixes = [
        Fix(
            "Check that the checkpoint is whole, and is this model's",
            "Every rank's shards must be there on every node, and of like size. Otherwise take the one before.",
            f"ls -lR -- {quoted(folder)}" if folder else None,
        ),
        Fix(
            "Or start from its weights alone",
            "DeepSpeed leaves zero_to_fp32.py in the checkpoint's folder for that. The optimizer's state is lost.",
            effect=RESULT,
        ),
    ]
    if saved:
        fixes.insert(0, Fix(f"Resume on {saved} ranks", "ZeRO splits the optimizer's state by the number of ranks."))
    versions = Alternative("import_error", "A library of another version than the one that saved it fails here too.")
    return stated(case, "checkpoint_error", "A checkpoint could not be loaded", fixes, versions)
