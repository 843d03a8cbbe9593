"""A run that starts from another's weights, and one of an algorithm that extends another."""

import gymnasium
import numpy as np
import pytest

import tfrl
from examples.inventory import Inventory
from tests.envs.toys import Counter
from tfrl.runs.planning import new_plan
from tfrl.runs.request import Request

NETWORK = {"hidden": (5, 3), "activation": "relu", "normalize_observations": True}
OBSERVATIONS = np.float32([[0], [1], [2]])


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parent") / "run"
    own = {"steps": 12, "rollout_length": 6, "num_envs": 1, "eval_every": 0, "progress": False}
    return tfrl.train("a2c", Counter, run_dir=folder, run_eagerly=True, **own, **NETWORK)


class FirstValues(tfrl.Callback):
    def on_train_begin(self, trainer):
        self.values = trainer.agent.model.action_value(OBSERVATIONS, deterministic=True)[1]
        trainer.stop()


@pytest.mark.parametrize(
    ("algo", "given"), [("ppo", {}), ("trpo", {"normalize_observations": False})]
)
def test_the_network_is_inherited_and_computes_what_it_did(parent, algo, given):
    first = FirstValues()
    own = {"init_from": parent.run_dir, "callbacks": first, "progress": False}
    run = tfrl.train(algo, Counter, **own, **given)
    assert {name: getattr(run.agent.config, name) for name in NETWORK} == NETWORK | given
    np.testing.assert_array_equal(first.values, parent.agent.model.action_value(OBSERVATIONS)[1])


@pytest.mark.parametrize("setting", [{"hidden": (5, 4)}, {"activation": "tanh"}])
def test_a_setting_that_would_change_what_the_weights_compute_is_refused(parent, setting):
    with pytest.raises(tfrl.UsageError, match=f"{next(iter(setting))} is .* in init_from"):
        tfrl.train("ppo", Counter, init_from=parent.run_dir, **setting)


class Taken(gymnasium.Wrapper):
    actions = []

    def step(self, action):
        self.actions.append(int(action))
        return super().step(action)


@pytest.mark.parametrize("start", ["init_from", "model"])
def test_dqn_starts_from_the_policy_unless_told_otherwise(tmp_path, start):
    own = {"steps": 66, "eval_every": 0, "progress": False, "hidden": (), "run_eagerly": True}
    own |= {"num_envs": 22, "train_every": 22, "gradient_steps": 1}
    earlier = tfrl.train("dqn", Counter, run_dir=tmp_path, **own | {"steps": 4})
    best = earlier.agent.model.action_value(OBSERVATIONS, deterministic=True)[0]
    own[start] = tmp_path if start == "init_from" else earlier.agent.model

    def share_of_the_policys_actions(**settings):
        Taken.actions.clear()
        tfrl.train("dqn", Counter, wrappers=[Taken], **own, **settings)
        by_step_and_env = np.reshape(Taken.actions[-66:], (3, 22))
        return np.mean(by_step_and_env == best[:, None])

    assert share_of_the_policys_actions() > 0.88
    assert share_of_the_policys_actions(random_warmup=True) < 0.65


def test_a_subclass_of_an_algorithm_has_its_preset():
    class Mine(tfrl.PPO):
        pass

    stock, mine = (
        new_plan(Request(algo=algo, env="CartPole-v1"), is_stored=False) for algo in ("ppo", Mine)
    )
    assert mine.settings == stock.settings != type(stock.settings)() and mine.steps == stock.steps


def test_the_temperature_suits_the_units_that_the_values_keep(tmp_path):
    own = {"steps": 8, "eval_every": 0, "progress": False, "run_eagerly": True, "preset": "none"}
    own |= {"hidden": (2,), "train_every": 4}
    earlier = tfrl.train("sac", "Pendulum-v1", run_dir=tmp_path, **own).agent
    scale = earlier.model.value_scale.numpy()
    assert scale != 1 and earlier.config.temperature != tfrl.SAC.config_class().temperature
    for start in ({"init_from": tmp_path}, {"model": earlier.model}):
        later = tfrl.train("sac", "Pendulum-v1", **own, **start).agent
        assert later.model.value_scale.numpy() == pytest.approx(scale, rel=0.01)
        assert later.config.temperature == earlier.config.temperature
    with pytest.raises(tfrl.UsageError, match="run of sac, and crossq has another network"):
        tfrl.train("crossq", "Pendulum-v1", init_from=tmp_path, **own)


def test_a_log_leaves_the_parents_normaliser_as_it_is(parent):
    rows = [{"x": 50.0 + i, "action": i % 2, "reward": 1, "terminated": True} for i in range(4)]
    own = {"updates": 2, "eval_every": 0, "progress": False, "run_eagerly": True}
    child = tfrl.train("bc", Counter, demos=rows, init_from=parent.run_dir, **own).agent
    (ours,), (theirs,) = (a.model.encoder.normalizers.values() for a in (child, parent.agent))
    assert theirs.samples_seen > 0
    np.testing.assert_equal(ours.get_weights(), theirs.get_weights())


def test_fine_tuning_improves_on_a_clone(tmp_path):
    env, rows = Inventory(), []
    for episode in range(10):
        observation, done = env.reset(seed=episode)[0], False
        while not done:
            action = np.clip([3300 - observation[:3].sum()], 0, 2500)
            rows.append({"episode": episode, "obs": observation.tolist(), "action": action[0]})
            observation, _, _, done, _ = env.step(action)
    options = {"env": Inventory, "eval_every": 0, "progress": False}
    clone = tfrl.train("bc", demos=rows, updates=500, run_dir=tmp_path, **options).agent
    tuned = tfrl.train("ppo", init_from=tmp_path, steps=20_000, **options).agent
    before, after = (tfrl.evaluate(agent, Inventory, episodes=10).mean for agent in (clone, tuned))
    assert before < -60_000 and after > -35_000
