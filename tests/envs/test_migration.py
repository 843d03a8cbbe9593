"""What the stored runs in tests/release cannot show: a pickle written by this very process."""

import dataclasses
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pytest

import tfrl
from tests.envs.toys import MODES, Counter, counted, play, vector
from tfrl.formats.environments import migrate_rollouts


def migrated(envs, /, **inside):
    """Format 1 pickled `envs` with these attributes."""
    old = SimpleNamespace(arrays=envs.arrays, spaces=envs.spaces, fresh_seed=None, **inside)
    snapshot = np.frombuffer(cloudpickle.dumps(old), np.uint8)
    state = {"rng": {}, "steps": 0, "carried": [None] * 4, "environments": snapshot}
    return migrate_rollouts(state)["environments"]


def test_a_scripts_classes_are_neither_altered_nor_replaced():
    level = {"value": 1}

    @dataclasses.dataclass
    class Order:
        size: int

    class Shop(Counter):
        def step(self, action):
            self.orders = [Order(self.count)]
            observation, _, *rest = super().step(action)
            return observation, level["value"], *rest

    envs = tfrl.make_env(Shop(9))
    play(envs, 4)
    step, shop = Shop.step, Shop(9)
    others = tfrl.make_env(shop)
    assert others.load_state_dict(migrated(envs, envs=envs.envs)) is None
    assert Shop.step is step and shop.orders == [Order(3)]
    level["value"] = 2
    assert play(others, 1) == [[(4, 2, 5, False, False)]]


@pytest.mark.parametrize("mode", MODES)
def test_a_vector_environment_goes_on_from_an_episodes_end(mode):
    envs, others = (tfrl.make_env(vector([Counter] * 2, mode)) for _ in range(2))
    before = play(envs, 3)[1]
    assert others.load_state_dict(migrated(envs, env=envs.env)) is None
    assert (before + play(others, 6)[1])[:7] == counted(7)
