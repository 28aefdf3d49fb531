"""One trial: a job with a known ending runs while dstui's own processes are killed and stopped."""

import json
import random
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from dstui.probes import procfs
from dstui.probes.exit_status import send_signal
from dstui.rundir.event_file import read_recording, read_watch
from tests.support.harness import DSTUI, Lab, wait_for

JOB = Path(__file__).with_name("job.py")
ENDINGS = {"success": 0, "exception": 1, "SIGSEGV": -11, "SIGABRT": -6, "SIGKILL": -9}
CAUSES = {
    "oom": "gpu_oom",
    "exception": "user_exception",
    "SIGSEGV": "native_crash",
    "SIGABRT": "native_crash",
    "SIGKILL": "terminated",
}


def make_plan(seed, number):
    chance = random.Random(f"{seed}/{number}")
    ranks, steps, batch = chance.randint(2, 4), chance.randint(10, 25), chance.choice([2, 4, 4, 8])
    attempts = {2: 1, 4: 2, 8: 3}[batch]
    strikes = []
    for _ in range(chance.randint(1, 4)):
        # A delay after an attempt's end lands in the retry: in its decision, or in the next start.
        moment = chance.choice(["began", "ended"])
        strikes.append(
            {
                "after": moment,
                "attempt": chance.randint(1, attempts),
                "delay": chance.uniform(0, steps * 0.05 if moment == "began" else 1.0),
                "target": chance.choice(["viewer", "recorder", "recorder", "watcher", "watcher"]),
                "stopped_for": chance.choice([None, None, chance.uniform(0.2, 2)]),
            }
        )
    return {
        "ranks": ranks,
        "steps": steps,
        "batch": batch,
        "victim": chance.randrange(ranks),
        "poll": chance.choice([0.05, 0.5]),
        "ending": chance.choice(["success", *ENDINGS]),
        "status": chance.choice([1, 3, 247]),
        "strikes": strikes,
    }


