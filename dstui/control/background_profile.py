"""The screen and the watcher take a profile in a thread, so that neither waits for it."""

import threading
import traceback
from collections.abc import Callable

from dstui.common.errors import InputError
from dstui.control.profiling import Plan, take_profile
from dstui.records.profile import Profile


class BackgroundProfile(threading.Thread):
    def __init__(self, plan: Plan, seconds: float, done: Callable[[], object] = lambda: None) -> None:
        super().__init__(daemon=True)
        self.profile: Profile | None = None
        self.problem = ""  # why there is none
        self._plan, self._seconds, self._done = plan, seconds, done
        self._is_wanted = True

    def run(self) -> None:
        try:
            self.profile = take_profile(self._plan, self._seconds, lambda: self._is_wanted)
        except InputError as error:
            self.problem = str(error)
        except Exception as error:  # it must cost only the profile
            self.problem = f"dstui failed ({traceback.format_exception_only(error)[-1].strip()})"
        if self._is_wanted:
            self._done()

    def cancel(self, seconds: float) -> None:
        """It waits so long for the samplers to be ended. Those that it leaves end by themselves."""
        self._is_wanted = False
        self.join(seconds)
