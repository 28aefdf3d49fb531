"""This module explains files that are missing, and checkpoints that do not load."""

import posixpath
import re
from dataclasses import replace

from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation
from dstui.fixes.change import with_variables
from dstui.job.command import quoted
from dstui.records.diagnosis import RESULT, Alternative, Fix

_ABOUT_THE_CONFIG = re.compile("base64|padding|existing deepspeed config")  # DeepSpeed tries a wrong path as base64


def input_missing(context: Context) -> Explanation:
    config = context.job.config_path
    if config and context.error and _ABOUT_THE_CONFIG.search(context.error.message):
        return _config_missing(context, config)
    headline, fix = _what_is_missing(context)
    return context.stated(headline, [fix], Alternative("user_exception", "The code may also have built a wrong path."))


def _config_missing(context: Context, config: str) -> Explanation:
    detail = "Every node needs the file."
    if not posixpath.isabs(config):
        detail += " A relative path starts at the job's working directory."
    check = Fix(f"Check the path {config}", detail, f"ls -l -- {quoted(config)}")
    return Explanation(f"The DeepSpeed config {config} was not found{context.when}.", [check])


def _what_is_missing(context: Context) -> tuple[str, Fix]:
    path = context.field("path")
    if context.has("hub"):
        detail = (
            "Check the name, accept the model's licence on its page, and log in on every node. A local path must exist."
        )
        return "A model or data set is not available", Fix("Check the name and your access", detail, "hf auth whoami")
    if context.has("offline"):
        detail = "Download it beforehand where there is internet access, into a cache (HF_HOME) that the nodes share."
        return "A download failed", with_variables(
            Fix("Run from a local copy", detail), context.job, HF_HUB_OFFLINE="1"
        )
    if context.has("denied"):
        detail = "This shows the owner and mode of each folder on the way. Or choose a place of your own."
        return "A file may not be used", Fix("Check the permissions", detail, f"namei -l -- {quoted(path or '.')}")
    detail = "A relative path starts at the job's working directory, and every node needs the file."
    if not path:
        return "An input is missing", Fix("Check the path", detail)
    look = f"ls -l -- {quoted(posixpath.dirname(path) or '.')}"
    return "An input is missing", Fix(f"Check the path {path}", detail, look)


def checkpoint_error(context: Context) -> Explanation:
    folder, saved = context.job.resume_folder, context.number("saved")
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
    fitted = Fix(f"Resume on {saved} ranks", "ZeRO splits the optimizer's state by the number of ranks.")
    versions = Alternative("import_error", "A library of another version than the one that saved it fails here too.")
    explanation = context.stated("A checkpoint could not be loaded", [fitted, *fixes] if saved else fixes, versions)
    return replace(explanation, leads_with_its_values=bool(saved))
