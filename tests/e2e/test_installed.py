"""The built wheel, away from the checkout."""

import json
import subprocess
import sys
import zipfile

import pytest

from tests.support.harness import ROOT

pytestmark = pytest.mark.slow


def test_the_wheel_has_its_themes_signatures_stylesheet_and_demo(lab, terminal):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", lab.folder], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(lab.folder.glob("*.whl"))) as wheel:
        wheel.extractall(lab.folder / "site")
    lab.env["PYTHONPATH"] = str(lab.folder / "site")
    terminal.open([sys.executable, "-m", "dstui", "demo", "--theme", "light", "--run-dir", lab.run_dir])
    terminal.shows("FAILED", "rank 2", "[certain]")
    assert str(lab.folder / "site") in json.dumps(lab.recording().started.command)
