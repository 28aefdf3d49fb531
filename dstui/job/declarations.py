"""This module finds the arguments that a script's source declares with argparse, HfArgumentParser or click."""

import ast
from collections.abc import Sequence
from dataclasses import replace

from dstui.common.tokens import MAIN, Grammar, Option, switch

_REMAINDER = "..."
_NARGS: dict[object, tuple[int, int | None]] = {None: (1, 1), "?": (0, 1), "*": (0, None), "+": (1, None)}
_NARGS[_REMAINDER] = (0, None)
_NARGS_NAMES = {"OPTIONAL": "?", "ZERO_OR_MORE": "*", "ONE_OR_MORE": "+", "REMAINDER": _REMAINDER}
_SWITCH_ACTIONS = ("store_true", "store_false", "store_const", "append_const", "count", "help", "version")
_GROUPS = ("add_argument_group", "add_mutually_exclusive_group")
# What deepspeed.add_config_arguments declares.
_DEEPSPEED = (switch("--deepspeed"), Option(("--deepspeed_config",)))
# The Trainer's booleans that a fix may set or drop.
_TRAINER_BOOLEANS = ("bf16", "fp16", "gradient_checkpointing", "dataloader_persistent_workers")


def name_of(node: ast.AST | None) -> str:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def calls_in(nodes: Sequence[ast.AST]) -> list[ast.Call]:
    return [node for node in nodes if isinstance(node, ast.Call)]


def grammar_of(nodes: Sequence[ast.AST], fields: Sequence[ast.AnnAssign], takes_trainer_flags: bool) -> Grammar:
    """`nodes` are all of the script's, and `fields` those of the dataclasses that HfArgumentParser reads."""
    calls = sorted(calls_in(nodes), key=_position)
    subcommands = tuple(name for call in _named(calls, "add_parser") for name in _subcommand_names(call))
    options, positionals = _argparse_arguments(nodes, has_subcommands=bool(subcommands))
    options += _other_options(calls, fields, takes_trainer_flags)
    return Grammar(
        tuple(options),
        is_complete=_is_complete(nodes, calls),
        abbreviates=not any(_constant(call, "allow_abbrev") is False for call in calls),
        has_positionals=bool(positionals),
        rest_after=_rest_after(positionals),
        subcommands=subcommands,
        file_prefixes="".join(str(_constant(call, "fromfile_prefix_chars") or "") for call in calls),
    )


def _argparse_arguments(nodes: Sequence[ast.AST], has_subcommands: bool) -> tuple[list[Option], list[Option]]:
    """It returns the options and the positional arguments."""
    options: list[Option] = []
    positionals: list[Option] = []
    for call, parser in _declarations(nodes):
        declared = _argparse_option(call)
        if not declared.names:
            continue
        if not declared.names[0].startswith("-"):
            positionals.append(declared)
        elif has_subcommands:
            options += [replace(declared, subcommand=subcommand) for subcommand in parser]
        else:
            options.append(declared)
    return options, positionals


def _other_options(
    calls: Sequence[ast.Call], fields: Sequence[ast.AnnAssign], takes_trainer_flags: bool
) -> list[Option]:
    """These come from click, from dataclasses, and from the libraries that the script hands its parser to."""
    options = [_click_option(call) for call in _named(calls, "option") if _strings(call.args)]
    options += [_field_option(name_of(line.target), ast.unparse(line.annotation)) for line in fields]
    if takes_trainer_flags:
        options += [_field_option(name, "bool") for name in _TRAINER_BOOLEANS]
    if _named(calls, "add_config_arguments"):
        options += _DEEPSPEED
    return options


def _declarations(nodes: Sequence[ast.AST]) -> list[tuple[ast.Call, Sequence[str | None]]]:
    """It returns each add_argument call, with the subcommands of the parser that it is called on."""
    parents = {name for call in calls_in(nodes) for name in _names_in(_keyword(call, "parents"))}
    parsers: dict[str, Sequence[str | None]] = {}
    found = []
    for node in sorted((node for node in nodes if isinstance(node, ast.Assign | ast.Call | ast.arg)), key=_position):
        if isinstance(node, ast.arg):  # a function may be given any parser
            parsers.pop(node.arg, None)
        elif isinstance(node, ast.Assign):
            target = name_of(node.targets[0])
            parsers[target] = [None] if target in parents else _subcommands_of(node.value, parsers)
        elif isinstance(node.func, ast.Attribute) and node.func.attr == "add_argument":
            found.append((node, _subcommands_of(node.func.value, parsers)))
    return found


def _subcommands_of(parser: ast.expr, parsers: dict[str, Sequence[str | None]]) -> Sequence[str | None]:
    if not isinstance(parser, ast.Call):
        return parsers.get(name_of(parser), [None])
    if name_of(parser.func) == "ArgumentParser":
        return [MAIN]
    if name_of(parser.func) == "add_parser" and _subcommand_names(parser):
        return _subcommand_names(parser)
    if isinstance(parser.func, ast.Attribute) and parser.func.attr in _GROUPS:
        return parsers.get(name_of(parser.func.value), [None])
    return [None]


