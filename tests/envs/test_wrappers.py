import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

import tfrl
from tests.envs.toys import Counter, Masked, play, vector


def swap(env):
    return wrappers.TransformAction(env, lambda action: 2 - action, env.action_space)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: wrappers.FlattenObservation(Masked("observation")), "FlattenObservation hides"),
        (lambda: swap(Masked("method")), "TransformAction changes actions.*by its method"),
        (lambda: wrappers.TimeLimit(swap(Masked("info")), 3), "changes actions.*by its info"),
        (lambda: vector([lambda: swap(Masked("observation"))], "NEXT_STEP"), "changes actions"),
    ],
)
def test_a_wrapper_that_loses_the_mask_or_makes_it_wrong_is_refused(make, words):
    with pytest.raises(tfrl.UsageError, match=words):
        tfrl.make_env(make())


class Mirroring(gymnasium.Wrapper):
    def action_masks(self):
        return self.unwrapped.mask()[::-1]

    def reset(self, **options):
        observation, info = super().reset(**options)
        return observation, dict.fromkeys(info, self.action_masks())


@pytest.mark.parametrize("source", ["method", "info"])
def test_a_wrapper_may_give_the_mask_of_the_changed_actions(source):
    assert tfrl.make_env(Mirroring(swap(Masked(source)))).arrays.mask.argmax() == 2


@pytest.mark.parametrize("backend", ["sync", "async", "vector"])
def test_a_policy_behind_a_running_normaliser_is_not_exported(backend, tmp_path, caplog):
    if backend == "vector":
        envs = tfrl.make_env(wrappers.vector.NormalizeObservation(vector([Counter], "NEXT_STEP")))
    else:
        envs = tfrl.make_env(Counter, wrappers=["NormalizeObservation"], env_backend=backend)
    with envs, pytest.raises(tfrl.UsageError, match="normalize_observations=True"):
        tfrl.export(tfrl.A2C(envs.spaces, hidden=(2,)), tmp_path)
    assert "own statistics" in caplog.text


def test_fixed_statistics_and_normalised_rewards_do_not_hinder_an_export(caplog):
    fixed = wrappers.NormalizeObservation(Counter())
    fixed.update_running_mean = False
    assert not tfrl.make_env(wrappers.NormalizeReward(fixed)).spaces.normalized_outside
    (message,) = caplog.messages
    assert "normalize_rewards=True" in message


def test_a_mask_survives_infos_as_a_list_and_may_come_from_a_vector_wrapper():
    class Masking(gymnasium.vector.VectorWrapper):
        def action_masks(self):
            return np.array([[True, False, True]])

    listed = wrappers.vector.DictInfoToList(vector([lambda: Masked("info")], "SAME_STEP"))
    envs = tfrl.make_env(listed)
    play(envs, 4)
    assert (envs.arrays.mask.argmax(), envs.arrays.next_mask.argmax()) == (0, 1)
    envs = tfrl.make_env(Masking(vector([Counter], "NEXT_STEP")))
    assert envs.arrays.mask.tolist() == [[True, False, True]]
