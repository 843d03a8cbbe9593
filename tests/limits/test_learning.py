"""Learning under `cost_limits` reaches the optimum of the linear program, and resumes exactly."""

import functools

import keras
import numpy as np
import pytest

import tfrl
from tests.limits.toys import Hurry, best_return

QUICK = {"progress": False, "eval_episodes": 1, "hidden": (32,), "learning_rate": 0.005}
PPO = {"rollout_length": 25, "num_envs": 4, "epochs": 4, "minibatch_size": 50}
REPLAY = {"batch_size": 32, "learning_starts": 100, "n_step": 2}
# Two-step returns of the first, random steps would make a rarely tried action look costly for good.
DQN = REPLAY | {"target_update_every": 50, "buffer_size": 1000}
SAC = REPLAY | {"learning_rate": 0.002, "eval_every": 100}
MEMORY = {"recurrent": "gru", "recurrent_size": 4, "previous_action": True}


@pytest.mark.parametrize(
    ("algorithm", "continuous", "limits", "steps", "settings"),
    [
        ("ppo", False, {"wear": 2.0}, 10_000, PPO),
        ("dqn", False, {"wear": 2.0, "noise": 0.0}, 5000, DQN),
        ("sac", True, {"wear": 2.0, "noise": 0.5}, 5000, SAC),
    ],
)
def test_the_best_policy_solves_the_linear_program(algorithm, continuous, limits, steps, settings):
    env = functools.partial(Hurry, continuous)
    run = tfrl.train(algorithm, env, steps=steps, cost_limits=limits, **QUICK | settings)
    result = tfrl.evaluate(run.use_best(), env, episodes=1)
    assert all(result.costs[key] <= limit for key, limit in limits.items())
    assert result.mean == pytest.approx(best_return(limits), rel=0.1 if continuous else 1e-6)


def trainer_of(agent_class, env, **settings):
    envs = tfrl.make_env(env, num_envs=2)
    limits = {"wear": 1.0 * env().cost_unit, "noise": 0.1 * env().cost_unit}
    agent = agent_class(envs.spaces, cost_limits=limits, hidden=(8,), **settings)
    agent.plan_schedules(240)
    evaluator = tfrl.Evaluator(agent, tfrl.make_env(env), episodes=1, seed=0)
    return tfrl.Trainer(agent, envs, evaluator=evaluator, eval_every=48)


def test_units_of_reward_and_cost_change_nothing():
    def policy(**units):
        env = functools.partial(Hurry, **units)
        trainer = trainer_of(tfrl.PPO, env, rollout_length=12, epochs=1)
        trainer.train(steps=240)
        assert trainer.agent.parts["cost_controller"].multipliers.all()
        return np.concatenate([x.numpy() for x in trainer.agent.model.trainable_variables], None)

    np.testing.assert_array_equal(policy(), policy(reward_unit=2.0**-9, cost_unit=2.0**12))


def normalizing_torso():
    return keras.Sequential([keras.layers.Dense(4), keras.layers.BatchNormalization()])


@pytest.mark.parametrize(
    ("agent_class", "settings"),
    [
        (tfrl.PPO, MEMORY | {"rollout_length": 12, "epochs": 1}),
        (tfrl.CrossQ, {"train_every": 24, "gradient_steps": 2, "learning_starts": 24}),
    ],
)
def test_going_back_to_a_state_repeats_the_run(agent_class, settings):
    env = functools.partial(Hurry, True)
    trainer = trainer_of(agent_class, env, torso=normalizing_torso(), **settings)
    trainer.train(steps=96)
    middle, ends = trainer.state_dict(), []
    for _ in range(2):
        trainer.load_state_dict(middle)
        trainer.train(steps=240)
        ends.append([trainer.agent.state_dict(), trainer.episodes.info])
    np.testing.assert_equal(*ends)
    before, after = (state["parts"]["cost_critic"] for state in (middle["agent"], ends[0][0]))
    unmoved = [name for name in before if np.array_equal(before[name], after[name])]
    # PPO's losses run in inference mode.
    assert unmoved == [name for name in before if "moving" in name and agent_class is tfrl.PPO]
