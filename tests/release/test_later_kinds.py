"""What later formats added opens as it did in the release that wrote it."""

import shutil

import numpy as np
import pytest

import tfrl
from tests.release.catalogue import VERSIONS, stored
from tests.release.later_kinds import (
    CUSTOMERS,
    EXPORT_FORMATS,
    LATER_RUNS,
    SINCE_FORMAT_3,
    observe_run,
)
from tests.release.observing import assert_as_recorded, read_record

each_version = pytest.mark.parametrize("version", VERSIONS[1:])
STORED = [(v, n) for v in VERSIONS[1:] for n in LATER_RUNS if v > 2 or n not in SINCE_FORMAT_3]


@pytest.mark.parametrize(("version", "name"), STORED)
def test_a_run_loads_and_goes_on(version, name, tmp_path):
    seen = observe_run(version, name, shutil.copytree(stored(version, name), tmp_path / "run"))
    # The others go on by rules that have changed: for relabelled rewards, for statistics, and
    # for pooling critics.
    changed = ("hindsight", "pointer", "team", "self_play", "discrete_critics")
    goes_on_alike = version > 2 or name not in changed
    recorded = read_record(version, name)
    if name == "renormalized":
        # A shift before a batch normalisation has no gradient. Adam moves it by rounding errors,
        # which differ between processors and are far below the other weights' steps of 1e-2.
        for label, change in list(recorded["weight_changes"].items()):
            if 0 < np.abs(change).max() < 1e-4:
                assert np.abs(seen["weight_changes"][label]).max() < 1e-3, label
                del recorded["weight_changes"][label]
    for aspect in ("loaded", "weight_changes", "finished")[: 3 if goes_on_alike else 1]:
        assert_as_recorded(seen, recorded, aspect)
    assert seen["finished"]["steps"] == recorded["finished"]["steps"]


@each_version
@pytest.mark.parametrize("format", EXPORT_FORMATS)
def test_an_export_decides_as_its_agent_did(version, format):
    step = tfrl.Policy.load(stored(version, "exports") / format).step(CUSTOMERS, deterministic=True)
    assert_as_recorded({"loaded": step._asdict()}, read_record(version, "exports"), "loaded")


@each_version
def test_a_servers_log_has_what_its_client_saw(version):
    log = tfrl.read_log(stored(version, "decisions"))
    seen = {"served": {"propensity": log.propensity, "reward": log.reward}}
    assert_as_recorded(seen, read_record(version, "exports"), "served")
