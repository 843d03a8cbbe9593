"""The agents that learn from logs, on logs whose right values are known."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tfrl.agents.bc import BC
from tfrl.agents.cql import CQL
from tfrl.agents.dqn import DQN
from tfrl.agents.iql import IQL
from tfrl.agents.parametric_dqn import ParametricDQN
from tfrl.agents.td3_bc import TD3BC
from tfrl.logs import Feature
from tfrl.logs.preprocessing import fit_preprocessing, preprocess
from tfrl.logs.spaces import spaces_for
from tfrl.models import preprocessing
from tfrl.serving.export import export_model
from tfrl.training.log_collector import LogCollector, LogSteps

QUICK = {"hidden": (32,), "learning_rate": 0.01, "batch_size": 64}


def trained(kind, data, updates, **settings):
    log = tfrl.read_log(data)
    spaces = spaces_for(log, parametric=kind is ParametricDQN)
    decay = {"learning_rate_schedule": "linear", "schedule_steps": updates}
    settings = {**QUICK, **decay, **settings}
    agent = kind(spaces, source=LogSteps(log, spaces, kind.config_class(**settings)), **settings)
    feed = LogCollector(agent)
    for _ in range(updates):
        agent.train_on_batch(feed.collect())
    return agent


def test_the_model_preprocesses_as_the_definition_does():
    rng = np.random.default_rng(0)
    raw = np.column_stack(
        [rng.normal(1000, 2, 500), rng.pareto(0.7, 500), rng.integers(-1, 3, 500)]
    )
    raw = np.where(rng.random(raw.shape) < 0.1, np.nan, raw).astype(np.float32)
    statistics = fit_preprocessing(raw, [Feature("a"), Feature("b"), Feature("c", ("x", "y", "z"))])
    assert statistics["compress"] == [False, True]
    inside = preprocessing.preprocess(statistics, tf.constant(raw))
    np.testing.assert_allclose(inside, preprocess(statistics, raw), atol=1e-5)


def test_a_truncated_step_bootstraps_and_a_gap_in_time_discounts():
    log = {
        "episode": [0, 1, 2],
        "x": [0, 1, 2],
        "next_x": [0, 0, 0],
        "action": [0, 0, 0],
        "reward": [1, 1, 1],
        "time_gap": [1, 3, 1],
        "terminated": [False, False, True],
    }
    agent = trained(DQN, log, 600, gamma=0.5, n_step=1, target_update_every=20)
    _, values = agent.model.action_value([[0], [1], [2]], deterministic=True)
    np.testing.assert_allclose(values, [2, 1 + 2 / 8, 1], atol=0.03)
    assert agent.steps == agent.updates == 600


def test_the_penalty_settles_where_its_gradient_balances_the_error():
    # Squared error: 2 p(a) (Q(a) - r(a)) + penalty (softmax(Q)(a) - p(a)) = 0.
    log = {"action": [0] * 9 + [1], "reward": [0] * 9 + [0.5]}
    agent = trained(CQL, log, 500, penalty=1.0, shrinkage=0.0, batch_size=256)
    q = agent.model.predict_q(np.zeros(1))
    logged, soft = np.array([0.9, 0.1]), np.exp(q) / np.exp(q).sum()
    np.testing.assert_allclose(2 * logged * (q - [0, 0.5]) + soft - logged, 0, atol=0.02)
    assert q[0] > q[1]


@pytest.mark.parametrize(("target", "expected"), [("max", 3), ("sarsa", 2)])
def test_targets_look_only_at_the_next_candidates_or_the_next_action(target, expected):
    def step(episode, stage, prices, price):
        offer = [{"price": p} for p in prices]
        columns = ("episode", "stage", "candidates", "action", "reward")
        return dict(zip(columns, (episode, stage, offer, {"price": price}, price), strict=True))

    rows = [step(0, 0, [0], 0), step(0, 1, [1, 3], 1), step(1, 0, [0], 0), step(1, 1, [1, 3], 3)]
    rows.append(step(2, 1, [1, 3, 6], 6))
    agent = trained(
        ParametricDQN, rows, 700, gamma=1, tau=0.1, penalty=0, loss="mse", target=target
    )
    assert agent.model.step([0], candidates=[[0]]).value == pytest.approx(expected, abs=0.2)
    with pytest.raises(tfrl.UsageError, match=r"Call model\.step\(obs, candidates"):
        agent.model.action_value([0])


def test_the_supervised_entry_fits_targets():
    rng = np.random.default_rng(0)
    log = tfrl.read_log(
        {"x": [0, 1], "action": [{"a": -1, "b": 1}, {"a": 1, "b": -1}], "reward": [0, 0]}
    )
    model = ParametricDQN(spaces_for(log, parametric=True)).model
    states, actions = rng.uniform(-1, 1, (64, 1)), rng.uniform(-1, 1, (64, 2))
    for _ in range(300):
        loss = model.train_on_targets(states, actions, states[:, 0] + actions[:, 1])["loss"]
    assert loss < 0.01
    step = model.step([0.2], candidates=[[0, -0.5], [0, 0.5], [0, 0.9]], action_mask=[1, 1, 0])
    assert (step.action, step.value) == (1, pytest.approx(0.7, abs=0.15))


def test_td3_bc_moves_from_the_logged_action_towards_the_better_one():
    # With Q = 2 + a, the loss a^2 - Q / |Q| is stationary at 2 a (2 + a) = 1.
    action = np.linspace(-1, 1, 201)
    agent = trained(TD3BC, {"action": action, "reward": 2 + action}, 700, q_weight=1.0)
    best, _ = agent.model.action_value([0], deterministic=True)
    assert best[0] == pytest.approx(np.sqrt(1.5) - 1, abs=0.05)


def test_cloning_learns_the_logged_probabilities_and_exports_raw_features(tmp_path):
    log = {
        "city": ["Oslo"] * 4 + ["Bern"] * 4,
        "age": [30, 30, 30, 30, None, None, None, None],
        "action": ["call", "call", "call", "mail", "mail", "mail", "mail", "call"],
        "propensity": [0.75, 0.75, 0.75, 0.25] * 2,
        "reward": [1, 1, 1, 0] * 2,
    }
    agent = trained(BC, log, 300, batch_size=256)
    step = agent.model.step([[1, 30], [0, np.nan]], deterministic=True)
    np.testing.assert_allclose(np.exp(step.log_prob), 0.75, atol=0.03)
    assert step.value.tolist() == [0, 0]

    served = tf.saved_model.load(str(export_model(agent.model, tmp_path)))
    outputs = served.signatures["serving_default"](
        observation=tf.constant([[30], [np.nan]]), observation_city=tf.constant(["Oslo", "Bern"])
    )
    assert outputs["action_name"].numpy().tolist() == [b"call", b"mail"]

    # Another log, with its columns in another order and other codes for its categories.
    other = {name: [*log[name], None if name == "age" else log[name][-1]] for name in reversed(log)}
    other["city"][-1] = "Aa"
    ips = tfrl.ope(tfrl.read_log(other).select(range(8)), agent, resamples=20).estimates["ips"]
    assert ips.value == pytest.approx(1)
    sampled = tfrl.ope(log, agent, deterministic=False, resamples=20).estimates["ips"]
    assert sampled.value == pytest.approx(0.75, abs=0.03)


def test_the_export_ranks_lists_of_any_length_from_raw_features(tmp_path):
    items = [{"price": price, "kind": kind} for price in (100, 200) for kind in ("book", "film")]
    rows = [
        {
            "x": 0,
            "candidates": [a, b],
            "action": a,
            "reward": a["price"] / 100 + 2 * (a["kind"] == "film"),
        }
        for a in items
        for b in items
    ]
    agent = trained(ParametricDQN, rows, 300, penalty=0)
    rank = tf.saved_model.load(str(export_model(agent.model, tmp_path))).signatures["rank"]
    outputs = rank(
        observation_state=tf.zeros([2, 1]),
        candidates=tf.constant([[[100.0], [100], [200]]] * 2),
        candidates_kind=tf.constant([["book", "film", "book"]] * 2),
        action_mask=tf.constant([[True, True, True], [True, False, True]]),
    )
    np.testing.assert_allclose(outputs["scores"][0], [1, 3, 2], atol=0.05)
    assert outputs["ranking"].numpy().tolist() == [[1, 2, 0], [2, 0, -1]]


@pytest.mark.parametrize("expectile", [0.5, 0.8])
def test_iql_learns_the_expectile_and_the_weighted_policy_of_a_logs_actions(expectile):
    # Half of the actions pay 1, so V is the expectile, and advantages are +-1 deviation.
    log = {"action": [0, 1] * 5, "reward": [0, 1] * 5}
    model = trained(
        IQL, log, 400, expectile=expectile, inverse_temperature=1, tau=0.2, batch_size=512
    ).model
    assert model.action_value(np.zeros(1))[1] == pytest.approx(expectile, abs=0.02)
    odds = np.exp([-1, 1])
    np.testing.assert_allclose(
        model.predict_probabilities(np.zeros(1)), odds / odds.sum(), atol=0.02
    )


class Valve(gym.Env):
    """A switch and a dial. It pays best with the switch on and the dial at the observation."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Dict(on=gym.spaces.Discrete(2), dial=gym.spaces.Box(0, 1, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.uniform(0.2, 0.8, 1).astype(np.float32)
        return self.wanted, {}

    def step(self, action):
        return self.wanted, action["on"] - 4 * abs(action["dial"] - self.wanted)[0], True, False, {}


