"""A script's source shows how it can be told to go on from a checkpoint, and what it does to its output folder."""

from __future__ import annotations

import ast
import itertools
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from dstui.common.frozen import frozen
from dstui.job.declarations import name_of
from dstui.job.resuming import VARIABLE, Part, Pick, Resuming, Way
from dstui.job.script_values import (
    UNKNOWN,
    Evaluation,
    Tree,
    Vague,
    Values,
    argument,
    position,
    spreads,
    tree_of,
    truth_of,
)
from dstui.job.wrappers import removed_in
from dstui.records.diagnosis import Fix

if TYPE_CHECKING:
    from dstui.job.config import JobConfig

_RESUMING_NAME = re.compile(r"resum|load|ckpt|checkpoint|restore|restart|continue|(?<![a-z])tag")
_OTHER_NAME = re.compile(r"save|out|interval|every|freq|steps|checkpointing|offload|loader|bit|best|pretrain|no[-_]")
_REFUSES_FOLDER = re.compile(r"not empty|already exists", re.IGNORECASE)
_ON_DISK = r"exists|is_?dir|is_?file"
_MOST_FLAGS = 6  # that are tried, alone and in pairs
# A checkpoint that stands in for any other while the flags are tried.
_STEP = "918273645"
_SAMPLE: Mapping[Part, str] = {"name": f"c{_STEP}", "step": _STEP, "path": f"/saved/c{_STEP}", "folder": "/saved"}
_SAME: Mapping[str, object] = {"true": True, "": True, "false": False, "none": None, "null": None}


@frozen
class Loader:
    """A loader is a library's function that loads a checkpoint."""

    function: str
    keywords: tuple[str, ...]  # of the checkpoint's path
    index: int = 0  # of that argument, or -1
    owner: str = ""  # a pattern for the name or the class of the object that it is called on
    tag: str | None = None  # the next argument, which names a checkpoint within the first
    newest: tuple[object, ...] = ()  # the values that ask for the newest checkpoint
    newest_names: str = "checkpoint-*"
    trains: bool = False  # it starts from the beginning without a path
    way: Way = Way(assurance="likely")


DEEPSPEED = Loader("load_checkpoint", ("load_dir",), tag="tag")
ACCELERATE = Loader("load_state", ("input_dir",), owner="ccelerat", newest=(None,), newest_names="checkpoint_*")
TORCH = Loader("load", ("f",), owner="^torch$")


def script_resuming(job: JobConfig, loaders: Sequence[Loader], flags: Sequence[str] = ()) -> Resuming | None:
    """`flags` are those that a library declares for the script. None means that the source shows no loader."""
    tree = tree_of(job.script.source)
    loads = [(loader, call) for loader in loaders for call in _calls_of(tree, loader)] if tree else []
    if any(loader is not TORCH for loader, _ in loads):
        loads = [load for load in loads if load[0] is not TORCH]
    return _Reading(job, tree, loads, flags).resuming() if tree and loads else None


def cleared_by_script(job: JobConfig) -> tuple[tuple[str, str], ...]:
    tree = tree_of(job.script.source) if job.script.mentions("rmtree", "rm ", '"rm"', "'rm'") else None
    return tuple(_Reading(job, tree, [], ()).removals()) if tree else ()


def _calls_of(tree: Tree, loader: Loader) -> list[ast.Call]:
    if loader is TORCH and not any(_loads_optimizer(call) for call in tree.calls):
        return []
    calls = [call for call in tree.calls if name_of(call.func) == loader.function]
    return [call for call in calls if _is_called_on(tree, call, loader.owner)]


def _loads_optimizer(call: ast.Call) -> bool:
    return name_of(call.func) == "load_state_dict" and "opt" in name_of(getattr(call.func, "value", None)).lower()


def _loads_weights_alone(evaluation: Evaluation, call: ast.Call) -> bool:
    given = {word.arg: truth_of(evaluation.values(word.value)) for word in call.keywords}
    return given.get("load_optimizer_states") is False or given.get("load_module_only") is True


