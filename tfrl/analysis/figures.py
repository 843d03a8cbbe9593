"""Figures that a notebook shows, and fonts for names that Matplotlib's own cannot draw."""

import contextlib
import functools
import io

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text


class InlineFigure(Figure):
    """A notebook shows it as a cell's value, whether or not pyplot is in use."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def use_fonts_for_names(figure: Figure) -> None:
    """Gives each text the installed fonts that have the characters that its own font lacks."""
    for text in figure.findobj(Text):
        if text.get_text().isascii():
            continue
        own = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
        missing = [x for x in text.get_text() if not (x.isspace() or own.get_char_index(ord(x)))]
        if families := [*dict.fromkeys(filter(None, map(_family_with, missing)))]:
            text.set_fontfamily([*text.get_fontfamily(), *families])


@functools.cache
def _family_with(character: str) -> str | None:
    for entry in _installed():
        try:
            if font_manager.get_font(entry.fname).get_char_index(ord(character)):
                return entry.name
        except (OSError, RuntimeError):  # Matplotlib's list outlives a font that was removed.
            continue
    return None


@functools.cache
def _installed() -> list[font_manager.FontEntry]:
    """Upright sans-serif fonts first. The last-resort font has a box for every character."""
    # Matplotlib lists the system's fonts once, and misses any that are installed later.
    listed = {entry.fname for entry in font_manager.fontManager.ttflist}
    for path in sorted(set(font_manager.findSystemFonts()) - listed):
        with contextlib.suppress(OSError, RuntimeError, NotImplementedError):
            font_manager.fontManager.addfont(path)
    entries = [x for x in font_manager.fontManager.ttflist if "Last Resort" not in x.name]
    return sorted(entries, key=lambda x: (x.style != "normal", "Sans" not in x.name, x.name))
