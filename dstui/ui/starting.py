"""This part of the monitor has the keys that start the job again: with a fix, or from a checkpoint."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from textual.content import Content
from textual.widgets import Static

from dstui.common import words
from dstui.common.errors import InputError
from dstui.common.text import one_line
from dstui.records.watch import WatchOptions
from dstui.session.session import Session
from dstui.ui.dialogs import TextPage
from dstui.ui.navigation import Navigation
from dstui.views.dead_run import is_not_learning

if TYPE_CHECKING:
    from dstui.ui.proposals import Proposal

_NOT_RESUMED = "Not resumed"


class Starting(Navigation):
    watch_options: WatchOptions

    def action_rerun(self) -> None:
        from dstui.ui.proposals import proposed_fixes

        def offer(session: Session) -> None:
            if proposals := proposed_fixes(session, self.watch_options):
                self.call_later(self._ask, "Run the job again?", proposals)

        self._request(offer)

    def action_try_to_rerun(self) -> None:
        """The key also answers where the footer does not show it."""
        if self.board.snapshot and is_not_learning(self.board.snapshot.diagnosis):
            self.notify("The job still runs. Stop it first with s, then press r again.", severity="warning")
        else:
            self.notify("There is no fix here that dstui can run.", severity="warning")

    def action_resume(self) -> None:
        from dstui.ui.proposals import proposed_resume

        def offer(session: Session) -> None:
            self.call_later(self._ask, "Resume the job?", [proposed_resume(session, self.watch_options)])

        self._request(partial(self._resuming, offer))

    def action_try_to_resume(self) -> None:
        """The key also works where the footer does not show it, and then usually says why not."""
        self.action_resume()

    def _request(self, task: Callable[[Session], None]) -> None:
        if not self.feed.starts_an_attempt:
            self.feed.request(task)

    def _ask(self, question: str, proposals: "list[Proposal]") -> None:
        from dstui.ui.rerun import ChooseFix

        self.open_dialog(ChooseFix(question, proposals, self.board.diagnosis.picked_fix), self._start)

    def _start(self, proposal: "Proposal | None") -> None:
        from dstui.control.launch import rerun_on_request
        from dstui.control.resuming.on_request import resume_on_request

        if not proposal or self.feed.starts_an_attempt:
            return
        self._set_cursor(None)
        fix, offer, options = proposal.fix, proposal.offer, self.watch_options
        if not offer:
            self.feed.start_attempt(lambda session: rerun_on_request(session, fix, options))
            return

        def resume(session: Session) -> None:
            try:
                resume_on_request(session, offer, options)
            finally:
                self.call_later(self.clear_notifications)

        self.notify("Resuming. Keeping a spare of the checkpoints can take a while.", timeout=3600)
        self.feed.start_attempt(partial(self._resuming, resume))

    def _resuming(self, task: Callable[[Session], None], session: Session) -> None:
        try:
            task(session)
        except InputError as error:
            self.call_later(self._refuse, one_line(words.capitalised(str(error))))

    def _refuse(self, why: str) -> None:
        if len(self.screen_stack) > 1:  # no dialog opens over another
            self.notify(f"{_NOT_RESUMED}. {why}", severity="warning", timeout=30, markup=False)
        else:
            self.open_dialog(TextPage(_NOT_RESUMED, [Static(Content(why))]))
