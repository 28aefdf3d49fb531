import os
import time

from dstui.rundir import requests
from dstui.rundir.run_directory import new_attempt


def test_a_request_to_stop_is_given_once_and_an_old_one_never(lab):
    attempt = new_attempt(lab.run_dir)
    requests.send(attempt, requests.STOP, 3)
    assert (requests.take(attempt), requests.take(attempt)) == ({requests.STOP: 3}, {})
    requests.send(attempt, requests.STOP, 3)
    os.utime(attempt.folder / requests.STOP, (time.time() - 300,) * 2)
    assert requests.take(attempt) == {} and not list(attempt.folder.iterdir())
