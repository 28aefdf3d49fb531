"""This module makes Textual's terminal driver survive bytes that are not UTF-8, and writes that fail."""

import codecs
from collections.abc import Callable
from functools import partial
from typing import IO, Any, cast

from textual.app import App
from textual.drivers import linux_driver


def _lenient_decoder(encoding: str) -> Callable[[], codecs.IncrementalDecoder]:
    return partial(codecs.getincrementaldecoder(encoding), errors="replace")


# The driver has no setting for this, and one accented letter from a Latin-1 terminal would end its input thread.
linux_driver.getincrementaldecoder = _lenient_decoder  # type: ignore[attr-defined, assignment]


class TerminalDriver(linux_driver.LinuxDriver):
    def __init__(self, app: App[Any], **options: Any) -> None:
        super().__init__(app, **options)
        self._file = cast(Any, _Output(cast(IO[str], self._file), partial(raise_in, app)))


class _Output:
    """An error would end Textual's writing thread, and the app would wait for ever on that thread's full queue."""

    def __init__(self, file: IO[str], report: Callable[[BaseException], None]) -> None:
        self._file = file
        self._report = report

    def write(self, text: str) -> None:
        try:
            self._file.write(text)
        except (OSError, ValueError) as error:
            self._report(error)

    def flush(self) -> None:
        try:
            self._file.flush()
        except (OSError, ValueError) as error:
            self._report(error)

    def fileno(self) -> int:
        return self._file.fileno()


def raise_in(app: App[Any], error: BaseException) -> None:
    """Another thread's error ends the app as one of its own does."""

    def fail() -> None:
        raise error

    app.call_later(fail)
