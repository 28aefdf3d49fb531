"""Load the signatures, and match a line against them."""

import re
from functools import cache
from pathlib import Path

from dstui.model import toml
from dstui.model.clues import Signature

# When several signatures match one line, the first of these roles wins.
ROLES = ("harmless", "relay", "cause", "symptom")


class Catalog:
    def __init__(self, signatures: list[Signature]) -> None:
        self.signatures = sorted(signatures, key=lambda signature: ROLES.index(signature.role))

    def match(self, text: str) -> tuple[Signature | None, dict[str, str]]:
        for signature in self.signatures:
            if signature.literal not in text:
                continue
            if signature.regex is None:
                return signature, {}
            if found := re.search(signature.regex, text):
                return signature, {name: value for name, value in found.groupdict().items() if value is not None}
        return None, {}


def read_signatures(path: Path) -> list[Signature]:
    entries = toml.loads(path.read_text(encoding="utf-8"))["signature"]
    lists = ("examples", "counter_examples")
    return [Signature(**entry | {key: tuple(entry.get(key, ())) for key in lists}) for entry in entries]


@cache
def bundled() -> Catalog:
    files = sorted((Path(__file__).parent / "signatures").glob("*.toml"))
    return Catalog([signature for path in files for signature in read_signatures(path)])
