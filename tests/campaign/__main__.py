"""python -m tests.campaign TRIALS [SEED [FIRST [KIND]]] runs so many of each kind.

The folder of a trial that goes wrong is kept.
"""

import random
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.campaign.resume_trial import ResumeTrial, make_resume_plan
from tests.campaign.trial import Trial, make_plan

# The last is how many run at a time. A trial that resumes mostly sleeps.
KINDS = {"retry": (Trial, make_plan, 3), "resume": (ResumeTrial, make_resume_plan, 12)}


def run(kind, seed, number):
    folder = Path(tempfile.mkdtemp(prefix=f"dstui-campaign-{number}-"))
    trial_of, plan_of, _ = KINDS[kind]
    trial = trial_of(folder, plan_of(seed, number))
    faults = trial.run()
    if faults:
        print(f"{kind} trial {number} in {folder}: {'; '.join(faults)}", flush=True)
    else:
        shutil.rmtree(folder)
    return trial.struck, bool(faults)


def run_all(kind, seed, numbers):
    with ThreadPoolExecutor(KINDS[kind][2]) as pool:
        results = list(pool.map(lambda number: run(kind, seed, number), numbers))
    strikes, faulty = map(sum, zip(*results, strict=True))
    print(f"{kind}: {len(numbers)} trials, {strikes} strikes, {faulty} went wrong", flush=True)
    return faulty


def main(trials, seed=None, first="0", only=None):
    seed = seed or str(random.randrange(10**6))
    print(f"seed {seed}", flush=True)
    numbers = range(int(first), int(first) + int(trials))
    return int(sum(run_all(kind, seed, numbers) for kind in ([only] if only else KINDS)) > 0)


sys.exit(main(*sys.argv[1:]))
