"""The warning of a drop in throughput waits for one short profile, whose headline it then carries."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from dstui.common.errors import InputError
from dstui.records.events import Event
from dstui.records.profile import Profile
from dstui.records.watch import Cleared, Warned
from dstui.session.session import Session
from dstui.watcher import thresholds

if TYPE_CHECKING:
    from dstui.control.background_profile import BackgroundProfile

THROUGHPUT = "throughput"


class SlowdownWatch:
    """It stands between the board and the file. All other events pass at once."""

    def __init__(self, write: Callable[[Event], None], whole: Callable[[], Session]) -> None:
        self._write = write
        self._whole = whole
        self._held: Warned | None = None
        self._held_since = 0.0
        self._taking: BackgroundProfile | None = None

    def write(self, event: Event) -> None:
        if isinstance(event, Warned) and event.kind == THROUGHPUT:
            self._held, self._held_since = event, time.monotonic()
            self._start()
            return
        if isinstance(event, Cleared) and event.kind == THROUGHPUT:
            self.release()
        self._write(event)

    def look(self) -> None:
        is_overdue = time.monotonic() - self._held_since > thresholds.LONGEST_WAIT_FOR_A_PROFILE
        if is_overdue or not self._taking or not self._taking.is_alive():
            self.release()

    def release(self) -> None:
        """It writes the warning now, with or without the profile."""
        warning, taking = self._held, self._taking
        self._held = self._taking = None
        if taking:
            taking.cancel(0)
        if warning:
            self._write(_with_profile(warning, taking.profile) if taking and taking.profile else warning)

    def _start(self) -> None:
        from dstui.control.background_profile import BackgroundProfile
        from dstui.control.profiling import plan_of

        try:
            self._taking = BackgroundProfile(plan_of(self._whole()), thresholds.PROFILE_SECONDS)
        except InputError:
            return
        self._taking.start()


def _with_profile(warning: Warned, profile: Profile) -> Warned:
    """A profile shows where the time goes now. That need not be what has changed, so the warning says no "because"."""
    fix = f"{profile.fixes[0].title.rstrip('.')}. " if profile.fixes else ""
    return replace(
        warning,
        text=f"{warning.text} A profile of {profile.seconds:.0f} s says: {profile.summary}",
        advice=f"{fix}P on the screen and `dstui report` show that profile, and `dstui profile` takes another.",
    )
