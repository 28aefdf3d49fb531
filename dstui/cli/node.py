"""Another dstui starts `dstui --node` over ssh. It is not public: both ends should be of one version."""

import os
from contextlib import suppress

from dstui.control.messages import Inbox, send


def main() -> None:
    inbox = Inbox(0)
    with suppress(EOFError):
        messages = inbox.receive(60) or inbox.receive(60)  # the first read may hold no whole message
        if not messages:
            return
        request = messages[0]
        if "doctor" in request:
            from dstui.doctor.hosts import examine

            os.environ.update(request["variables"])
            send(1, **examine(request["doctor"], request["cwd"], request["python"]))
        elif "survey" in request:
            from dstui.control.resuming.survey import answer

            send(1, survey=answer(request["survey"]))
        else:
            from dstui.cluster.agent import Agent

            Agent(inbox, request).run()
