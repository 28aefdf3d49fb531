"""This module reads the signatures in the user's configuration folder."""

from dataclasses import replace
from pathlib import Path

from dstui.common.clues import Signature
from dstui.common.errors import InputError
from dstui.common.home import configuration_folder
from dstui.logs import catalog
from dstui.logs.signature_file import check_regex, read_signatures


def signature_files() -> list[Path]:
    return sorted((configuration_folder() / "signatures").glob("*.toml"))


def read_own(path: Path) -> list[Signature]:
    signatures = read_signatures(path)
    try:
        for signature in signatures:
            check_regex(signature)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    return [replace(signature, own=True) for signature in signatures]


def load_catalog() -> tuple[catalog.Catalog, list[str]]:
    """It also returns a sentence for each file that had to be skipped."""
    own = []
    problems = []
    for path in signature_files():
        try:
            own += read_own(path)
        except InputError as error:
            problems.append(f"Skipped {error}.")
    if not own:
        return catalog.bundled(), problems
    return catalog.Catalog(catalog.bundled().signatures, own), problems
