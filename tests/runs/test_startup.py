"""What a command spares itself as it starts."""

import os
import sys

import pytest

from tfrl.programs.xla_options import prefer_quick_compiling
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


@pytest.mark.parametrize("own", ["--xla_dump_to=a", "--xla_backend_extra_options=mine"])
def test_the_users_own_xla_flags_stay(monkeypatch, own):
    monkeypatch.setenv("XLA_FLAGS", own)
    prefer_quick_compiling()
    prefer_quick_compiling()
    flags = os.environ["XLA_FLAGS"]
    assert flags.split()[0] == own and flags.count("--xla_backend_extra_options") == 1
