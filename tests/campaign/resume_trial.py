"""One trial: a job with checkpoints dies under --resume, while dstui is struck and the user stops or resumes it."""

import json
import random
import signal
import threading
from itertools import groupby

from dstui.probes import procfs
from dstui.probes.exit_status import send_signal
from dstui.rundir.event_file import read_watch
from tests.campaign.trial import Trial
from tests.support.harness import DSTUI, wait_for
from tests.support.resuming import KILL, digests, saving_job

STEPS = 40
# The job writes down each step. Its attempt is known by the process group.
TELL = """
global tell, hashlib
import hashlib
def tell(**facts):
    with open("truth.jsonl", "a") as truth:
        truth.write(json.dumps({"attempt": os.getpgid(0)} | facts) + "\\n")
if is_first_rank and step == first + 1:
    tell(began=first)
elif is_first_rank and step % 10 == 1:
    files = Path("out").glob(f"checkpoint-{step - 1}/*")
    tell(saved=step - 1, files={str(file): hashlib.sha256(file.read_bytes()).hexdigest() for file in files})
tell(step=step, is_first_rank=is_first_rank)
"""
LINGER = """
if not os.fork():
    for _ in range(40):
        time.sleep(0.25)
        tell(lingers=True)
    os._exit(0)
"""
DEATHS = {"kill": KILL, "abort": "os.abort()", "exception": "raise KeyError('labels')", "linger": LINGER + KILL}


def make_resume_plan(seed, number):
    chance = random.Random(f"{seed}/resume/{number}")
    places = [chance.choice([chance.randint(first + 1, first + 9), f"save-{first + 10}"]) for first in (10, 20)]
    faults = {str(place): chance.choice(list(DEATHS)) for place in places[: chance.choice([1, 1, 2])]}
    strikes = []
    for _ in range(chance.randint(1, 3)):
        moment = chance.choice(["began", "ended", "ended"])
        strikes.append(
            {
                "after": moment,
                "attempt": chance.randint(1, len(faults)),
                "delay": chance.uniform(0, 1.5 if moment == "began" else 10),
                "target": chance.choice(["viewer", "recorder", "watcher", "watcher", "stop", "resume", "resume"]),
                "stopped_for": chance.choice([None, None, chance.uniform(0.2, 3)]),
            }
        )
    return {"ranks": chance.choice([0, 2]), "faults": faults, "strikes": strikes}


class ResumeTrial(Trial):
    patience = 240

    def run(self):
        lab = self.lab
        self._users, self._resumes = [], []
        lab.write("plan.json", json.dumps(self.plan))
        for step in range(1, STEPS + 1):
            lab.write(f"each-{step}", TELL)
        for place, death in self.plan["faults"].items():
            lab.write(f"at-{place}", f"tell(ended={death!r})\n{DEATHS[death]}")
        command = saving_job(lab, "--seconds", "0.08", ranks=self.plan["ranks"])
        self._viewer = lab.spawn(["env", self._tag, DSTUI, "--run-dir", "run", "--resume", "3", "--", *command])
        try:
            wait_for(lambda: (recording := lab.recording()) and recording.job)
            self._strike_until_the_end()
            for user in self._users:
                user.join()
            return [*self._overlaps(), *self._lost_checkpoints(), *self._after_a_stop(), *self._wrong_end()]
        except AssertionError:
            return [f"it did not end: {[procfs.argv(process.pid)[-1][-60:] for process in self._processes()]}"]
        finally:
            for process in self._processes():
                send_signal(process, signal.SIGKILL)
            self._viewer.wait()

    def _strike(self, strike, now):
        if strike["target"] not in ("stop", "resume"):
            return super()._strike(strike, now)
        self.struck += 1
        process = self.lab.spawn(["env", self._tag, DSTUI, strike["target"], "run"])
        if strike["target"] == "resume":
            self._resumes.append(process)
        self._users.append(threading.Thread(target=self._note_the_end, args=(strike["target"], process)))
        self._users[-1].start()
        return []

    def _note_the_end(self, command, process):
        status = process.wait()
        with (self.lab.folder / "truth.jsonl").open("a") as truth:
            truth.write(json.dumps({command: status}) + "\n")

    def _was_resumed_by_hand(self):
        return any(process.returncode != 2 for process in self._resumes)

    def _overlaps(self):
        order = [attempt for attempt, _ in groupby(fact["attempt"] for fact in self._truth("attempt"))]
        if len(order) != len(set(order)):
            yield f"two attempts ran at once: {order}"

    def _lost_checkpoints(self):
        now, last_saved = digests(self.lab.folder, "out/checkpoint-*/*"), 0
        for fact in self._truth(None):
            if "saved" in fact:
                last_saved = fact["saved"]
                if not fact["files"].items() <= now.items():
                    yield f"checkpoint-{last_saved} is not what it was"
            elif fact.get("began", last_saved) < last_saved:
                yield f"an attempt began at step {fact['began']}, and step {last_saved} was saved"

    def _after_a_stop(self):
        facts = self._truth(None)
        stops = [index for index, fact in enumerate(facts) if fact.get("stop") == 0]
        if stops and not self._was_resumed_by_hand() and any("step" in fact for fact in facts[stops[0] :]):
            yield "the job ran after a stop"

    def _wrong_end(self):
        said = {path.name: path.read_text() for path in self.lab.folder.glob(".output-*")}
        logs = [path.read_text() for path in self.lab.run_dir.glob("hosts/*/*/recorder.log")]
        if any("dstui/" in text and "Traceback" in text for text in (*said.values(), *logs)):
            yield "dstui printed an error of its own"
        if self._truth("stop") or self._viewer_was_killed:
            return
        has_finished = (self.lab.folder / f"out/checkpoint-{STEPS}/trainer_state.json").exists()
        last = next((process for process in self._resumes if process.returncode != 2), self._viewer)
        if (last.returncode == 0) != has_finished and "status is unknown" not in last.output.read_text():
            yield f"dstui exited {last.returncode}, and the job has {'' if has_finished else 'not '}finished"
        if has_finished or self._was_resumed_by_hand():
            return
        killed = {strike["target"] for strike in self.plan["strikes"] if not strike["stopped_for"]}
        declined = read_watch(self.lab.attempt().watch).declined
        if not declined or not killed & {"watcher", "recorder"}:
            yield f"it was not resumed: {declined.why if declined else 'no reason is given'}"
