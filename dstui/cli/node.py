"""`dstui --node`, which another dstui starts over ssh. It is not public: both ends should be of one version."""

import os
from contextlib import suppress

from dstui.cluster.messages import Inbox, send


def main() -> None:
    inbox = Inbox(0)
    with suppress(EOFError):
        for request in inbox.receive(60)[:1] or inbox.receive(60)[:1]:
            if "doctor" not in request:
                from dstui.cluster.agent import Agent

                Agent(inbox, request).run()
                return
            from dstui.doctor.hosts import examine

            os.environ.update(request["variables"])
            send(1, **examine(request["doctor"], request["cwd"], request["python"]))
