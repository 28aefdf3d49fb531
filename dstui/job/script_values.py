"""This module works out, without running a script, which values its expressions can have under given flags."""

import ast
import itertools
import posixpath
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from enum import Enum
from functools import lru_cache
from operator import ge, gt, le, lt

from dstui.job.declarations import name_of


class Vague(Enum):
    UNKNOWN = "unknown"
    FOUND = "found"  # by searching a folder for checkpoints, of which there are some


Values = frozenset[object]
Function = ast.FunctionDef | ast.AsyncFunctionDef
Guard = tuple[ast.expr, bool]  # a test, and the result under which a statement runs

UNKNOWN: Values = frozenset([Vague.UNKNOWN])
FOUND: Values = frozenset([Vague.FOUND])
_MOST_VALUES = 16
_DEEPEST = 60
_SEARCHES = re.compile(r"i?glob|listdir|iterdir|scandir|^\w*(?:last|latest|newest)\w{0,60}(?:checkpoint|ckpt)\w*")
_SAME_PATH = ("str", "Path", "abspath", "realpath", "expanduser", "fspath", "resolve", "absolute", "as_posix", "int")
_SAME_PATH_METHODS = ("strip", "rstrip")
_OF_A_SEARCH = ("list", "sorted", "max", "any", "len", "bool", "next")
_EXISTS = ("exists", "isdir", "is_dir", "isfile", "is_file")
_ORDERS: Mapping[type, Callable[[int, int], bool]] = {ast.Gt: gt, ast.GtE: ge, ast.Lt: lt, ast.LtE: le}
_PATH_FUNCTIONS: Mapping[str, Callable[..., str]] = {
    "dirname": posixpath.dirname,
    "parent": posixpath.dirname,
    "basename": posixpath.basename,
    "name": posixpath.basename,
    "normpath": posixpath.normpath,
}


class Tree:
    """A tree is a parsed script, with an index of where its names get their values."""

    def __init__(self, module: ast.Module) -> None:
        self.nodes = list(ast.walk(module))
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self.calls = sorted((node for node in self.nodes if isinstance(node, ast.Call)), key=position)
        self.functions = {node.name: node for node in self.nodes if isinstance(node, Function)}
        # The key of an attribute or of an item starts with a dot. A value of None cannot be followed.
        self.assignments: dict[str, list[tuple[ast.expr, ast.expr | None]]] = defaultdict(list)
        for node in self.nodes:
            for key, place, value in self._assigned_in(node):
                self.assignments[key].append((place, value))
        for found in self.assignments.values():
            found.sort(key=lambda pair: position(pair[0]))

    def _assigned_in(self, node: ast.AST) -> Iterator[tuple[str, ast.expr, ast.expr | None]]:
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            parent = self.parents[node]
            is_plain = isinstance(parent, ast.Assign | ast.AnnAssign | ast.NamedExpr)
            if not is_plain or getattr(parent, "value", None):
                yield key_of(node), node, getattr(parent, "value", None) if is_plain else self._unpacked(node)
        elif isinstance(node, ast.Call) and re.search(r"(?:Arguments|Config|^dict)$", name_of(node.func)):
            yield from ((f".{word.arg}", word.value, word.value) for word in node.keywords if word.arg)
        elif isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            yield from ((f".{key.value!s}", value, value) for key, value in pairs if isinstance(key, ast.Constant))

    def _unpacked(self, target: ast.expr) -> ast.expr | None:
        """It returns one name's value in `a, b = ...`."""
        targets = self.parents[target]
        line = self.parents.get(targets)
        if not isinstance(targets, ast.Tuple) or not isinstance(line, ast.Assign):
            return None
        parts = line.value.elts if isinstance(line.value, ast.Tuple) else _halves_of_path(line.value)
        return parts[targets.elts.index(target)] if len(parts) == len(targets.elts) else None

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def scope(self, node: ast.AST) -> Function | None:
        return next((one for one in self.ancestors(node) if isinstance(one, Function)), None)

    def callers(self, function: Function) -> list[ast.Call]:
        """A method of another object may have a plain function's name, as `trainer.train` has."""
        kind = ast.Attribute if isinstance(self.parents[function], ast.ClassDef) else ast.Name
        return [call for call in self.calls if isinstance(call.func, kind) and name_of(call.func) == function.name]

    def guards(self, node: ast.AST) -> list[Guard]:
        """These are the tests within its function that decide whether a node runs."""
        found: list[Guard] = []
        for parent in self.ancestors(node):
            if isinstance(parent, ast.If | ast.IfExp) and node is not parent.test:
                found.append((parent.test, node in (parent.body if isinstance(parent, ast.If) else [parent.body])))
            elif isinstance(parent, ast.ExceptHandler | ast.For | ast.While):
                found.append((ast.Name(""), True))  # it may or may not run
            found += _early_returns(parent, node)
            if isinstance(parent, Function):
                break
            node = parent
        return found


