"""The package's exports, and what it says about its extras."""

import subprocess
import sys

import pytest

import tfrl
from tfrl.errors import import_extra


@pytest.mark.parametrize("package", [tfrl, tfrl.sequence])
def test_every_export_is_what_its_name_says(package):
    for name in package.__all__:
        assert getattr(package, name).__name__.rpartition(".")[2] == name


def test_importing_loads_no_heavy_library():
    code = "import sys, tfrl; print({'tensorflow', 'gymnasium'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_missing_extra_names_its_packages_for_those_without_a_checkout():
    with pytest.raises(
        tfrl.UsageError, match=r'\.\[tune\]" in .*, or pip install "optuna>=[\d.]+"\.$'
    ):
        import_extra("absent_module", "tune")
