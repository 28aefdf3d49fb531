"""A script may load a checkpoint with code of its own. Then only its flag's name, and the use of it, show a way."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from dstui.job.declarations import name_of
from dstui.job.resuming import Resuming, Way, named, path_in
from dstui.job.script_values import Tree, tree_of

if TYPE_CHECKING:
    from dstui.job.config import JobConfig

# By custom these take the path of one checkpoint. A plain --resume may want a folder, a name or a step.
_FLAGS = ("--resume_from_checkpoint", "--resume-from-checkpoint", "--resume_from", "--resume-from")
_PRINTS = ("print", "debug", "info", "warning", "print_rank_0")


def own_loading(job: JobConfig) -> Resuming | None:
    flag = next((flag for flag in _FLAGS if flag in job.script.flags and flag not in job.script.switches), None)
    tree = tree_of(job.script.source)
    if not flag or not tree or not job.command:
        return None
    if _may_be_used(tree, flag.lstrip("-").replace("-", "_")):
        return Resuming(Way(path_in(flag), assurance="possible"), pick=named(job.given(flag)))
    return Resuming(why_not=f"{job.command.program} ignores {flag}, and would start over")


def _may_be_used(tree: Tree, attribute: str) -> bool:
    """It is read for more than a message, or all the parsed flags are handed to other code."""
    holders = {
        key
        for key, assigned in tree.assignments.items()
        if any(isinstance(value, ast.Call) and name_of(value.func).startswith("parse_") for _, value in assigned)
    }
    for node in tree.nodes:
        is_read = isinstance(node, ast.Attribute) and node.attr == attribute
        is_handed_on = isinstance(node, ast.Name) and node.id in holders and _is_handed_on(tree, node)
        if (is_read or is_handed_on) and not _is_printed(tree, node):
            return True
    return False


def _is_handed_on(tree: Tree, name: ast.Name) -> bool:
    parent = tree.parents[name]
    is_own_call = isinstance(parent, ast.Call) and name_of(parent.func) in tree.functions
    return isinstance(name.ctx, ast.Load) and not isinstance(parent, ast.Attribute) and not is_own_call


def _is_printed(tree: Tree, node: ast.AST) -> bool:
    calls = (one for one in tree.ancestors(node) if isinstance(one, ast.Call))
    return any(name_of(call.func) in _PRINTS for call in calls)