def _halves_of_path(node: ast.expr) -> list[ast.expr]:
    """It returns expressions for the folder and the name, if the node splits a path into those."""
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
        return []
    if node.func.attr == "split" and name_of(node.func.value) in ("path", "osp") and node.args:
        path = node.args[0]
    elif node.func.attr == "rsplit" and list(map(ast.unparse, node.args)) in (["'/'", "1"], ["os.sep", "1"]):
        path = node.func.value
    else:
        return []
    return [ast.Call(ast.Attribute(node.func.value, half), [path], []) for half in ("dirname", "basename")]


def _early_returns(parent: ast.AST, node: ast.AST) -> list[Guard]:
    body = getattr(parent, "body", None)
    if not isinstance(body, list) or node not in body:
        return []
    tests = [line for line in body[: body.index(node)] if isinstance(line, ast.If)]
    return [(line.test, False) for line in tests if isinstance(line.body[-1], ast.Return)]


@lru_cache(maxsize=4)
def tree_of(source: str) -> Tree | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return Tree(ast.parse(source.lstrip("\ufeff"))) if source else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def position(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.lineno, node.col_offset


def key_of(node: ast.AST) -> str:
    if isinstance(node, ast.Subscript):
        return f".{node.slice.value!s}" if isinstance(node.slice, ast.Constant) else ""
    return f".{node.attr}" if isinstance(node, ast.Attribute) else name_of(node)


def argument(call: ast.Call, index: int, *names: str) -> ast.expr | None:
    by_name = next((word.value for word in call.keywords if word.arg in names), None)
    return by_name or (call.args[index] if 0 <= index < len(call.args) else None)


def truth_of(values: Values) -> bool | None:
    found = {None if value is Vague.UNKNOWN else bool(value) for value in values}
    return found.pop() if len(found) == 1 else None


def _either(truth: bool | None) -> Values:
    return UNKNOWN if truth is None else frozenset([truth])


def _ordered(compare: Callable[[int, int], bool], lefts: Values, rights: Values) -> Values:
    """It compares whole numbers, which a command gives as text."""
    if not all(re.fullmatch(r"-?[0-9]{1,18}", str(one)) for one in lefts | rights):
        return UNKNOWN
    return frozenset(compare(int(str(left)), int(str(right))) for left in lefts for right in rights)


def _combined(function: Callable[..., object], parts: Iterable[Values]) -> Values:
    """It applies a function of texts. What is made from something found is found too."""
    results: set[object] = set()
    for values in itertools.islice(itertools.product(*parts), _MOST_VALUES):
        if Vague.FOUND in values:
            results.add(Vague.FOUND)
        elif Vague.UNKNOWN in values or None in values or not values:
            results.add(Vague.UNKNOWN)
        else:
            results.add(function(*map(str, values)))
    return frozenset(results)


class Evaluation:
    """An evaluation is a script under one command. Names of settings are those of attributes, such as `output_dir`."""

    def __init__(self, tree: Tree, settings: Mapping[str, object], existing: Collection[object]) -> None:
        self.tree = tree
        self.settings = settings
        self.existing = existing  # the paths that are known to exist
        self._known: dict[ast.AST, Values] = {}
        self._depth = 0

    def values(self, node: ast.AST | None) -> Values:
        if node is None:
            return frozenset([None])
        if node not in self._known and self._depth < _DEEPEST:
            self._known[node] = UNKNOWN  # for an expression that depends on itself
            self._depth += 1
            found = getattr(self, f"_of_{type(node).__name__.lower()}", lambda node: UNKNOWN)(node)
            self._depth -= 1
            self._known[node] = found if 0 < len(found) <= _MOST_VALUES else UNKNOWN
        return self._known.get(node, UNKNOWN)

    def runs(self, node: ast.AST, seen: tuple[Function, ...] = ()) -> bool | None:
        """None means that it may or may not."""
        own = self._hold(self.tree.guards(node))
        function = self.tree.scope(node)
        if own is False or not function:
            return own
        if function in seen or len(seen) > 4:
            return None
        callers = [self.runs(call, (*seen, function)) for call in self.tree.callers(function)]
        if callers and all(one is False for one in callers):
            return False
        return own if any(callers) else None

    def open_tests(self, node: ast.AST) -> list[ast.expr]:
        """These may or may not let the node run. They stand around it, or around a call of its function."""
        function = self.tree.scope(node)
        places = [node, *(self.tree.callers(function) if function else ())]
        tests = [test for place in places for test, _ in self.tree.guards(place)]
        return [test for test in tests if truth_of(self.values(test)) is None]

    def item(self, key: str, at: ast.expr) -> Values:
        """It returns the values of an attribute, or of an item of a dictionary."""
        first = frozenset([self.settings[key]]) if key in self.settings else None
        return self._assigned(self.tree.assignments.get(f".{key}", []), at, first)

    def _hold(self, guards: Iterable[Guard]) -> bool | None:
        results = [(truth_of(self.values(test)), wanted) for test, wanted in guards]
        if any(truth is not None and truth != wanted for truth, wanted in results):
            return False
        return None if any(truth is None for truth, _ in results) else True

    def _assigned(
        self, places: Iterable[tuple[ast.expr, ast.expr | None]], at: ast.expr, first: Values | None
    ) -> Values:
        """An assignment that is sure to run replaces the values before it."""
        found, scope = first or frozenset(), self.tree.scope(at)
        shared = {test for test, _ in self.tree.guards(at)}
        around = set(self.tree.ancestors(at))
        for place, value in places:
            is_near = self.tree.scope(place) is scope
            if (is_near and position(place) >= position(at)) or value is at or value in around:
                continue
            if self.runs(place) is False:
                continue
            new = self.values(value) if value else UNKNOWN
            is_sure = is_near and self._hold(one for one in self.tree.guards(place) if one[0] not in shared)
            found = new if is_sure and isinstance(getattr(place, "ctx", None), ast.Store) else found | new
        return found or UNKNOWN

    def _of_constant(self, node: ast.Constant) -> Values:
        return frozenset([node.value])

    def _of_name(self, node: ast.Name) -> Values:
        if not node.id:
            return UNKNOWN
        function = self.tree.scope(node)
        places = self.tree.assignments.get(node.id, [])
        own = [pair for pair in places if self.tree.scope(pair[0]) is function]
        first = self._parameter(function, node.id) if function else None
        if own or first:
            return self._assigned(own, node, first)
        return self._assigned([pair for pair in places if not self.tree.scope(pair[0])], node, None)

    def _parameter(self, function: Function, name: str) -> Values | None:
        names = [one.arg for one in function.args.args if one.arg not in ("self", "cls")]
        if name not in (*names, *(one.arg for one in function.args.kwonlyargs)):
            return None
        callers = self.tree.callers(function)
        if not callers:  # a library such as Fire calls it with the flags
            return frozenset([self.settings.get(name, Vague.UNKNOWN)])
        defaults = dict(zip(reversed(names), reversed(function.args.defaults), strict=False))
        index = names.index(name) if name in names else -1
        given = [argument(call, index, name) or (None if spreads(call) else defaults.get(name)) for call in callers]
        return frozenset().union(*(self.values(one) if one else UNKNOWN for one in given))

    def _of_attribute(self, node: ast.Attribute) -> Values:
        if node.attr in ("parent", "name") and (path := self.values(node.value)) != UNKNOWN:
            return _combined(_PATH_FUNCTIONS[node.attr], [path])
        return self.item(node.attr, node)

    def _of_subscript(self, node: ast.Subscript) -> Values:
        if self.values(node.value) == FOUND:
            return FOUND
        key = key_of(node)
        return self.item(key[1:], node) if key else UNKNOWN

    def _of_listcomp(self, node: ast.ListComp | ast.GeneratorExp) -> Values:
        return FOUND if self.values(node.generators[0].iter) == FOUND else UNKNOWN

    _of_generatorexp = _of_listcomp

    def _of_joinedstr(self, node: ast.JoinedStr) -> Values:
        return _combined(lambda *texts: "".join(texts), map(self.values, node.values))

    def _of_formattedvalue(self, node: ast.FormattedValue) -> Values:
        return UNKNOWN if node.format_spec else self.values(node.value)

    def _of_binop(self, node: ast.BinOp) -> Values:
        sides = [self.values(node.left), self.values(node.right)]
        if isinstance(node.op, ast.Div):
            return _combined(posixpath.join, sides)
        return _combined(str.__add__, sides) if isinstance(node.op, ast.Add) else UNKNOWN

    def _of_ifexp(self, node: ast.IfExp) -> Values:
        truth = truth_of(self.values(node.test))
        branches = [node.body, node.orelse] if truth is None else [node.body if truth else node.orelse]
        return frozenset().union(*map(self.values, branches))

    def _of_unaryop(self, node: ast.UnaryOp) -> Values:
        truth = truth_of(self.values(node.operand)) if isinstance(node.op, ast.Not) else None
        return _either(None if truth is None else not truth)

    def _of_boolop(self, node: ast.BoolOp) -> Values:
        ends_at = isinstance(node.op, ast.Or)
        found: set[object] = set()
        for operand in node.values:
            values = self.values(operand)
            if truth_of(values) == ends_at:
                return values if not ends_at else values | found
            if operand is node.values[-1]:
                return values | found
            found |= {value for value in values if value is Vague.UNKNOWN or bool(value) == ends_at}
        return UNKNOWN

    def _of_compare(self, node: ast.Compare) -> Values:
        operator, other = node.ops[0], node.comparators[0]
        lefts = self.values(node.left)
        if isinstance(operator, ast.Gt) and lefts == FOUND and self.values(other) == {0}:
            return _either(True)
        if type(operator) in _ORDERS and len(node.ops) == 1:
            return _ordered(_ORDERS[type(operator)], lefts, self.values(other))
        is_listed = isinstance(operator, ast.In | ast.NotIn) and hasattr(other, "elts")
        if not is_listed and not isinstance(operator, ast.Is | ast.IsNot | ast.Eq | ast.NotEq):
            return UNKNOWN
        rights = [self.values(one) for one in getattr(other, "elts", [other])]
        if Vague.UNKNOWN in lefts.union(*rights) or any(len(one) > 1 for one in rights):
            return UNKNOWN
        is_negated = isinstance(operator, ast.IsNot | ast.NotEq | ast.NotIn)
        return frozenset(any(left in one for one in rights) != is_negated for left in lefts)

    def _of_call(self, node: ast.Call) -> Values:
        name = name_of(node.func)
        if _SEARCHES.fullmatch(name):
            return FOUND
        if isinstance(node.func, ast.Name) and name in self.tree.functions:
            return self._returned(self.tree.functions[name])
        if name in ("getattr", "get", "getenv"):
            key = argument(node, int(name == "getattr"))
            return self.item(str(key.value), node) if isinstance(key, ast.Constant) else UNKNOWN
        if name == "join" and isinstance(node.func, ast.Attribute) and name_of(node.func.value) in ("path", "osp"):
            return _combined(posixpath.join, map(self.values, node.args))
        is_method = not node.args or name in _SAME_PATH_METHODS
        subject = getattr(node.func, "value", None) if is_method else node.args[0]
        return self._applied(name, self.values(subject)) if subject and len(node.args) < 2 else UNKNOWN

    def _applied(self, name: str, subject: Values) -> Values:
        if name in _SAME_PATH + _SAME_PATH_METHODS or (name in _OF_A_SEARCH and subject == FOUND):
            return subject
        if name in _EXISTS:
            return _either(all(one is Vague.FOUND or one in self.existing for one in subject) or None)
        if name == "bool":
            return _either(truth_of(subject))
        function = str.lower if name == "lower" else _PATH_FUNCTIONS.get(name)
        return _combined(function, [subject]) if function else UNKNOWN

    def _returned(self, function: Function) -> Values:
        lines = [one for one in ast.walk(function) if isinstance(one, ast.Return) and self.tree.scope(one) is function]
        reached = [line for line in lines if self._hold(self.tree.guards(line)) is not False]
        return frozenset().union(*(self.values(line.value) for line in reached))


def spreads(call: ast.Call) -> bool:
    """It tells whether a call has *args or **kwargs."""
    return any(word.arg is None for word in call.keywords) or any(isinstance(one, ast.Starred) for one in call.args)
