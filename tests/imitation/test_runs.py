"""Demonstrations through `tfrl.train`: their sources, resuming, warm starts and refusals."""

import contextlib
import csv
import logging

import numpy as np
import pytest

import tfrl
from tfrl.cli import train
from tfrl.runs.planning import new_plan
from tfrl.runs.request import Request
from tfrl.runs.tasks.environment import EnvironmentTask

TINY = {
    "num_envs": 1,
    "rollout_length": 8,
    "epochs": 1,
    "hidden": (4,),
    "discriminator_updates": 1,
    "discriminator_hidden": (),
    "run_eagerly": True,
    "eval_every": 0,
}


def archive(path, lengths=(5, 7, 6), size=4, actions=None):
    """In the layout of Stable-Baselines. By default the action is the first feature's sign."""
    obs = np.random.default_rng(0).normal(size=(sum(lengths), size))
    starts = np.isin(np.arange(len(obs)), np.cumsum([0, *lengths]))
    actions = 1 * (obs[:, :1] > 0) if actions is None else actions(obs)
    np.savez(path, obs=obs, actions=actions, episode_starts=starts)
    return path


def expert_of(env, **settings):
    plan = new_plan(Request.of(algo="gail", env=env, preset="none", **settings), is_stored=False)
    with contextlib.ExitStack() as cleanup:
        return EnvironmentTask(plan, cleanup, None).learner_options["demos"]


def test_the_environments_time_limit_tells_cut_episodes_from_ended_ones(tmp_path, caplog):
    def ended(lengths, **settings):
        log = expert_of("CartPole-v1", demos=archive(tmp_path / "a.npz", lengths), **settings)
        return log.terminated[np.cumsum(log.lengths) - 1].tolist()

    assert ended([500, 9]) == [False, True]
    assert ended([9, 8, 500], demo_episodes=2) == [True, True]
    assert ended([9, 8], env_kwargs={"max_episode_steps": 9}) == [False, True]
    assert ended([200, 200], time_limit=200) == [False, False]
    assert "set time_limit" not in caplog.text
    assert ended([200, 200]) == [True, True]
    assert "2 demonstrations end at step 200" in caplog.text


def test_the_command_trains_and_resumes_only_on_the_same_demonstrations(tmp_path, monkeypatch):
    logger = logging.getLogger("tfrl")
    for name in ("handlers", "level", "propagate"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "1")
    demos, run = archive(tmp_path / "a.npz"), tmp_path / "run"
    tiny = [
        f"--{k}={','.join(map(str, v)) if isinstance(v, tuple) else v}" for k, v in TINY.items()
    ]
    flags = ["--algo=gail", "--env=CartPole-v1", f"--demos={demos}", "--demo_episodes=2"]
    with pytest.raises(SystemExit) as ending:
        train.main([*flags, *tiny, "--steps=40", f"--run_dir={run}"])
    train.FLAGS.unparse_flags()
    assert ending.value.code == 0
    (row,) = csv.DictReader((run / "metrics.csv").read_text().splitlines())
    assert float(row["true_reward"]) == 1 and float(row["train_return"]) >= 8
    assert (run / "curve.png").is_file()

    moved, again = demos.rename(tmp_path / "b.npz"), {"resume": True, "progress": False}
    assert tfrl.load(run).model.action_value(np.zeros(4))[0] in (0, 1)
    for given, message in (
        ({}, "a.npz, which is gone. Give its new place with --demos"),
        ({"demos": archive(tmp_path / "c.npz", (6, 6, 6))}, "has changed since the run began"),
        ({"demos": moved, "demo_episodes": 3}, "cannot change demo_episodes"),
    ):
        with pytest.raises(tfrl.UsageError, match=message):
            tfrl.train(run_dir=run, steps=48, **again, **given)
    assert tfrl.train(run_dir=run, steps=48, demos=moved, **again).agent.updates == 6
    assert tfrl.train(run_dir=run, steps=56, **again).agent.updates == 7


