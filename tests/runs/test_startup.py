"""What a command spares itself as it starts."""

import os
import sys

import pytest

from tfrl.runs.deferred_imports import deferring


def test_a_deferred_module_loads_only_when_it_is_used(tmp_path, monkeypatch):
    (tmp_path / "heavy").mkdir()
    (tmp_path / "heavy" / "__init__.py").touch()
    (tmp_path / "heavy" / "part.py").write_text("answer = 42")
    monkeypatch.syspath_prepend(tmp_path)
    with deferring("heavy.part"):
        import heavy.part as first
        from heavy import part as second
    assert "heavy.part" not in sys.modules
    assert first.answer == second.answer == sys.modules["heavy.part"].answer == 42


def test_a_module_that_is_loaded_stays_and_a_missing_one_still_fails():
    with deferring("os", "no_such_package.part"):
        assert sys.modules["os"] is os
        with pytest.raises(ImportError):
            from no_such_package import part  # noqa: F401
