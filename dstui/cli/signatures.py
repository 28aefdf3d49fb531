"""`dstui signatures`."""

from collections.abc import Sequence
from pathlib import Path

from dstui.cli.output import STDOUT, write_line
from dstui.common import words
from dstui.common.errors import InputError
from dstui.common.home import configuration_folder
from dstui.common.text import one_line
from dstui.files.discovery import check_readable
from dstui.logs import catalog
from dstui.logs.user_signatures import read_own, signature_files


def signatures_command(paths: Sequence[Path]) -> int:
    for path in paths:
        check_readable(path)
    files = [file for path in paths for file in (sorted(path.glob("*.toml")) if path.is_dir() else [path])]
    own, problems = [], []
    for path in files if paths else signature_files():
        try:
            own += [(path, signature) for signature in read_own(path)]
        except InputError as error:
            problems.append(str(error))
    folders = paths or [configuration_folder() / "signatures"]
    misnamed = [file for folder in folders for file in sorted(folder.glob("*.toml.txt"))]
    problems += [f"{file}: it is not read, because its name does not end in .toml" for file in misnamed]
    combined = catalog.Catalog(catalog.bundled().signatures, [signature for _, signature in own])
    ids = [signature.id for _, signature in own]
    for path, signature in own:
        failures = combined.failed_examples(signature) + ["its id is used twice"] * (ids.count(signature.id) > 1)
        problems += [f"{path}: signature {signature.id}: {failure}" for failure in failures]
    for problem in problems:
        write_line(STDOUT, one_line(problem))
    place = ", ".join(map(str, folders))
    summary = f"{words.plural(len(own), 'signature')} in {place}, {words.plural(len(problems), 'problem')}."
    write_line(STDOUT, one_line(summary))
    return int(bool(problems))
