"""The footer shows as many of the keys as fit whole."""

from textual.app import ComposeResult
from textual.widgets import Footer
from textual.widgets._footer import FooterKey


class KeysFooter(Footer):
    def compose(self) -> ComposeResult:
        padding = 2 if self.compact else 3
        room = self.app.size.width + 1  # the last key needs no space after it
        for key in super().compose():
            if isinstance(key, FooterKey):
                room -= len(key.key_display) + len(key.description) + padding
            if room >= 0:
                yield key

    def on_resize(self) -> None:
        self.refresh(recompose=True)
