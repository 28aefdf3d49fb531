"""With one dstui on each node, this module lets all of them resume or none.

Each says "ready" when its ranks are gone, and then names its plan. Whoever first has all the plans, or gives up,
makes the one decision.
"""

import time
from collections.abc import Callable

from dstui.common import words
from dstui.common.errors import InputError, reason
from dstui.control.resuming import nodes, thresholds
from dstui.control.resuming.plan import Plan
from dstui.control.safe_fixes import marks_of
from dstui.rundir.agreement import Agreement
from dstui.rundir.lineage import name_in_run
from dstui.session.host_session import HostSession
from dstui.session.session import Session

_GO = "go"
_LOOK = 0.2  # seconds


class Together:
    """Its methods raise InputError with the reason, which is the same on every host, if nobody is to start."""

    def __init__(self, session: Session) -> None:
        assert session.attempt
        self._session = session
        self._own = name_in_run(session.attempt)
        self._members = nodes.members(session)
        self._agreement = Agreement(session.attempt.run, self._members)

    def check(self) -> None:
        """It looks whether another host has declined, or will never answer."""
        if (decision := self._agreement.decision()) and decision != _GO:
            raise InputError(decision)
        for name, host in self._members.items():
            if name != self._own and (why := _why_it_will_not_join(host)):
                raise InputError(why)

    def wait_until_all_are_ready(self, meanwhile: Callable[[], None]) -> None:
        self._agreement.say(_file("ready", self._own))
        self._gather("ready", meanwhile)

    def agree_on(self, plan: Plan) -> None:
        """Once this host has named its plan, only the decision counts: the others may be starting."""
        self._agreement.say(_file("plan", self._own), _description(plan))
        try:
            proposal = self._difference(self._gather("plan", lambda: None)) or _GO
        except InputError as error:
            proposal = str(error)
        if (decision := self._agreement.decide(proposal)) != _GO:
            raise InputError(decision)

    def decline(self, why: str) -> str:
        """It returns the reason that holds for all."""
        try:
            decision = self._agreement.decide(why)
        except OSError as error:
            return f"{why} (the other hosts could not be told: {reason(error)})"
        return why if decision == _GO else decision

    def _gather(self, stage: str, meanwhile: Callable[[], None]) -> dict[str, str]:
        deadline = time.monotonic() + thresholds.OTHER_HOST_PATIENCE[stage]
        answers: dict[str, str] = {}
        while True:
            for name in self._members.keys() - answers.keys():
                if (text := self._agreement.said(_file(stage, name))) is not None:
                    answers[name] = text
            self._session.poll(seconds=1)
            if any(host.watch.cancelled for host in self._members.values()):
                raise InputError("it was stopped")
            if not (silent := [nodes.label(host) for name, host in self._members.items() if name not in answers]):
                return answers
            self.check()
            if time.monotonic() > deadline:
                raise InputError(f"no word from {words.shortened(', '.join(sorted(silent)), 200)} about resuming")
            meanwhile()
            time.sleep(_LOOK)

    def _difference(self, plans: dict[str, str]) -> str | None:
        first = min(plans)
        for name in sorted(plans):
            if plans[name] != plans[first]:
                told = (f"{nodes.label(self._members[one])} has {plans[one]}" for one in (first, name))
                return f"its hosts do not agree: {', and '.join(told)}"
        return None


def _file(stage: str, member: str) -> str:
    return f"{stage}-{member.replace('/', '-')}"


def _description(plan: Plan) -> str:
    checkpoint = plan.checkpoint
    text = f"{checkpoint.path} of {checkpoint.size} bytes" if checkpoint else "no checkpoint"
    if not plan.safe_fix:
        return text
    return f'{text} with "{plan.safe_fix.title}" ({" ".join(marks_of(plan.safe_fix)[1].split())})'


def _why_it_will_not_join(host: HostSession) -> str | None:
    watch, name = host.watch, nodes.label(host)
    if watch.watching and not watch.watching.resumes:
        return f"{name} was started without --resume"
    if watch.declined:
        return f"{name}: {watch.declined.why}"
    return f"the command on {name} has ended without a failure" if watch.ended and not watch.retried else None
