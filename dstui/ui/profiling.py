"""This part of the monitor has the key that profiles the job."""

from typing import TYPE_CHECKING

from dstui.common import words
from dstui.common.errors import InputError
from dstui.common.text import one_line
from dstui.records.diagnosis import Fix
from dstui.records.profile import DEFAULT_SECONDS, Profile
from dstui.records.recording import Recording
from dstui.session.session import Session
from dstui.ui.starting import Starting

if TYPE_CHECKING:
    from dstui.control.background_profile import BackgroundProfile

_TO_CLEAN_UP = 1.0  # seconds


class Profiling(Starting):
    _taking: "BackgroundProfile | None" = None
    _is_profiling = False  # from the key to the answer
    _is_unseen = False  # the answer came while its page was closed
    _profile: Profile | None = None
    _profile_title = "Profile"
    _profile_state = ""

    def copy_fix(self, fix: Fix) -> None:
        raise NotImplementedError

    def action_profile(self) -> None:
        from dstui.ui.profile_page import ProfilePage

        if not self._is_profiling and not self._is_unseen:
            self._is_profiling = True
            self._profile_state = f"Sampling every rank for {DEFAULT_SECONDS} s. That goes on if you close this."
            self.feed.request(self._start_profile)
        page = ProfilePage(self.copy_fix)
        page.show(self._profile, self._profile_title, self._profile_state)
        self.open_dialog(page)
        self._show_profile()

    def on_unmount(self) -> None:
        if self._taking:
            self._taking.cancel(_TO_CLEAN_UP)

    def _start_profile(self, session: Session) -> None:
        """It runs in the feed's thread, which owns the session."""
        from dstui.control.background_profile import BackgroundProfile
        from dstui.control.profiling import plan_of
        from dstui.rundir.profiles import last_profile

        recording, kept = session.recording, last_profile(session.attempts)
        self.call_later(self._hold_profile, kept, recording, "Last profile")
        try:
            plan = plan_of(session)
        except InputError as error:
            has_ended = kept and not session.alive
            self.call_later(self._end_profile, None, recording, "the job has ended" if has_ended else str(error))
            return
        taking = self._taking = BackgroundProfile(
            plan, DEFAULT_SECONDS, lambda: self.call_later(self._end_profile, taking.profile, recording, taking.problem)
        )
        taking.start()

    def _hold_profile(self, profile: Profile | None, recording: Recording | None, name: str) -> None:
        self._profile, self._profile_title = profile, "Profile"
        if profile and recording:
            self._profile_title = f"{name}, {recording.moment(profile.time):%b %d %H:%M:%S}"
        self._show_profile()

    def _end_profile(self, profile: Profile | None, recording: Recording | None, problem: str) -> None:
        self._is_profiling, self._is_unseen = False, profile is not None
        self._profile_state = "" if profile else f"{words.capitalised(problem).rstrip('.')}."
        if profile:
            self._hold_profile(profile, recording, "Profile")
        if not self._show_profile():
            text = f"{profile.summary} P shows the profile." if profile else f"No profile. {self._profile_state}"
            self.notify(one_line(text), timeout=15, markup=False)

    def _show_profile(self) -> bool:
        """It returns whether the page is open."""
        from dstui.ui.profile_page import ProfilePage

        page = self.screen_stack[-1] if self.screen_stack else None
        if not isinstance(page, ProfilePage):
            return False
        page.show(self._profile, self._profile_title, self._profile_state)
        self._is_unseen = False
        return True
