"""What a policy in service stored opens as it did in the release that wrote it."""

import shutil

import pytest

from tests.release.catalogue import VERSIONS, stored
from tests.release.observing import assert_as_recorded, read_record
from tests.release.service_kinds import observe_online, observe_trial

OBSERVERS = {"online": observe_online, "trial": observe_trial}


@pytest.mark.parametrize("version", VERSIONS[2:])
@pytest.mark.parametrize("name", OBSERVERS)
def test_it_opens_and_goes_on(version, name, tmp_path):
    seen = OBSERVERS[name](shutil.copytree(stored(version, name), tmp_path / name))
    recorded = read_record(version, name)
    for aspect in recorded:
        assert_as_recorded(seen, recorded, aspect)
