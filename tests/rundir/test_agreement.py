from concurrent.futures import ThreadPoolExecutor

from dstui.rundir.agreement import Agreement


def test_of_many_decisions_at_once_one_holds_for_all(tmp_path):
    with ThreadPoolExecutor(16) as pool:
        decisions = set(pool.map(lambda number: Agreement(tmp_path, ["a/1", "b/1"]).decide(str(number)), range(64)))
    assert decisions == {Agreement(tmp_path, ["b/1", "a/1"]).decision()}
    assert Agreement(tmp_path, ["a/2", "b/2"]).decision() is None
