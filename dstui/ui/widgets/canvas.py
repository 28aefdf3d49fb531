"""A canvas is a pane whose rows are drawn from data. Only the rows that have changed reach the terminal."""

from itertools import zip_longest

from rich.segment import Segment
from rich.style import Style as RichStyle
from textual.content import Content
from textual.geometry import Region
from textual.strip import Strip
from textual.style import Style
from textual.widget import Widget

Stretches = list[tuple[slice, RichStyle]]
_MOST_REMEMBERED = 500


class Canvas(Widget):
    ALLOW_SELECT = False

    def __init__(self, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._rows: list[Content] = []
        self._titles: tuple[str | Content, str] | None = None
        self._width = 0
        self._look = Style(), ""  # its own style, and the theme
        self._stretches: dict[tuple[object, ...], Stretches] = {}

    def draw(self, width: int, height: int) -> list[Content]:
        raise NotImplementedError

    def on_resize(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        width, height = self.size
        before = self._rows
        self._rows = self.draw(width, height)[:height] if width and height else []
        pairs = enumerate(zip_longest(before[:height], self._rows))
        changed = [y for y, (old, new) in pairs if old is None or new is None or not old.is_same(new)]
        if changed:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def set_titles(self, title: str | Content, subtitle: str = "") -> None:
        """Setting one repaints the whole pane, so only a new one is set. A subtitle may change every second."""
        before, self._titles = self._titles, (title, subtitle)
        if not before or title != before[0]:
            self.border_title = Content.assemble(title)
        if not before or subtitle != before[1]:
            self._border_subtitle = Content(subtitle)
            self.refresh(Region(-1, self.size.height, self.outer_size.width, 1))

    def render_lines(self, crop: Region) -> list[Strip]:
        """Textual works these out anew at each question, and every row would ask."""
        self._width = self.size.width
        look = self.visual_style, self.app.theme
        if look != self._look or len(self._stretches) > _MOST_REMEMBERED:
            self._look = look
            self._stretches.clear()
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        blank = self._look[0].rich_style
        if y >= len(self._rows):
            return Strip.blank(self._width, blank)
        row = self._rows[y].truncate(self._width, ellipsis=True)
        text = row.plain
        segments = [Segment(text[stretch], style) for stretch, style in self._stretches_of(row)]
        if (rest := self._width - row.cell_length) > 0:
            segments.append(Segment(" " * rest, blank))
        return Strip(segments, self._width)

    def _stretches_of(self, row: Content) -> Stretches:
        """From one second to the next, a row's text changes and its styles mostly stay where they are."""
        key = len(row), *row.spans
        if key not in self._stretches:
            stretches, start = [], 0
            for text, style in row.render(self._look[0], end="", parse_style=self._get_style):
                stretches.append((slice(start, start + len(text)), style.rich_style))
                start += len(text)
            self._stretches[key] = stretches
        return self._stretches[key]
