"""python -m tests.campaign TRIALS [SEED [FIRST]]. The folder of a trial that goes wrong is kept."""

import random
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.campaign.trial import Trial, make_plan


def run(seed, number):
    folder = Path(tempfile.mkdtemp(prefix=f"dstui-campaign-{number}-"))
    trial = Trial(folder, make_plan(seed, number))
    faults = trial.run()
    if faults:
        print(f"trial {number} in {folder}: {'; '.join(faults)}", flush=True)
    else:
        shutil.rmtree(folder)
    return trial.struck, bool(faults)


def main(trials, seed=None, first="0"):
    seed = seed or str(random.randrange(10**6))
    print(f"seed {seed}", flush=True)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda number: run(seed, number), range(int(first), int(first) + int(trials))))
    strikes, faulty = map(sum, zip(*results, strict=True))
    print(f"{trials} trials, {strikes} strikes, {faulty} went wrong")
    return int(faulty > 0)


sys.exit(main(*sys.argv[1:]))
