"""The user's defaults stand in settings.toml in the configuration folder."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import tomli

from dstui.common.errors import InputError, reason
from dstui.common.home import configuration_folder, may_write


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf


_KEYS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "notify": (lambda value: isinstance(value, str), "text"),
    "hang_after": (_is_number, "a number of seconds above 0"),
    "on_hang": (lambda value: value in ("watch", "stop"), '"watch" or "stop"'),
    "retry": (lambda value: type(value) is int and value >= 0, "a count"),
    "resume": (lambda value: type(value) is int and value >= 0, "a count"),
    "theme": (lambda value: isinstance(value, str), "text"),
    "exit_on_end": (lambda value: isinstance(value, bool), "true or false"),
    "remote": (lambda value: isinstance(value, bool), "true or false"),
    "flight_recorder": (lambda value: isinstance(value, bool), "true or false"),
    "bell": (lambda value: isinstance(value, bool), "true or false"),
}


def read_settings() -> tuple[dict[str, Any], list[str]]:
    """It also returns a sentence for each key that is not known, as a later release's would not be."""
    path = configuration_folder() / "settings.toml"
    try:
        values = tomli.loads(path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return {}, []
    except OSError as error:  # such as another user's, which is no reason to keep a job from starting
        return {}, [f"{path} is not used: {reason(error)}"]
    except ValueError as error:
        raise InputError(f"{path}: {reason(error)}") from error
    values = {key.replace("-", "_"): value for key, value in values.items()}
    for key, (is_right, wanted) in _KEYS.items():
        if key in values and not is_right(values[key]):
            raise InputError(f"{path}: {key} must be {wanted}")
    unknown = [key for key in values if key not in _KEYS]
    return values, [f"{path}: {key} is no setting; there are {', '.join(_KEYS)}" for key in unknown]


def remember_theme(name: str) -> None:
    """The theme goes into a file of its own, since dstui never edits the user's."""
    if not may_write(configuration_folder()):
        return
    with suppress(OSError):
        configuration_folder().mkdir(parents=True, exist_ok=True)
        (configuration_folder() / "theme").write_text(f"{name}\n")


def default_theme(in_settings: str | None) -> str | None:
    """It returns the theme that was chosen last, on the screen or in the settings."""
    with suppress(OSError, ValueError):
        path = configuration_folder() / "theme"
        if not in_settings or path.stat().st_mtime > path.with_name("settings.toml").stat().st_mtime:
            return path.read_text().strip()
    return in_settings