def _subcommand_names(call: ast.Call) -> tuple[str, ...]:
    return _strings([*call.args[:1], *getattr(_keyword(call, "aliases"), "elts", [])])


def _argparse_option(call: ast.Call) -> Option:
    names = _strings(call.args)
    if found := _argparse_switch(call, names):
        return found
    kind = _constant(call, "action")
    has_hidden_keywords = any(keyword.arg is None for keyword in call.keywords)
    has_own_action = _keyword(call, "action") and kind not in ("store", "append", "extend")
    if has_hidden_keywords or (has_own_action and not _keyword(call, "nargs")):
        return Option(names, is_clear=False)
    return _with_nargs(Option(names, collects=kind in ("append", "extend")), call)


def _argparse_switch(call: ast.Call, names: tuple[str, ...]) -> Option | None:
    if name_of(_keyword(call, "action")) == "BooleanOptionalAction":
        negations = tuple(f"--no-{name[2:]}" for name in names if name.startswith("--"))
        return replace(switch(*names, *negations), negations=negations)
    kind = _constant(call, "action")
    if kind == "store_false" and not any(name.startswith("--no") for name in names):
        return replace(switch(*names), negations=names)
    return switch(*names) if kind in _SWITCH_ACTIONS else None


def _with_nargs(option: Option, call: ast.Call) -> Option:
    node = _keyword(call, "nargs")
    if not node:
        return option
    nargs = node.value if isinstance(node, ast.Constant) else _NARGS_NAMES.get(name_of(node), "unknown")
    if isinstance(nargs, int):
        return replace(option, least=nargs, most=nargs)
    if nargs not in _NARGS:
        return replace(option, is_clear=False)
    least, most = _NARGS[nargs]
    return replace(option, least=least, most=most, takes_rest=nargs == _REMAINDER)


def _click_option(call: ast.Call) -> Option:
    pairs = [text.partition("/") for text in _strings(call.args)]
    names = tuple(name.strip() for name, _, _ in pairs if name.startswith("-"))
    negations = tuple(negation.strip() for _, _, negation in pairs if negation)
    if negations or _constant(call, "is_flag") is True or _constant(call, "count") is True:
        return replace(switch(*names, *negations), negations=negations)
    if _hides_its_count_of_values(call):
        return Option(names, is_clear=False)
    return _with_nargs(Option(names, collects=_constant(call, "multiple") is True), call)


def _hides_its_count_of_values(click_call: ast.Call) -> bool:
    if any(keyword.arg in (None, "cls", "is_flag", "flag_value") for keyword in click_call.keywords):
        return True
    return isinstance(_keyword(click_call, "type"), ast.Tuple)


def _field_option(name: str, annotation: str) -> Option:
    names = tuple(dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"]))
    if "list" in annotation.lower():
        return Option(names, most=None)
    return Option(names, least=0 if "bool" in annotation else 1)


def _rest_after(positionals: Sequence[Option]) -> int | None:
    for index, positional in enumerate(positionals):
        if positional.takes_rest:
            return max(1, sum(earlier.least for earlier in positionals[:index]))
    return None


def _is_complete(nodes: Sequence[ast.AST], calls: Sequence[ast.Call]) -> bool:
    """The script makes its parser, names each argument, and hands the parser to no code in another file."""
    made = _named(calls, "ArgumentParser")
    if not made or any(_keyword(call, "parents") for call in made):
        return False
    if any(len(_strings(call.args)) < len(call.args) for call in _named(calls, "add_argument")):
        return False
    return not _hands_over_a_parser(nodes, calls)


def _hands_over_a_parser(nodes: Sequence[ast.AST], calls: Sequence[ast.Call]) -> bool:
    parsers = _parser_variables(nodes)
    known = {node.name for node in nodes if isinstance(node, ast.FunctionDef)} | {"add_config_arguments"}
    for call in calls:
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        if name_of(call.func) not in known and any(name_of(one) in parsers for one in given):
            return True
    return False


def _parser_variables(nodes: Sequence[ast.AST]) -> set[str]:
    makers = ("ArgumentParser", "add_subparsers", "add_parser", *_GROUPS)
    names = set()
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call) and name_of(node.value.func) in makers:
            names.add(name_of(node.targets[0]))
    return names - {""}


def _position(node: ast.expr | ast.stmt | ast.arg) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _named(calls: Sequence[ast.Call], name: str) -> list[ast.Call]:
    return [call for call in calls if name_of(call.func) == name]


def _names_in(node: ast.expr | None) -> list[str]:
    return [name_of(element) for element in getattr(node, "elts", [])]


def _strings(nodes: Sequence[ast.expr]) -> tuple[str, ...]:
    return tuple(node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))


def _keyword(call: ast.Call, name: str) -> ast.expr | None:
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def _constant(call: ast.Call, name: str) -> object:
    node = _keyword(call, name)
    return node.value if isinstance(node, ast.Constant) else None
