"""A canvas is a pane whose rows are drawn from data. Only the rows that have changed reach the terminal."""

from itertools import zip_longest

from rich.segment import Segment
from textual.content import Content
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget


class Canvas(Widget):
    ALLOW_SELECT = False

    def __init__(self, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._rows: list[Content] = []
        self._titles: tuple[str | Content, str] | None = None

    def draw(self, width: int, height: int) -> list[Content]:
        raise NotImplementedError

    def on_resize(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        width, height = self.size
        before = self._rows
        self._rows = self.draw(width, height)[:height] if width and height else []
        for y, (old, new) in enumerate(zip_longest(before[:height], self._rows)):
            if old is None or new is None or not old.is_same(new):
                self.refresh(Region(0, y, width, 1))

    def set_titles(self, title: str | Content, subtitle: str = "") -> None:
        """Setting one repaints the whole pane, so only a new one is set."""
        if (title, subtitle) != self._titles:
            self._titles = title, subtitle
            self.border_title = Content.assemble(title)
            self.border_subtitle = Content(subtitle)

    def render_line(self, y: int) -> Strip:
        width = self.size.width
        style = self.visual_style
        if y >= len(self._rows):
            return Strip.blank(width, style.rich_style)
        row = self._rows[y].truncate(width, ellipsis=True)
        segments = [
            Segment(text, part.rich_style) for text, part in row.render(style, end="", parse_style=self._get_style)
        ]
        return Strip(segments).extend_cell_length(width, style.rich_style)
