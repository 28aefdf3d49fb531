"""This module recognises the files of torch's Flight Recorder, whose names are a prefix and a rank."""

import os
import re
from pathlib import Path

NAME = re.compile(r"^(?P<stem>.*?)(?P<digits>[0-9]+)(?:\.pkl|\.pickle)?")
_START = re.compile(rb"\x80[\x02-\x05](?:\x95.{8})?\}.{1,12}(?:version|entries|pg_config|nccl_comm_state)", re.DOTALL)


def is_dump(path: Path) -> bool:
    if not NAME.fullmatch(path.name) or not os.path.isfile(path):
        return False
    try:
        with path.open("rb") as file:
            return bool(_START.match(file.read(64)))
    except OSError:
        return False
