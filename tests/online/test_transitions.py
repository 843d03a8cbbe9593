"""What `Online` learns from is what the system did."""

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.online.systems import BURSTS, CHOICE, ROLLOUTS, SMALL, TORQUE, Batches, Plant, stored

FROZEN = {"learning_rate": 0.0, "normalize_observations": False}


def play(algo, action_space, steps=400, **settings):
    plant, seen = Plant(action_space), Batches()
    options = SMALL | settings | {"callbacks": [seen], "step_info": ["heat"]}
    with tfrl.Online(algo, *plant.spaces, **options) as learner:
        plant.run(learner, steps)
        plant.tell(learner)
    return plant, seen, learner


def assert_exact(plant, seen, learner):
    learned = dict(seen.steps())
    counts = learner.counts()
    assert len(learned) == sum(map(len, seen.ids)) == counts["learned"] > 0.75 * len(plant.truth)
    assert counts["learned"] + counts["waiting"] == len(plant.truth)
    for decision_id, step in learned.items():
        before, decision, reward, after, terminated, truncated = plant.truth[decision_id]
        np.testing.assert_array_equal(step.observation, before)
        np.testing.assert_array_equal(step.next_observation, after)
        assert (step.reward, step.terminated) == (reward, terminated)
        assert (step.truncated and not step.interrupted) == truncated
        assert step.info["heat"] == after[2] * 8
        # A Gaussian's draw is learned from as it was before clipping.
        action = step.action if learner.agent.spaces.is_discrete else step.action.clip(-1, 1)
        done = tfrl.to_policy_scale(learner.agent.spaces, decision.action)
        np.testing.assert_allclose(action, done, atol=1e-6)
    for batch in seen.batches:
        goes_on = batch.continues[:-1]
        np.testing.assert_array_equal(
            batch.next_observation[:-1][goes_on], batch.observation[1:][goes_on]
        )


@pytest.mark.parametrize(
    ("action_space", "settings"), [(TORQUE, {}), (CHOICE, {"recurrent": "gru"})]
)
def test_ppo_learns_exactly_the_transitions_at_ratios_of_one(action_space, settings):
    plant, seen, learner = play("ppo", action_space, **ROLLOUTS, **FROZEN, **settings)
    assert_exact(plant, seen, learner)
    assert max(metrics["kl"] for metrics in seen.metrics) < 1e-9
    for batch in seen.batches[:3]:
        log_prob = learner.agent.evaluate(batch.map(tf.constant)).log_prob.numpy()
        np.testing.assert_allclose(np.exp(log_prob - batch.log_prob)[batch.valid], 1, atol=1e-5)


def test_a_replay_holds_exactly_the_transitions_in_long_pieces():
    plant, seen, learner = play("dqn", CHOICE, n_step=3, **BURSTS)
    assert_exact(plant, seen, learner)
    replay, steps = stored(learner.agent), [step for _, step in seen.steps()]
    np.testing.assert_array_equal(replay["reward"], [step.reward for step in steps])
    np.testing.assert_array_equal(replay["next/observation"], [x.next_observation for x in steps])
    # Episodes last about 8 steps, and five take turns. Few may be cut.
    assert replay["starts"].mean() < 0.2

    returns = {}
    for before, _, reward, *_ in plant.truth.values():
        returns[*before[:2]] = returns.get((*before[:2],), 0) + reward
    assert len(learner.episodes) > 30
    for total in learner.episodes.returns:
        assert np.isclose(total, list(returns.values())).any()
