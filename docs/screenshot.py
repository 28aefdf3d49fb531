"""This script makes docs/screenshot.svg from a real run of `dstui demo`. `make screenshot` runs it."""

import asyncio
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from dstui.control.reviver import Reviver
from dstui.session.session import Session
from dstui.ui.app import Monitor
from dstui.ui.themes import load_themes


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder
        run = Path(folder, "run")
        subprocess.run([sys.executable, "-m", "dstui", "demo", "--run-dir", run], cwd="/tmp", capture_output=True)
        app = Monitor(Session.open([run], keep_lines=True), Reviver([], None), load_themes("dark"))
        async with app.run_test(size=(120, 38)) as pilot:
            while not app.board.log_pane.page.entries:
                await pilot.pause(0.2)
            await pilot.pause(1)
            picture = app.export_screenshot(title="dstui demo")
    # The picture must not load a font from elsewhere.
    Path(__file__).with_suffix(".svg").write_text(re.sub(r"@font-face \{.*?\}", "", picture, flags=re.DOTALL))


if __name__ == "__main__":
    asyncio.run(main())
