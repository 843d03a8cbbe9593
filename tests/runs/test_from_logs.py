"""Runs from a log, through `tfrl.train`, run directories and the commands."""

import csv
import json

import numpy as np
import pandas as pd
import pytest

import tfrl
from examples.recommender import Shop
from tests.cli.commands import call
from tfrl.cli import ope, train
from tfrl.estimators.held_out import HeldOutSelection
from tfrl.training.evaluation import EvaluationResult

SMALL = {"hidden": (16,), "batch_size": 32, "learning_rate": 0.02, "progress": False}


@pytest.fixture
def data(tmp_path):
    """A bandit log of a uniform policy. The right offer depends on the user's plan."""
    rng = np.random.default_rng(0)
    plan, action = rng.choice(["free", "pro"], 400), rng.choice(["ad", "tip"], 400)
    reward = 1.0 * ((plan == "free") == (action == "ad"))
    frame = pd.DataFrame({"plan": plan, "action": action, "propensity": 0.5, "reward": reward})
    frame.to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


def test_the_commands_train_and_estimate_without_an_environment(data, tmp_path, capfd):
    run = tmp_path / "run"
    flags = ["--updates=150", "--eval_every=75", "--learning_rate=0.02", f"--run_dir={run}"]
    assert call(train, capfd, "--algo=cql", f"--data={data}", *flags)[0] == 0
    rows = list(csv.DictReader((run / "evaluations.csv").read_text().splitlines()))
    assert [row["step"] for row in rows] == ["75", "150"]
    assert float(rows[-1]["snips"]) == pytest.approx(1)
    status, out, _ = call(ope, capfd, f"--data={data}", f"--policy={run}", "--json")
    assert status == 0
    result = json.loads(out)
    assert result["estimates"]["dr"]["value"] == pytest.approx(1, abs=0.01)
    assert result["logged"]["high"] < 0.6


class Interrupt(tfrl.Callback):
    def on_update(self, trainer, metrics):
        if trainer.agent.updates == 15:
            trainer.stop(interrupt=True)


def test_a_resumed_run_equals_an_uninterrupted_one_and_needs_the_same_log(data, tmp_path):
    options = {"data": data, "updates": 40, "eval_every": 10, "dropout": 0.2, **SMALL}
    whole = tfrl.train("parametric_dqn", **options)
    tfrl.train("parametric_dqn", run_dir=tmp_path / "run", callbacks=[Interrupt()], **options)
    resumed = tfrl.train(run_dir=tmp_path / "run", resume=True, progress=False)
    for ours, theirs in zip(resumed.agent.model.weights, whole.agent.model.weights, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert (resumed.agent.updates, resumed.trainer.best_step) == (40, whole.trainer.best_step)
    data.write_text(data.read_text() + "pro,ad,0.5,0.0\n")
    with pytest.raises(tfrl.UsageError, match="has changed since the run began"):
        tfrl.train(run_dir=tmp_path / "run", resume=True, updates=50)


def test_cloning_stops_when_it_overfits_and_ppo_starts_from_it(tmp_path):
    rng = np.random.default_rng(0)
    log = {"state": rng.normal(100, 5, (60, 4)), "action": rng.integers(2, size=60)}
    options = {"learning_rate": 0.01, "held_out": 0.5, "eval_every": 20, "progress": False}
    run = tfrl.train("bc", data=log, updates=2000, run_dir=tmp_path / "bc", **options)
    assert run.agent.updates == run.trainer.best_step + 3 * 20 < 2000

    frozen = {"learning_rate": 0, "num_envs": 1, "rollout_length": 8, "epochs": 1, "preset": "none"}
    frozen["normalize_observations"] = False
    ppo = tfrl.train(
        "ppo", "CartPole-v1", steps=8, init_from=tmp_path / "bc", progress=False, **frozen
    )
    steps = [a.model.step(log["state"], deterministic=True) for a in (ppo.agent, run.use_best())]
    np.testing.assert_allclose(steps[0].log_prob, steps[1].log_prob, atol=1e-6)


def test_the_best_is_the_latest_policy_that_is_not_clearly_worse():
    selection, picked = HeldOutSelection(None, patience=None), []
    for step, value in enumerate([5.0, 4.5, 3.8, 6.0]):
        result = EvaluationResult(np.array([value]), np.ones(1), {"high": value + 1})
        picked.append(step if selection.is_best(result) else picked[-1])
        selection.on_evaluation(None, result)
    assert picked == [0, 1, 1, 3]


def test_logged_episodes_carry_the_policy_s_own_propensities(tmp_path):
    agent = tfrl.ParametricDQN(tfrl.make_env(Shop).spaces, final_epsilon=0.3)
    played = tfrl.evaluate(agent, Shop, episodes=45, deterministic=False, log=tmp_path / "a.jsonl")
    log = tfrl.read_log(tmp_path / "a.jsonl")
    np.testing.assert_allclose(log.returns, played.returns)
    taste, item = log.observation, log.action_table[log.action]
    np.testing.assert_allclose(
        log.reward, 1 + (taste * item[:, :2]).sum(1) + 0.3 * item[:, 2], atol=1e-5
    )
    result = tfrl.ope(log, agent, deterministic=False, resamples=20)
    assert result.effective_sample_size == pytest.approx(45)
    assert result.estimates["ips"].value == pytest.approx(played.mean, rel=1e-4)


def test_parametric_dqn_learns_online_from_an_environment_s_candidates():
    online = {"learning_starts": 200, "gamma": 0, "num_envs": 8, **SMALL, "hidden": (32, 32)}
    agent = tfrl.train("parametric_dqn", Shop, steps=3200, **online).agent
    items = [[-0.8, 0, 0], [0.8, 0, 0]]
    step = agent.model.step([[0.9, 0], [-0.9, 0]], candidates=[items, items], deterministic=True)
    assert step.action.tolist() == [1, 0]
    np.testing.assert_allclose(step.value, 1.72, atol=0.2)


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        ("ppo", {}, "ppo needs an environment"),
        ("dqn", {"n_step": 3}, "From a log, n_step must be 1"),
        ("td3_bc", {}, "needs Box actions"),
        ("cql", {"env": "CartPole-v1"}, r"have the shape \(1,\), but the observations have \(4,\)"),
    ],
)
def test_a_log_that_does_not_fit_is_refused(data, algorithm, options, message):
    with pytest.raises(tfrl.UsageError, match=message):
        tfrl.train(algorithm, data=data, updates=1, **options)