def test_iql_improves_on_a_log_of_mixed_actions_resumes_exports_and_goes_on_online(tmp_path):
    random = tfrl.A2C(tfrl.make_env(Valve).spaces, log_std_init=-0.5)
    log = tmp_path / "log.parquet"
    assert tfrl.evaluate(random, Valve, episodes=1000, deterministic=False, log=log).mean < -0.4
    options = {"data": log, "eval_every": 0, "progress": False}
    first = options | QUICK | {"schedule_steps": 400, "tau": 0.2, "inverse_temperature": 3}
    whole = tfrl.train("iql", updates=400, **first).agent
    tfrl.train("iql", updates=200, run_dir=tmp_path / "run", **first)
    resumed = tfrl.train(run_dir=tmp_path / "run", resume=True, updates=400, **options).agent
    np.testing.assert_equal(resumed.state_dict(), whole.state_dict())
    assert tfrl.evaluate(whole, Valve, episodes=100).mean > 0.75

    policy = tfrl.Policy.load(tfrl.export(resumed, tmp_path / "export"))
    action, _ = policy.action_value(np.float32([0.3]), deterministic=True)
    assert action["on"] == 1 and action["dial"] == pytest.approx(0.3, abs=0.1)

    online = {
        "init_from": tmp_path / "run",
        "prefill": log,
        "learning_starts": 100,
        "batch_size": 64,
    }
    run = tfrl.train("iql", Valve, steps=400, progress=False, **online)
    assert run.agent.optimizer.iterations.numpy() > 200
    assert tfrl.evaluate(run.agent, Valve, episodes=100).mean > 0.75