def test_a_policys_logged_episodes_are_demonstrations_as_a_path_or_an_object(tmp_path):
    expert = tfrl.PPO(tfrl.make_env("CartPole-v1").spaces, hidden=(), run_eagerly=True)
    played = tfrl.evaluate(expert, "CartPole-v1", episodes=3, max_steps=20, log=tmp_path / "a.csv")
    log = expert_of("CartPole-v1", demos=tmp_path / "a.csv", demo_episodes=2)
    assert log.lengths.tolist() == played.lengths[:2].tolist()
    options = {"run_dir": tmp_path / "run", "progress": False}
    tfrl.train("gail", "CartPole-v1", demos=log, steps=8, **options, **TINY)
    with pytest.raises(tfrl.UsageError, match="Hand it in again with demos="):
        tfrl.train(resume=True, steps=16, **options)
    assert tfrl.train(resume=True, steps=16, demos=log, **options).agent.updates == 2


def test_cloning_uses_the_first_demonstrations_and_warm_starts_the_others(tmp_path):
    def torque(obs):
        return np.where(np.arange(len(obs))[:, None] < 100, 1.5, -1.5) * np.tanh(obs[:, :1])

    demos = archive(tmp_path / "a.npz", [50] * 6, 3, torque)
    shared = {"env": "Pendulum-v1", "hidden": (4,), "eval_every": 0, "progress": False}
    options = {"demo_episodes": 2, "updates": 300, "learning_rate": 0.03}
    clone = tfrl.train("bc", demos=demos, run_dir=tmp_path / "bc", **options, **shared).agent
    states = np.float32([[-1, 0, 0], [0.5, 0, 0]])
    action, _ = clone.model.action_value(states, deterministic=True)
    np.testing.assert_allclose(action, 1.5 * np.tanh(states[:, :1]), atol=0.1)

    # The presets of ppo and trpo explore with sde, which the clone lacks.
    frozen = {"num_envs": 1, "rollout_length": 2, "learning_rate": 0, "run_eagerly": True}
    frozen["normalize_observations"] = False
    for algorithm, own in (
        ("ppo", {"epochs": 1}),
        ("trpo", {"max_kl": 1e-12, "cg_steps": 1, "critic_epochs": 1}),
        ("gail", {"epochs": 1, "discriminator_updates": 1, "demos": demos}),
    ):
        run = tfrl.train(algorithm, steps=2, init_from=tmp_path / "bc", **shared, **frozen, **own)
        started, _ = run.agent.model.action_value(states, deterministic=True)
        np.testing.assert_allclose(started, action, atol=1e-3)


@pytest.mark.parametrize("algorithm", ["gail", "bc"])
@pytest.mark.parametrize(
    ("env", "size", "actions", "message"),
    [
        ("Pendulum-v1", 4, None, r"shape \(4,\), but the observations have \(3,\)"),
        ("Pendulum-v1", 3, lambda obs: obs[:, :2], r"shape \(2,\), but the action space .*\(1,\)"),
        ("CartPole-v1", 4, lambda obs: np.full(len(obs), 2), r"are 2, but .* Discrete\(2\)"),
    ],
)
def test_a_mismatch_names_both_shapes(tmp_path, algorithm, env, size, actions, message):
    demos = archive(tmp_path / "a.npz", size=size, actions=actions)
    with pytest.raises(tfrl.UsageError, match=message):
        tfrl.train(algorithm, env, demos=demos, hidden=(), eval_every=0, run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("gail", {}, "gail needs demonstrations: --demos"),
        ("gail", {"data": "a.npz"}, "gail needs demonstrations: --demos"),
        ("gail", {"demos": "missing.npz"}, "Cannot read .*missing.npz"),
        ("gail", {"demos": "a.npz", "gamma": 1}, "gamma below 1"),
        ("gail", {"demos": "a.npz", "clip_rewards": 1}, "takes no clip_rewards"),
        ("gail", {"demos": "a.npz", "generator": "sac"}, "generator must be one of ppo, trpo"),
        ("ppo", {"demos": "a.npz"}, "Use gail or bc"),
        ("bc", {}, "--algo=bc --demos"),
        ("bc", {"demos": "a.npz", "data": "b.npz"}, "either data or demos"),
        ("bc", {"demos": {"obs": np.zeros((1, 4)), "episode_starts": [1]}}, "has no actions"),
    ],
)
def test_mistakes_are_refused(algorithm, settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        tfrl.train(algorithm, "CartPole-v1", **settings)
