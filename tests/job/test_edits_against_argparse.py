"""Random parsers and commands. argparse itself says what an edit did."""

import argparse
import random
from collections import Counter

import pytest

from dstui.job.command import JobCommand
from dstui.job.script import read_script

TEXTS = ["data/", "cfg.yaml", "", "-5", "-0.5", "-", "-x y", "a=b", "7", "batch=3"]
# The names of each option, the rest of its declaration, and how many values a use may have.
OPTIONS = {
    "workers": (["--workers", "-j", "--num-workers"], "", [1]),
    "batch": (["--batch", "-b"], "", [1]),
    "batch_note": (["--batch_note"], "", [1]),
    "persistent": (["--persistent", "-p"], "action='store_true'", [0]),
    "cache": (["--cache"], "action='store_false'", [0]),
    "pin": (["--pin"], "action=argparse.BooleanOptionalAction", [0]),
    "verbose": (["--verbose", "-v"], "action='count'", [0]),
    "half": (["--half"], "nargs='?', const='True'", [0, 1]),
    "tags": (["--tags"], "nargs='+'", [1, 2]),
    "skip": (["--skip"], "nargs='*'", [0, 2]),
    "size": (["--size"], "nargs=2", [2]),
    "define": (["--define", "-D"], "action='append'", [1]),
}
# The last lines of a parser, and the words that they allow at the end of a command.
ENDINGS = [
    ("", [[]]),
    ("p.add_argument('path')", [[], ["--", "--workers"]]),
    ("p.add_argument('paths', nargs='*')", [[], ["a", "b"], ["a", "--", "-b", "1"], ["--", "--persistent"]]),
    ("p.add_argument('path'); p.add_argument('rest', nargs=argparse.REMAINDER)", [["a"], ["a", "--workers", "9"]]),
    ("p.add_argument('rest', nargs=argparse.REMAINDER)", [[], ["a", "--persistent", "-b", "1"]]),
    ("p.add_argument('--opts', nargs=argparse.REMAINDER)", [[], ["--opts", "a", "--batch", "1"]]),
    (
        "s = p.add_subparsers(dest='verb'); fit = s.add_parser('fit', aliases=['train'])\n"
        "fit.add_argument('--epochs'); fit.add_argument('files', nargs='*')",
        [["fit"], ["train", "a"], ["fit", "--epochs", "3", "a"]],
    ),
]
SETTINGS = [("workers", "0"), ("batch", "-2"), ("epochs", "1"), ("persistent", True), ("half", True), ("pin", True)]
SETTINGS += [("pin", False), ("cache", True), ("tags", "1"), ("define", "1")]


def random_use(chance, name):
    names, _, counts = OPTIONS[name]
    spelling = chance.choice([*names, names[0][:-1], "--no-pin" if name == "pin" else names[0]])
    values = [chance.choice(TEXTS) for _ in range(chance.choice(counts))]
    if len(values) == 1 and chance.random() < 0.3:
        return [spelling + ("=" if spelling.startswith("--") else "") + values[0]]
    if len(spelling) == 2 and chance.random() < 0.2:
        return ["-v" + spelling[1], *values]
    return [spelling, *values]


def random_job(chance):
    """The source of a parser, the parser, and words that it may accept."""
    ending, tails = chance.choice(ENDINGS)
    lines = ["import argparse", "p = argparse.ArgumentParser()"]
    lines += [f"p.add_argument({', '.join(map(repr, names))}, {rest})" for names, rest, _ in OPTIONS.values()]
    source = "\n".join([*lines, ending])
    groups = [random_use(chance, name) for name in chance.choices(list(OPTIONS), k=chance.randrange(6))]
    if "path" in ending and chance.random() < 0.7:
        groups.insert(chance.randint(0, len(groups)), [chance.choice(TEXTS)])
    return source, [word for group in groups for word in group] + chance.choice(tails)


@pytest.fixture(scope="module")
def jobs():
    """Commands that argparse accepts, each with its source and a function that parses words."""
    chance, parsers, found = random.Random(11), {}, []
    while len(found) < 500:
        source, words = random_job(chance)
        if source not in parsers:
            scope = {}
            exec(source, scope)
            parsers[source] = parsing(scope["p"])
        if parsers[source](words) is not None:
            found.append((source, parsers[source], words))
    return found


def parsing(parser: argparse.ArgumentParser):
    def parse(words):
        try:
            return vars(parser.parse_args(words))
        except SystemExit:
            return None

    return parse


def command_of(words, source):
    return JobCommand(("python",), ("t.py", *words), grammar=read_script(source).grammar)


def is_part_of(shorter, longer):
    remaining = iter(longer)
    return all(word in remaining for word in shorter)


def test_a_value_is_read_as_argparse_reads_it(jobs):
    for source, parse, words in jobs:
        command, parsed = command_of(words, source), parse(words)
        for name in ("workers", "batch", "batch_note", "epochs"):
            assert command.value(f"--{name}") == parsed.get(name), words
        assert command.has("--persistent") == parsed["persistent"], words


@pytest.mark.slow
def test_setting_an_option_changes_no_other(jobs):
    made = Counter()
    for source, parse, words in jobs:
        before = parse(words)
        for name, value in SETTINGS:
            if name not in before:
                continue
            edited = command_of(words, source).with_flag(f"--{name}", value)
            made[not edited.doubt] += 1
            if edited.doubt:
                continue
            wanted = {"half": "True", "tags": ["1"], "define": ["1"]}.get(name, value)
            assert parse(list(edited.script[1:])) == before | {name: wanted}, (words, edited.script)
            assert len(edited.script) <= len(words) + 3
    assert made[True] > 10 * made[False]


@pytest.mark.parametrize("is_readable", [True, False])
def test_dropping_an_option_changes_no_other(jobs, is_readable):
    dropped = 0
    for source, parse, words in jobs:
        if not is_readable and "REMAINDER" in source:  # only the source shows where that starts
            continue
        before = parse(words)
        for name in ("persistent", "half", "tags", "workers", "size"):
            command = command_of(words, source if is_readable else "")
            edited = command.without_flag(f"--{name}")
            if edited.doubt:
                assert edited.script == command.script
                continue
            dropped += edited.script != command.script
            after = parse(list(edited.script[1:]))
            assert after is not None, (words, name)
            assert after | {name: None} == before | {name: None}, (words, name)
            assert not is_readable or not after[name], (words, name)
            assert is_part_of(edited.script, command.script)
    assert dropped > (200 if is_readable else 20)
