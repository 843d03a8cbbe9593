"""One set of defaults, however an agent is made."""

import json

import gymnasium as gym
import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfrl
from tfrl.configs.preset import presets_of
from tfrl.configs.registry import ALGORITHMS
from tfrl.runs.planning import new_plan
from tfrl.runs.request import Request

Dense = keras.layers.Dense
QUICK = {"progress": False, "eval_every": 0, "run_eagerly": True, "num_envs": 1, "steps": 5}


class Heater(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, size=1000.0, box=False):
        self.size = size
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if box else gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32(self.np_random.uniform(1, 2, 2) * self.size), {}

    def step(self, action):
        return self.reset()[0], float(self.np_random.normal()), False, False, {}


class Small(tfrl.ActorCriticModel):
    def __init__(self, spaces):
        super().__init__(spaces)
        self.logits, self.value = Dense(self.logits_size), Dense(1)

    def call(self, observation):
        return self.logits(observation), self.value(observation)


def built(trainable=True):
    return keras.Sequential([keras.Input((2,)), Dense(3, trainable=trainable)])


def loading():
    torso = built()
    torso.set_weights([np.arange(6.0).reshape(2, 3) / 1e4, np.zeros(3)])
    return torso


def test_every_way_of_making_an_agent_gives_the_same_settings(tmp_path):
    stock = tfrl.train("a2c", Heater, run_dir=tmp_path, **QUICK).agent
    assert stock.config.normalize_observations and stock.config.normalize_rewards
    stored = json.loads((tmp_path / "run.json").read_text())["settings"]
    assert stored["normalize_observations"] is True
    others = [
        tfrl.train(**{"algo": "a2c", "env": Heater} | own, **QUICK).agent
        for own in (
            {"torso": lambda: Dense(3)},
            {"torso": built},
            {"torso": Dense(3)},
            {"model": Small},
            {"algo": type("Mine", (tfrl.A2C,), {})},
        )
    ]
    others.append(tfrl.A2C(stock.spaces, run_eagerly=True, num_envs=1))
    assert all(other.config == stock.config for other in others)


ONLINE = sorted(n for n, a in ALGORITHMS.items() if not a.config.imitates and a.is_stock)


@given(st.sampled_from(ONLINE), st.data())
def test_giving_one_setting_changes_no_other(name, data):
    config = ALGORITHMS[name].config
    refused = ["prefill_share", *["gamma"] * (name == "bandit")]
    setting = data.draw(st.sampled_from([n for n in config.real_settings() if n not in refused]))
    plain = new_plan(Request.of(algo=name, env=Heater), is_stored=False).settings
    plan = new_plan(Request.of(algo=name, env=Heater, **{setting: 0.25}), is_stored=False)
    assert plain == config()
    assert plan.settings == plain.replace(**{setting: 0.25})


@pytest.mark.parametrize("name", [n for n, a in ALGORITHMS.items() if a.is_stock])
def test_a_preset_lists_only_where_it_differs(name):
    config = ALGORITHMS[name].config
    for env, preset in presets_of(name).items():
        own = {k: config.coerce(k, v) for k, v in preset.items() if k in config.fields()}
        assert not [k for k, value in own.items() if getattr(config(), k) == value], env


@pytest.mark.parametrize(
    ("torso", "reason"),
    [
        (lambda: built(trainable=False), "frozen"),
        (built(trainable=False), "frozen"),
        (lambda: keras.Sequential([keras.layers.Rescaling(1e-3), Dense(3)]), "Rescaling"),
    ],
)
def test_a_network_that_knows_its_inputs_gets_them_raw(torso, reason, caplog):
    model = tfrl.train("a2c", Heater, torso=torso, **QUICK).agent.model
    np.testing.assert_array_equal(model.encode(np.float32([[1500, 20]])), [[1500, 20]])
    assert caplog.text.count("raw observations") == 1 and reason in caplog.text


@pytest.mark.parametrize("torso", [built, loading], ids=["instance", "function"])
def test_weights_from_elsewhere_stay_raw_near_unit_scale_and_otherwise_ask(torso):
    def train(size, **settings):
        own = torso() if torso is built else torso
        return tfrl.train("a2c", lambda: Heater(size), torso=own, **QUICK, **settings).agent

    assert train(1.0).config.normalize_observations is False
    for size in (1e3, 1e-6):
        with pytest.raises(tfrl.UsageError, match="observations=False.*observations=True"):
            train(size)
    assert train(1e3, normalize_observations=True).model.normalizers[0].samples_seen == 5


class WithTrainingHead(Small):
    def __init__(self, spaces):
        super().__init__(spaces)
        self.head = Dense(1)

    def call(self, observation, training=False):
        if training:
            self.add_loss(keras.ops.mean((self.head(observation) - 1) ** 2))
        return super().call(observation)


def test_a_head_that_only_training_calls_is_stored_resumed_and_loaded(tmp_path):
    options = QUICK | {"env": Heater, "model": WithTrainingHead}
    whole = tfrl.train("a2c", **options | {"steps": 15}).agent.policy_state()
    first = tfrl.train("a2c", run_dir=tmp_path, **options | {"steps": 10}).agent.policy_state()
    tfrl.train(run_dir=tmp_path, resume=True, **options | {"steps": 15})
    np.testing.assert_equal(tfrl.load(tmp_path, model=WithTrainingHead).policy_state(), whole)
    assert not np.array_equal(first["head/kernel"], whole["head/kernel"])