def _is_called_on(tree: Tree, call: ast.Call, pattern: str) -> bool:
    """The pattern is looked for in the object's name, and in that of the class or function that made it."""
    if not isinstance(call.func, ast.Attribute):
        return False
    name = name_of(getattr(call.func.value, "func", call.func.value))
    if name in ("self", "super"):
        return False
    makers = [name_of(value.func) for _, value in tree.assignments.get(name, []) if isinstance(value, ast.Call)]
    return any(re.search(pattern, one) for one in (name, *makers))


def _has_computed_default(declaration: ast.Call) -> bool:
    default, action = argument(declaration, -1, "default"), argument(declaration, -1, "action")
    return not isinstance(default, ast.Constant | None) or getattr(action, "value", None) == "store_false"


def _fire_flags(tree: Tree) -> dict[str, object]:
    """Fire makes a flag of each parameter of the function that it is given. This returns them with their defaults."""
    names = [name_of(argument(call, 0)) for call in tree.calls if name_of(call.func) == "Fire"]
    function = tree.functions.get(names[0]) if len(names) == 1 else None
    if not function:
        return {}
    pairs = zip(reversed(function.args.args), reversed(function.args.defaults), strict=False)
    return {f"--{one.arg}": value.value if isinstance(value, ast.Constant) else Vague.UNKNOWN for one, value in pairs}


