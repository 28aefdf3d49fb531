import os
import time

from dstui.store import asks
from dstui.store.run_directory import new_attempt


def test_a_request_to_stop_is_given_once_and_an_old_one_never(lab):
    attempt = new_attempt(lab.run_dir)
    asks.ask(attempt, asks.STOP, 3)
    assert (asks.take_asks(attempt), asks.take_asks(attempt)) == ({asks.STOP: 3}, {})
    asks.ask(attempt, asks.STOP, 3)
    os.utime(attempt.folder / asks.STOP, (time.time() - 300,) * 2)
    assert asks.take_asks(attempt) == {} and not list(attempt.folder.iterdir())
