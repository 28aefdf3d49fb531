"""Hostile input, under a cap of 2 GB of address space."""

import gc
import gzip
import importlib
import os
import pkgutil
import re
import shutil
import time

import dstui
from dstui.common.patterns import LazyPattern
from dstui.logs import catalog
from dstui.report.redaction import Redactor
from tests.benchmarks.reading import ENDING
from tests.benchmarks.tools import cost
from tests.support import logs
from tests.support.harness import DSTUI


def hostile(arguments):
    path = arguments.folder / "hostile"

    def many_files():
        path.mkdir()
        for number in range(100_000):
            (path / f"{number}.log").write_text("nothing\n")

    inputs = {
        "one line of 250 MB": lambda: path.write_text(
            "\r 12%|███   | 120/900 [1:02:03<9:59:11,  2.10it/s]" * 4_500_000 + ENDING
        ),
        "250 MB without any break": lambda: path.write_text("x" * 250_000_000 + ENDING),
        "a million tracebacks": lambda: path.write_text(
            "".join(logs.traceback(f"KeyError: {n}", n % 8) for n in range(1_000_000))
        ),
        "100 MB of random bytes": lambda: path.write_bytes(os.urandom(100_000_000)),
        "the same after a log's start": lambda: path.write_bytes(ENDING.encode() * 20 + os.urandom(100_000_000)),
        "a gzip bomb of 100 GB": lambda: path.write_bytes(gzip.compress(b"all is well\n" * 8_500_000) * 1000),
        "100,000 log files": many_files,
    }
    for name, make in inputs.items():
        make()
        found = cost(["sh", "-c", 'ulimit -v 2000000 && exec timeout 60 "$@"', "sh", DSTUI, "diagnose", path])
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        yield name, f"{found}: {found.output[:70].splitlines()[0]}"


def regexes(_):
    """Each pattern on repeats of its own words and of single characters, at two lengths."""
    modules = [
        importlib.import_module(one.name)
        for one in pkgutil.walk_packages(dstui.__path__, "dstui.")
        if not re.search("__main__|all_reduce|demo", one.name)
    ]
    values = [value for module in modules for value in vars(module).values()]
    values += [
        item
        for value in values
        if isinstance(value, dict | list | tuple)
        for one in (value.values() if isinstance(value, dict) else value)
        for item in (one if isinstance(one, tuple) else [one])
    ]
    patterns = {value for value in values if isinstance(value, re.Pattern | LazyPattern)}
    patterns = {re.compile(one.pattern, one.flags) for one in patterns if isinstance(one.pattern, str)}
    patterns |= {re.compile(one.regex) for one in catalog.bundled().signatures if one.regex}
    gc.disable()
    worst = []
    for pattern in patterns:
        words = re.findall(r"[A-Za-z ]{3,}", pattern.pattern)[:6]
        for unit in {*"a1 .:'\"[(/\\_-A\x1b", "1.", "a/", "a.", "\\'", *words, *(f"{word} 1" for word in words)}:
            seconds = []
            for length in (2_000, 8_000):
                text, began = unit * (length // len(unit)), time.process_time()
                pattern.search(text)
                seconds.append(time.process_time() - began)
            if seconds[1] > 0.01 and seconds[1] > 8 * seconds[0]:
                worst.append(f"{pattern.pattern[:70]!r} on {unit!r}, {seconds[1]:.2f} s")
                break
    yield f"{len(patterns)} patterns, those worse than linear", "\n    ".join(["", *worst]) or "none"


def secrets(_):
    """Redaction of repeats of what begins a secret, at two lengths."""
    units = "a - . token= token:[ token='\\ --key ://a: ://a/ eyJ eyJa. sk- ?sig= hook @ ' \\ 0 key:{'a':".split()
    units += [
        " ",
        "\n",
        "Bearer ",
        "Basic ",
        "login ",
        "key:\n ",
        "key: a\n",
        "-----BEGIN A-----",
        "token=[ ",
        "key:\n a:",
    ]

    def seconds(unit, size):
        text, began = unit * (size // len(unit)), time.process_time()
        Redactor([text]).redact(text)
        return time.process_time() - began

    worst = [repr(unit) for unit in units if seconds(unit, 80_000) > 20 * seconds(unit, 10_000) + 0.3]
    yield f"redaction of {len(units)} hostile texts, those worse than linear", ", ".join(worst) or "none"


ROWS = {row.__name__: row for row in (hostile, regexes, secrets)}