def test_a_loaded_or_resumed_model_counts_as_trained(tmp_path):
    options = QUICK | {"env": Heater, "run_dir": tmp_path / "run", "steps": 32}
    run = tfrl.train("dqn", hidden=(3,), learning_starts=0, gradient_steps=1, **options)
    run.agent.model.save(tmp_path / "model.keras")
    resumed = tfrl.train(resume=True, **options).agent.model
    fresh = tfrl.DQN(run.agent.spaces, model=run.agent.model).config
    assert not fresh.random_warmup and fresh.epsilon == fresh.final_epsilon

    rows = pd.DataFrame({"x": [1.0, 2], "y": [3.0, 1], "action": [0, 1], "reward": [50.0, 70]})
    loading = {"model": lambda spaces: tfrl.load_model(tmp_path / "model.keras")}
    assert tfrl.DQN(run.agent.spaces, **loading).config == fresh
    config = tfrl.train("dqn", Heater, epsilon=1.0, **loading, **QUICK).agent.config
    assert (config.random_warmup, config.epsilon) == (False, 1)

    for model in (tfrl.load_model(tmp_path / "model.keras"), resumed):
        assert tfrl.DQN(run.agent.spaces, model=model).config == fresh
        before = model.predict_q(np.float32([1500, 1500]))
        tfrl.train("dqn", Heater, data=rows, model=model, learning_rate=0.0, **QUICK)
        np.testing.assert_allclose(model.predict_q(np.float32([1500, 1500])), before, rtol=1e-6)


def test_a_trained_critic_keeps_its_units_through_the_first_batch():
    model = tfrl.train("a2c", Heater, **QUICK | {"steps": 40}).agent.model
    model.value_scale.assign(50.0)
    tfrl.train("a2c", Heater, model=model, **QUICK)
    assert model.value_scale.numpy() == pytest.approx(50, rel=0.01)


def test_a_trained_model_keeps_its_noise_and_its_units_under_a_preset():
    options = {"steps": 8, "rollout_length": 8, "epochs": 1, "learning_rate": 0.0, "sde": False}
    model = tfrl.train("ppo", "Pendulum-v1", log_std_init=-0.3, **QUICK | options).agent.model
    tfrl.train("ppo", "Pendulum-v1", model=model, **QUICK | options)
    assert model.policy_head.log_std.numpy() == pytest.approx(-0.3)

    model = tfrl.train("sac", "Pendulum-v1", preset="none", hidden=(2,), **QUICK).agent.model
    assert tfrl.train("sac", "Pendulum-v1", model=model, **QUICK).agent.config.temperature == 0.02


@pytest.mark.parametrize(("given", "expected"), [({}, -1.0), ({"log_std_init": -0.5}, -0.5)])
def test_a_clone_explores_with_the_given_noise_and_not_with_its_error(tmp_path, given, expected):
    x = np.linspace(1, 2, 20)
    rows = pd.DataFrame({"x": x, "y": x**2, "action": np.sin(9 * x), "reward": 0.0})
    options = QUICK | {"env": lambda: Heater(1.0, box=True)}
    tfrl.train("bc", data=rows, log_std_init=-3.0, run_dir=tmp_path, **options)
    agent = tfrl.train("a2c", init_from=tmp_path, learning_rate=0.0, **given, **options).agent
    assert agent.model.policy_head.log_std.numpy() == agent.config.log_std_init == expected


def test_a_subclass_of_sac_takes_discrete_actions_as_sac_does():
    options = QUICK | {"hidden": (3,), "learning_starts": 0, "train_every": 5, "gradient_steps": 1}
    mine = tfrl.train(type("Mine", (tfrl.SAC,), {}), Heater, **options).agent
    np.testing.assert_equal(
        mine.policy_state(), tfrl.train("sac", Heater, **options).agent.policy_state()
    )
    assert type(mine).__name__ == "Mine" and mine.critic_optimizer.iterations.numpy() == 1


@pytest.mark.parametrize(
    ("box", "given", "expected"),
    [
        (True, {}, (1, False, 20)),
        (False, {}, (5, True, 8)),
        (False, {"n_step": 1, "layer_norm": False, "train_every": 1}, (1, False, 1)),
    ],
)
def test_sacs_defaults_follow_its_kind_of_action(box, given, expected):
    config = tfrl.SAC(tfrl.make_env(lambda: Heater(box=box)).spaces, **given).config
    assert (config.n_step, config.layer_norm, config.gradient_steps) == expected


def test_the_entropy_of_choices_falls_geometrically_in_half_of_the_run():
    agent = tfrl.SAC(tfrl.make_env(Heater).spaces, schedule_steps=400, buffer_size=256)
    agent.prepare(1)
    shares = [agent.schedules(step, step + 1)["_entropy_share"] for step in (0, 100, 200, 400)]
    assert shares == pytest.approx([0.8, (0.8 * 0.02) ** 0.5, 0.02, 0.02])


def test_ppos_rate_falls_with_a_memory_or_a_limit():
    spaces = tfrl.make_env(Heater).spaces
    own = tfrl.PPO(spaces, recurrent="gru").model
    cases = [{}, {"recurrent": "gru"}, {"model": own}, {"cost_limits": {"heat": 1}}]
    cases += [{"recurrent": "gru", "learning_rate_schedule": "cosine"}]
    kinds = [tfrl.PPO(spaces, **given).config.learning_rate_schedule for given in cases]
    assert kinds == ["constant", "linear", "linear", "linear", "cosine"]


def test_a_taught_sac_slows_only_its_policy_and_only_by_default():
    spaces = tfrl.make_env(lambda: Heater(box=True)).spaces
    usual = tfrl.SAC(spaces).config.learning_rate
    for own, rates in [({}, (usual / 3, usual)), ({"learning_rate": 0.01}, (0.01, None))]:
        config = tfrl.SAC(spaces, teacher=np.tanh, **own).config
        assert (config.learning_rate, config.critic_learning_rate) == rates
