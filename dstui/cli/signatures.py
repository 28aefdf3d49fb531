"""`dstui signatures` checks the user's own signatures against their examples."""

from collections.abc import Sequence
from pathlib import Path

from dstui.cli.output import STDOUT, write_line
from dstui.common import words
from dstui.common.clues import Signature
from dstui.common.errors import InputError
from dstui.common.home import configuration_folder
from dstui.common.text import one_line
from dstui.files.discovery import check_readable
from dstui.logs import catalog
from dstui.logs.user_signatures import read_own, signature_files


def signatures_command(paths: Sequence[Path]) -> int:
    for path in paths:
        check_readable(path)
    folders = paths or [configuration_folder() / "signatures"]
    own, problems = _read(_files_in(paths) if paths else signature_files())
    problems += _misnamed_files(folders)
    problems += _wrong_signatures(own)
    for problem in problems:
        write_line(STDOUT, one_line(problem))
    place = ", ".join(map(str, folders))
    summary = f"{words.plural(len(own), 'signature')} in {place}, {words.plural(len(problems), 'problem')}."
    write_line(STDOUT, one_line(summary))
    return 1 if problems else 0


def _files_in(paths: Sequence[Path]) -> list[Path]:
    files = []
    for path in paths:
        if path.is_dir():
            files += sorted(path.glob("*.toml"))
        else:
            files.append(path)
    return files


def _read(files: Sequence[Path]) -> tuple[list[tuple[Path, Signature]], list[str]]:
    """It returns each signature with its file, and the problems of the files that cannot be read."""
    own = []
    problems = []
    for path in files:
        try:
            own += [(path, signature) for signature in read_own(path)]
        except InputError as error:
            problems.append(str(error))
    return own, problems


def _misnamed_files(folders: Sequence[Path]) -> list[str]:
    misnamed = [file for folder in folders for file in sorted(folder.glob("*.toml.txt"))]
    return [f"{file}: it is not read, because its name does not end in .toml" for file in misnamed]


def _wrong_signatures(own: list[tuple[Path, Signature]]) -> list[str]:
    combined = catalog.Catalog(catalog.bundled().signatures, [signature for _, signature in own])
    ids = [signature.id for _, signature in own]
    problems = []
    for path, signature in own:
        failures = list(combined.failed_examples(signature))
        if ids.count(signature.id) > 1:
            failures.append("its id is used twice")
        problems += [f"{path}: signature {signature.id}: {failure}" for failure in failures]
    return problems
