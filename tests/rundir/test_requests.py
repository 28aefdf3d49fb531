import os
import time

from dstui.rundir import requests
from dstui.rundir.run_directory import new_attempt


def test_a_request_to_stop_is_given_once_and_an_old_one_never(lab):
    attempt = new_attempt(lab.run_dir)
    requests.ask(attempt, requests.STOP, 3)
    assert (requests.take_asks(attempt), requests.take_asks(attempt)) == ({requests.STOP: 3}, {})
    requests.ask(attempt, requests.STOP, 3)
    os.utime(attempt.folder / requests.STOP, (time.time() - 300,) * 2)
    assert requests.take_asks(attempt) == {} and not list(attempt.folder.iterdir())
