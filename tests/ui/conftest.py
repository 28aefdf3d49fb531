import pytest
from textual.pilot import Pilot

from tests.support.screen import handled


@pytest.fixture(autouse=True)
def _a_press_returns_when_its_keys_are_handled(monkeypatch):
    """Pilot returns once the process uses little CPU, which on a busy machine it does with keys still in the queue."""
    press = Pilot.press

    async def press_and_wait(pilot, *keys):
        await press(pilot, *keys)
        await handled(pilot.app)

    monkeypatch.setattr(Pilot, "press", press_and_wait)
