import warnings

import pytest
from matplotlib import font_manager

import tfrl
from tests.analysis.run_files import write_small_run


def test_cjk_names_are_drawn_where_a_font_has_them(tmp_path):
    fonts = map(font_manager.get_font, font_manager.findSystemFonts())
    if not any(font.get_char_index(ord("水")) for font in fonts):
        pytest.skip("no font has Chinese characters")
    run = write_small_run(tmp_path / "run", env="水塔-v0")
    with warnings.catch_warnings(action="error"):  # Matplotlib warns of each glyph that it lacks.
        for title in ("水", "塔"):
            tfrl.plot(run, tmp_path / f"{title}.png", title=title)
    assert (tmp_path / "水.png").read_bytes() != (tmp_path / "塔.png").read_bytes()