class Trial:
    patience = 90  # seconds

    def __init__(self, folder, plan):
        self.lab, self.plan = Lab(folder), plan
        self.struck = 0
        self._viewer_was_killed = False
        self._tag = f"CAMPAIGN={folder}"

    def run(self):
        """What went wrong, as sentences."""
        lab = self.lab
        lab.write("plan.json", json.dumps(self.plan))
        command = [sys.executable, str(JOB), "--per_device_train_batch_size", str(self.plan["batch"]), "-s", "7"]
        with (lab.folder / "stdout").open("wb") as stdout:
            dstui = [DSTUI, "--run-dir", "run", "--retry", "3", "--", *command]
            self._viewer = lab.spawn(["env", self._tag, *dstui], stdout=stdout)
        try:
            wait_for(lambda: (recording := lab.recording()) and recording.job)
            self._strike_until_the_end()
            return [*self._harm(), *self._wrong_status(), *self._lost_output(), *self._wrong_verdict()]
        except AssertionError:
            return [f"it did not end: {[procfs.argv(process.pid)[-1][-60:] for process in self._processes()]}"]
        finally:
            for process in self._processes():
                send_signal(process, signal.SIGKILL)
            self._viewer.wait()

    def _truth(self, kind):
        lines = self.lab.read("truth.jsonl").split("\n")[:-1]
        return [fact for fact in map(json.loads, lines) if kind is None or kind in fact]

    def _processes(self):
        """Only this trial's own bear its tag."""
        name, _, value = self._tag.partition("=")
        pids = (pid for pid in procfs.numbered("/proc") if procfs.environment(pid).get(name) == value)
        return [procfs.identify(pid) for pid in pids]

    def _strike_until_the_end(self):
        waiting, due, stopped = list(self.plan["strikes"]), [], []
        deadline, next_search = time.monotonic() + self.patience, 0
        while True:
            now = time.monotonic()
            assert now < deadline
            for strike in [one for one in waiting if len(self._truth(one["after"])) >= one["attempt"]]:
                waiting.remove(strike)
                due.append((now + strike["delay"], strike))
            for entry in [entry for entry in due if entry[0] <= now]:
                due.remove(entry)
                stopped += self._strike(entry[1], now)
            for entry in [entry for entry in stopped if entry[0] <= now]:
                stopped.remove(entry)
                send_signal(entry[1], signal.SIGCONT)
            if self._viewer.poll() is not None and not stopped and now >= next_search:
                if not self._processes() and not self._processes():  # a fork can slip through one search
                    return
                next_search = now + 0.2
            time.sleep(0.01)

    def _strike(self, strike, now):
        """The processes that it has stopped, each with the time at which it goes on."""
        targets = [process for process in self._targets(strike["target"]) if procfs.alive(process)]
        for process in targets:
            send_signal(process, signal.SIGSTOP if strike["stopped_for"] else signal.SIGKILL)
            self.struck += 1
        if strike["stopped_for"]:
            return [(now + strike["stopped_for"], process) for process in targets]
        self._viewer_was_killed |= strike["target"] == "viewer" and bool(targets)
        return []

    def _targets(self, name):
        if name == "viewer":
            return [procfs.identify(self._viewer.pid)] if self._viewer.poll() is None else []
        found = []
        for folder in self.lab.run_dir.glob("hosts/*/*"):
            with suppress(AttributeError):  # it has not begun yet
                if name == "recorder":
                    found.append(read_recording(folder / "events.jsonl").recorders[-1].recorder)
                else:
                    found.append(read_watch(folder / "watch.jsonl").watching.watcher)
        return found

    def _harm(self):
        facts, plan = self._truth(None), self.plan
        if [next(iter(fact)) for fact in facts] != ["began", "ended"] * (len(facts) // 2):
            yield f"a rank was signalled, or attempts overlapped or were cut short: {facts}"
            return
        for number, (began, ended) in enumerate(zip(facts[::2], facts[1::2], strict=True)):
            if began["began"] != [plan["batch"] >> number, 1 << number, 7]:
                yield f"attempt {number + 1} began with {began}"
            wanted = [0 if ended["ended"] == "success" else -signal.SIGTERM] * plan["ranks"]
            wanted[plan["victim"]] = ENDINGS.get(ended["ended"], 1)
            if ended["statuses"] != wanted:
                yield f"attempt {number + 1} ended with {ended}"
        if any(fact["ended"] != "oom" for fact in facts[1:-1:2]):
            yield "it was run again without a reason"

    def _wrong_status(self):
        if self._viewer_was_killed or not (ends := self._truth("ended")):
            return
        status, wanted = self._viewer.returncode, ends[-1]["status"]
        said = self._viewer.output.read_text()
        if status != wanted and not (status and "status is unknown" in said):
            yield f"dstui exited {status}, and the last attempt {wanted}"
        if "Traceback" in said or "the diagnosis failed" in said:
            yield "dstui printed an error of its own"

    def _lost_output(self):
        consoles = sorted(self.lab.run_dir.glob("hosts/*/*/console.log"))
        recorded = "".join(path.read_text() for path in consoles)
        last_line = f"rank {self.plan['victim']} step {self.plan['steps']} "
        if recorded.count(last_line) != len(self._truth("ended")):
            yield "the recording lacks output"
        if not self._viewer_was_killed and self.lab.read("stdout") != recorded:
            yield "stdout differs from the recorded output"

    def _wrong_verdict(self):
        """It may be vague, but not wrong."""
        found, ending = self.lab.diagnosis(), self._truth("ended")[-1]["ended"]
        if found["outcome"] not in ("incomplete", "succeeded" if ending == "success" else "failed"):
            yield f"after {ending}: {found['summary']}"
        elif found["ranks"] not in ([], [self.plan["victim"]]):
            yield f"rank {self.plan['victim']} failed: {found['summary']}"
        elif found["confidence"] == "certain" and found["cause"] not in (None, CAUSES.get(ending)):
            yield f"after {ending}: {found['summary']}"
