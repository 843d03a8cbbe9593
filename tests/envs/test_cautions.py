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
        (lambda: wrappers.TimeLimit(wrappers.NormalizeObservation(Counter()), 5), "own statistics"),
        (lambda: wrappers.NormalizeReward(Counter()), "normalize_rewards=True"),
        (
            lambda: wrappers.vector.NormalizeObservation(vector([Counter], "NEXT_STEP")),
            "normalize_observations=True",
        ),
        (lambda: wrappers.FlattenObservation(Masked("observation")), "FlattenObservation hides"),
        (lambda: swap(Masked("method")), "TransformAction changes actions"),
        (lambda: swap(Masked("info")), "TransformAction changes actions"),
    ],
)
def test_a_wrapper_that_changes_the_task_unseen_is_named(make, words, caplog):
    tfrl.make_env(make())
    (message,) = caplog.messages
    assert words in message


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
