"""A run that starts from trained weights keeps its policy until the critic has learned."""

import functools

import numpy as np
import pytest

import tfrl
from tests.agents.cases import fitting
from tests.teaching.toys import QUIET, Spy
from tests.toy_envs import Awkward

_SMALL = {"num_envs": 1, "rollout_length": 4, "train_every": 4, "gradient_steps": 1}
_SMALL |= {"learning_starts": 0, "batch_size": 4, "critic_epochs": 1, "cg_steps": 2}
_SMALL |= {"normalize_observations": False, "run_eagerly": True}
BOXES = functools.partial(Awkward, True)


def moved(before, after):
    """Whether any weight of the policy differs, and whether any of a critic does."""
    names = [k for k in before if k != "value_scale" and not np.array_equal(before[k], after[k])]
    critic = [name for name in names if name.startswith(("critic", "torsos/1"))]
    return len(critic) < len(names), bool(critic)


@pytest.mark.parametrize("algorithm", ["trpo", "sac"])
def test_the_critic_learns_before_the_policy_moves(algorithm, tmp_path):
    own, spy = QUIET | fitting(algorithm, _SMALL) | {"activation": "elu"}, Spy()
    tfrl.train(algorithm, BOXES, steps=4, run_dir=tmp_path, **own)
    own |= {"init_from": tmp_path, "hold_steps": 8, "release_steps": 0, "callbacks": spy}
    tfrl.train(algorithm, BOXES, steps=12, **own)
    changes = list(map(moved, spy.weights, spy.weights[1:]))
    assert changes == [(False, True), (False, True), (True, True)]
    if algorithm == "sac":
        assert len({metrics["temperature"] for metrics in spy.metrics}) == 1


def test_a_policy_that_is_half_free_makes_half_of_its_step():
    def step_of_the_policy(**hold):
        env = tfrl.make_env(BOXES)
        agent = tfrl.A2C(env.spaces, hidden=(), run_eagerly=True, **hold)
        batch, before = tfrl.Trainer(agent, env).collect(), agent.model.logits.bias.numpy()
        agent.steps = 15
        agent.train_on_batch(batch)
        return agent.model.logits.bias.numpy() - before

    whole, half = step_of_the_policy(), step_of_the_policy(hold_steps=10, release_steps=10)
    assert whole.all()
    np.testing.assert_allclose(half, whole / 2, rtol=1e-5)


def test_a_q_learner_keeps_the_choices_that_it_came_with(tmp_path):
    """The parent has learned nothing, so the first rewards would overturn its choices."""
    own = {"progress": False, "eval_every": 0, "hidden": (32,), "learning_starts": 0}
    parent = tfrl.train("dqn", Awkward, steps=320, learning_rate=0, run_dir=tmp_path, **own).agent
    observations = np.random.default_rng(0).uniform(999, 1001, (200, 3))
    chosen = parent.model.action_value(observations, deterministic=True)[0]

    def agreement(hold_steps):
        start = {"init_from": tmp_path, "hold_steps": hold_steps, "final_epsilon": 0.5}
        agent = tfrl.train("dqn", Awkward, steps=4000, **start, **own).agent
        return np.mean(agent.model.action_value(observations, deterministic=True)[0] == chosen)

    assert agreement(4000) > 0.85 and agreement(1) < 0.7


def test_a_run_without_a_hold_resumes(tmp_path):
    own = QUIET | fitting("a2c", _SMALL) | {"steps": 4}
    tfrl.train("a2c", BOXES, run_dir=tmp_path / "a", **own)
    own |= {"run_dir": tmp_path / "b"}
    tfrl.train("a2c", BOXES, init_from=tmp_path / "a", hold_steps=0, **own)
    assert tfrl.train(env=BOXES, resume=True, **own | {"steps": 8}).agent.steps == 8