def _attribute(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


class _Reading:
    def __init__(self, job: JobConfig, tree: Tree, loads: list[tuple[Loader, ast.Call]], flags: Sequence[str]) -> None:
        self.job, self.tree, self.loads = job, tree, loads
        self.name = job.command.program if job.command else "the script"
        self.defaults = _fire_flags(tree) | job.script.flags
        declared = [*flags, *self.defaults]
        given = [token.name for token in job.command.flags.options] if job.command else []
        given += [f"--{key}" for key in job.arguments.data] if job.arguments else []
        self.attributes = {flag: _attribute(flag) for flag in (*declared, *given)} | self._destinations()
        self.settings = {self.attributes[flag]: self._value(flag) for flag in (*declared, *given)}
        self.settings[VARIABLE] = job.variable(VARIABLE)
        self.settings.setdefault("overwrite_output_dir", False)
        self.flags = [
            flag for flag in dict.fromkeys(declared) if _RESUMING_NAME.search(flag) and not _OTHER_NAME.search(flag)
        ]
        self.flags = sorted(self.flags, key=lambda flag: "resum" not in flag)[:_MOST_FLAGS]
        if loads and loads[0][0] is TORCH:  # any other flag may name weights to start from
            self.flags = [flag for flag in self.flags if "resum" in flag]

    @cached_property
    def _declarations(self) -> list[tuple[list[str], ast.Call]]:
        calls = [call for call in self.tree.calls if name_of(call.func) == "add_argument"]
        words = [[str(getattr(one, "value", "")) for one in call.args] for call in calls]
        return [
            ([one for one in names if one.startswith("--")], call) for names, call in zip(words, calls, strict=True)
        ]

    def _destinations(self) -> dict[str, str]:
        """argparse names an attribute after `dest`, or else after the first long name."""
        found: dict[str, str] = {}
        for names, call in self._declarations:
            destination = getattr(argument(call, -1, "dest"), "value", None)
            found |= {name: str(destination or _attribute(names[0])) for name in names}
        return found

    def _value(self, flag: str) -> object:
        given = self.job.given(flag)
        if given is not None:
            return _SAME.get(given.lower(), given)
        if any(flag in names and _has_computed_default(call) for names, call in self._declarations):
            return Vague.UNKNOWN
        default = self.defaults.get(flag)
        return self.job.framework.default(self.job, flag) if default is None else default

    def _is_switch(self, flag: str) -> bool:
        return flag in self.job.script.switches or isinstance(self.defaults.get(flag), bool)

    def _under(self, changes: Mapping[str, object]) -> Evaluation:
        settings = self.settings | {self.attributes.get(flag, _attribute(flag)): one for flag, one in changes.items()}
        paths = [settings[self.attributes[flag]] for flag in self.flags]
        return Evaluation(self.tree, settings, {*self.job.output_folders, *filter(None, paths)})

    def resuming(self) -> Resuming:
        picks = self._picks({})
        found = Resuming(pick=_most_telling(picks), counts_on=self.loads[0][0].way.counts_on)
        way = self._way()
        if not way:
            return self._without_a_way(found)
        if not (refusal := self._refusal_of_folder(way)):
            return replace(found, way=way)
        lenient = replace(way, fixed=(*way.fixed, ("--overwrite_output_dir", True)))
        if self.job.script.mentions("overwrite_output_dir") and not self._refusal_of_folder(lenient):
            return replace(found, way=lenient)
        why = f"{self.name} refuses an output folder that is not empty, in line {refusal.lineno}"
        return replace(found, why_not=why, edit=Fix("Let the script use its output folder again", f"{why}."))

    def _way(self) -> Way | None:
        """A way that names the checkpoint is better than one that names its folder, or leaves it to the script."""
        ways = list(self._ways_to_try())
        for is_good in (_names_checkpoint, _finds_checkpoint):
            for way in ways:
                picks = self._picks(_sample_settings(way))
                if is_good(way, picks):
                    loader = next(loader for loader, pick in picks if pick.how != "unknown")
                    is_clear = all(pick.how != "unknown" and pick.names != "last*" for _, pick in picks)
                    is_clear = is_clear and not self._may_drop_path(way) and not self._may_skip_load(way)
                    assurance = loader.way.assurance if is_clear else "possible"
                    return replace(loader.way, parts=way.parts, fixed=way.fixed, assurance=assurance)
        return None

    def _may_drop_path(self, way: Way) -> bool:
        evaluation = self._under(_sample_settings(way))
        places = [self._places(evaluation, loader, call) for loader, call in self.loads if loader.trains]
        return any(_SAMPLE["path"] in values and not all(values) for values in places)

    def _may_skip_load(self, way: Way) -> bool:
        """Each load hangs on a setting that dstui cannot see, such as a variable or a key of the script's config."""
        evaluation = self._under(_sample_settings(way))
        calls = [call for _, call in self.loads if evaluation.runs(call) is not False]
        return all(any(map(_is_a_setting, evaluation.open_tests(call))) for call in calls)

    def _ways_to_try(self) -> Iterator[Way]:
        valued = [flag for flag in self.flags if not self._is_switch(flag)]
        choices: list[tuple[tuple[str, Part], ...]] = [()]
        choices += [((flag, part),) for part in _SAMPLE for flag in valued]
        if any(loader.tag for loader, _ in self.loads):
            for folder, tag in itertools.permutations(valued, 2):
                choices += [((folder, "folder"), (tag, "name")), ((folder, "folder"), (tag, "step"))]
        switches: list[tuple[tuple[str, object], ...]] = [()]
        switches += [((flag, True),) for flag in self.flags if self._is_switch(flag)]
        switches += [((flag, 1),) for flag in valued if flag.endswith("resume") and self.defaults.get(flag) in (0, "0")]
        return (Way(parts, fixed) for parts in choices for fixed in switches)

    def _picks(self, changes: Mapping[str, object]) -> list[tuple[Loader, Pick]]:
        evaluation = self._under(changes)
        found = []
        for loader, call in self.loads:
            if evaluation.runs(call) is False or _loads_weights_alone(evaluation, call):
                continue
            tags = evaluation.values(argument(call, 1, loader.tag) if loader.tag else None)
            for place, tag in itertools.product(self._places(evaluation, loader, call), tags):
                if pick := self._pick(loader, place, tag):
                    found.append((loader, pick))
        return sorted(found, key=lambda pair: str(pair[1]))

    def _places(self, evaluation: Evaluation, loader: Loader, call: ast.Call) -> Values:
        if self._is_overridden(loader):
            return UNKNOWN
        place = argument(call, loader.index, *loader.keywords)
        return evaluation.item(loader.keywords[0], call) if not place and spreads(call) else evaluation.values(place)

    def _is_overridden(self, loader: Loader) -> bool:
        function = self.tree.functions.get(loader.function)
        return function is not None and isinstance(self.tree.parents[function], ast.ClassDef) and loader.trains

    def _pick(self, loader: Loader, place: object, tag: object) -> Pick | None:
        if Vague.FOUND in (place, tag) or place in loader.newest:
            is_searched = loader.trains and loader.newest_names.startswith("checkpoint")
            names = loader.newest_names if place in loader.newest or is_searched else "*"
            return Pick("newest", self.job.output_folder if is_searched else None, names=names)
        if not place:
            return None
        if not isinstance(place, str) or tag is Vague.UNKNOWN:
            return Pick("unknown")
        if loader.tag and not tag:
            return Pick("pointer", place)
        return Pick("path", posixpath.join(place, str(tag)) if tag else place)

    def _without_a_way(self, found: Resuming) -> Resuming:
        loader, call = self.loads[-1]
        tried = [self._picks(_sample_settings(way)) for way in self._ways_to_try()]
        if any(pick.how == "unknown" for picks in tried for _, pick in picks) or not loader.trains:
            why = f"the source of {self.name} does not show how it can be told to load a checkpoint"
            return replace(found, why_not=why, pick=found.pick or (Pick("unknown") if loader.trains else None))
        flag = next((flag for flag in self.flags if "resum" in flag and not self._is_switch(flag)), None)
        line = self._line_to_write(loader, call, flag)
        problem = f"ignores {flag}" if flag else "loads no checkpoint"
        why = f"{self.name} {problem}, and would start over: make line {call.lineno} `{line}`"
        detail = f"It {problem}, and would start over. Change line {call.lineno}."
        if not flag:
            detail += f" It needs `import os`. `dstui resume` and `dstui --resume N` set {VARIABLE}."
        diff = (f"@ {self.name}", f"- {ast.unparse(call)}", f"+ {line}")
        return replace(found, why_not=why, edit=Fix(f"Let {self.name} go on from a checkpoint", detail, diff=diff))

    def _line_to_write(self, loader: Loader, call: ast.Call, flag: str | None) -> str:
        value = f'os.environ.get("{VARIABLE}")'
        if flag in _fire_flags(self.tree):
            value = self.attributes[flag]
        elif flag:
            value = f"{self._holder_of(flag)}.{self.attributes[flag]}"
        words = [ast.unparse(one) for one in (call.args if loader.index < 0 else call.args[1:])]
        words += [ast.unparse(word) for word in call.keywords if word.arg not in loader.keywords]
        return f"{ast.unparse(call.func)}({', '.join([*words, f'{loader.keywords[0]}={value}'])})"

    def _holder_of(self, flag: str) -> str:
        """It returns the script's name for the object that holds its parsed flags."""
        own = {self.attributes[one] for one in self.job.script.flags} if flag in self.job.script.flags else set()
        for call in self.tree.calls:
            if not own and name_of(call.func).endswith("Trainer") and (holder := argument(call, 1, "args")):
                return ast.unparse(holder)
        reads = [node for node in self.tree.nodes if isinstance(node, ast.Attribute)]
        names = (own - {"output_dir"}) or {"output_dir", "do_train"}
        exact = [node for node in reads if node.attr == self.attributes[flag]]
        holders = [ast.unparse(node.value) for node in exact or reads if exact or node.attr in names]
        return holders[0] if holders else "args" if own else "training_args"

    def _refusal_of_folder(self, way: Way) -> ast.stmt | ast.expr | None:
        evaluation = self._under(_sample_settings(way))
        for node in self.tree.nodes:
            if isinstance(node, ast.Raise) and _REFUSES_FOLDER.search(ast.unparse(node)) and evaluation.runs(node):
                return node
        for call in self.tree.calls:
            is_strict = name_of(call.func) in ("makedirs", "mkdir") and not argument(call, 2, "exist_ok")
            is_caught = is_strict and any(isinstance(one, ast.Try) for one in self.tree.ancestors(call))
            if is_strict and not is_caught and evaluation.runs(call):
                folder = argument(call, 0) or getattr(call.func, "value", None)
                if evaluation.values(folder) <= set(self.job.output_folders):
                    return call
        return None

    def removals(self) -> Iterator[tuple[str, str]]:
        evaluation = self._under({})
        for call in self.tree.calls:
            name = name_of(call.func)
            if name not in ("rmtree", "system", "run", "call", "check_call", "Popen") or not call.args:
                continue
            if evaluation.runs(call) is False or self._follows_training(call):
                continue
            for text in self._texts(evaluation, call.args[0]):
                paths = [text] if name == "rmtree" else [path for path, _ in removed_in(text, {})]
                yield from ((path, f"line {call.lineno} of {self.name}") for path in paths)

    def _texts(self, evaluation: Evaluation, node: ast.expr) -> list[str]:
        """The words of a list are joined."""
        words = [
            sorted(one for one in evaluation.values(word) if isinstance(one, str))
            for word in getattr(node, "elts", [node])
        ]
        return [" ".join(texts) for texts in itertools.islice(itertools.product(*words), _MOST_FLAGS)]

    def _follows_training(self, removal: ast.Call) -> bool:
        for call in self.tree.calls:
            is_earlier = position(call) < position(removal) and self.tree.scope(call) is self.tree.scope(removal)
            if is_earlier and name_of(call.func) in ("train", "fit") and _is_called_on(self.tree, call, "[Tt]rainer"):
                return True
        return False


def _is_a_setting(test: ast.expr) -> bool:
    """A look at the disk is none: the checkpoint is there."""
    text = ast.unparse(test).lower()
    return bool(re.search("resum|restore|continue|load_|environ|getenv", text)) and not re.search(_ON_DISK, text)


def _sample_settings(way: Way) -> dict[str, object]:
    return {flag: _SAMPLE[part] for flag, part in way.parts} | dict(way.fixed)


def _names_checkpoint(way: Way, picks: list[tuple[Loader, Pick]]) -> bool:
    """A flag for the checkpoint's name or step leaves the folder to the script."""
    parts = {part for _, part in way.parts}
    paths = [pick.path or "" for _, pick in picks if pick.how == "path"]
    if "path" in parts or parts == {"folder", "name"}:
        return _SAMPLE["path"] in paths
    folder = _SAMPLE["folder"] if "folder" in parts else ".+"
    name = _SAMPLE["name"] if "name" in parts else rf"[^/]*{_STEP}[^/]*"
    return any(re.fullmatch(f"{folder}/{name}", path) for path in paths)


def _finds_checkpoint(way: Way, picks: list[tuple[Loader, Pick]]) -> bool:
    parts = [part for _, part in way.parts]
    if parts == ["folder"]:
        return any(pick == Pick("pointer", _SAMPLE["folder"]) for _, pick in picks)
    if parts == ["path"]:
        return any(pick.how == "newest" and loader.trains for loader, pick in picks)
    return not parts and any(pick.how in ("newest", "pointer") for _, pick in picks)


def _most_telling(picks: list[tuple[Loader, Pick]]) -> Pick | None:
    """Where the script may load either, the one that it chooses by itself counts."""
    order = ("newest", "pointer", "path", "unknown")
    return min((pick for _, pick in picks), key=lambda pick: order.index(pick.how), default=None)
