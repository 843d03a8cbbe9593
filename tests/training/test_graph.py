import numpy as np
import pytest

import tfrl
from tests.envs.graph_toys import Broken, Counter
from tests.training.logs import untimed
from tfrl.training.evaluation import EvaluationResult

REPLAY = {"train_every": 8, "gradient_steps": 2, "learning_starts": 16, "batch_size": 8}
CASES = {
    "ppo-gru": ("PPO", Counter, {"rollout_length": 4, "epochs": 2, "recurrent": "gru"}),
    "dqn": ("DQN", Counter, REPLAY | {"epsilon_fraction": 1.0, "target_update_every": 20}),
    "ddpg-ou": ("DDPG", "Pendulum-v1", REPLAY | {"noise": "ou"}),
}


def make_trainer(algorithm, env, settings, **options):
    envs = tfrl.make_env(env, num_envs=2, env_backend="graph")
    shared = {"hidden": (8,), "learning_rate": 0.01, "learning_rate_schedule": "linear"}
    agent = getattr(tfrl, algorithm)(envs.spaces, seed=1, schedule_steps=64, **shared | settings)
    return tfrl.Trainer(agent, envs, **options)


class Metrics(tfrl.Callback):
    pause_every = None

    def __init__(self):
        self.rows = []

    def on_update(self, trainer, metrics):
        self.rows.append(metrics)


@pytest.mark.parametrize("case", CASES)
def test_fused_and_stepwise_make_the_same_updates(case):
    metrics = Metrics()
    fused, stepwise = make_trainer(*CASES[case], callbacks=[metrics]), make_trainer(*CASES[case])
    first = fused.agent.model.get_weights()
    fused.train(updates=7)
    for row in metrics.rows:
        assert stepwise.agent.train_on_batch(stepwise.collect()) == pytest.approx(row, 1e-3, 1e-5)
    ours, theirs = (trainer.agent.model.get_weights() for trainer in (fused, stepwise))
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)
    assert max(np.abs(a - b).max() for a, b in zip(first, ours, strict=True)) > 0.02
    assert (len(metrics.rows), fused.agent.steps, fused.collector.fused.traces) == (7, 56, 1)
    np.testing.assert_array_equal(fused.episodes.steps, stepwise.episodes.steps)
    np.testing.assert_array_equal(fused.episodes.returns, stepwise.episodes.returns)


@pytest.mark.parametrize(("ends_at", "counts"), [(9, [0, 1, 2]), (2, [0, 1])])
def test_a_batch_is_right_at_episode_ends(ends_at, counts):
    trainer = make_trainer("A2C", Counter(ends_at), {"rollout_length": 5, "recurrent": "gru"})
    batches = [trainer.collect() for _ in range(6)]
    batch = batches[0].map(lambda *parts: np.concatenate(parts), *batches[1:])
    count = np.tile(np.resize(counts, 30)[:, None], 2)
    np.testing.assert_array_equal(batch.observation["count"][..., 0], count)
    np.testing.assert_array_equal(batch.next_observation["count"][..., 0], count + 1)
    np.testing.assert_array_equal(batch.terminated, count + 1 == ends_at)
    np.testing.assert_array_equal(batch.truncated, count == 2)
    np.testing.assert_array_equal(batch.reward, batch.action - 1)
    np.testing.assert_array_equal(batch.action_mask.argmin(-1), count)
    np.testing.assert_array_equal(batch.next_action_mask.argmin(-1), (count + 1) % 3)
    np.testing.assert_array_equal(batch.state.any(-1), count > 0)
    np.testing.assert_allclose(np.exp(batch.log_prob), 0.5, atol=0.02)
    assert (batch.action != count).all()
    assert len(np.unique(batch.observation["luck"])) == 60
    sums = batch.reward.reshape(-1, len(counts), 2).sum(1)
    np.testing.assert_array_equal(trainer.episodes.returns, sums.ravel())


def test_held_noise_lasts_across_batches():
    settings = {"rollout_length": 4, "sde": True, "sde_every": 3}
    trainer = make_trainer("A2C", "MountainCarContinuous-v0", settings)
    action = np.concatenate([trainer.collect().action for _ in range(3)])[:, 0, 0].reshape(4, 3)
    # The car barely moves in three steps, so its action changes only with the noise.
    assert np.ptp(action, axis=1).max() < 0.1 * np.ptp(action[:, 0])


def test_a_resumed_run_equals_one_in_other_calls(tmp_path):
    settings = {"env_backend": "graph", "num_envs": 2, "hidden": (8,), "progress": False}
    settings |= {"schedule_steps": 200, "log_every": 50, "eval_every": 100, "eval_episodes": 2}
    whole = tfrl.train("a2c", Counter, steps=200, run_dir=tmp_path / "a", **settings)

    class Interrupt(tfrl.Callback):
        def on_update(self, trainer, metrics):
            if trainer.agent.steps == 70:
                trainer.stop(interrupt=True)

    tfrl.train(
        "a2c", Counter, steps=200, run_dir=tmp_path / "b", callbacks=[Interrupt()], **settings
    )
    resumed = tfrl.train(env=Counter, run_dir=tmp_path / "b", resume=True, progress=False)
    for one, other in zip(whole.agent.model.weights, resumed.agent.model.weights, strict=True):
        np.testing.assert_array_equal(one.numpy(), other.numpy())
    assert [step for step, _ in whole.trainer.evaluations] == [100, 200]
    for name in ("metrics", "episodes", "evaluations"):
        assert untimed(tmp_path / "a", name) == untimed(tmp_path / "b", name)


def test_a_policy_from_the_graph_scores_the_same_in_gymnasium():
    run = tfrl.train("ppo", "CartPole-v1", env_backend="graph", progress=False)
    in_graph = tfrl.make_env("CartPole-v1", num_envs=20, env_backend="graph")
    scores = [tfrl.evaluate(run.agent, env, episodes=20).mean for env in (in_graph, "CartPole-v1")]
    assert scores[0] > 400
    assert scores[1] == pytest.approx(scores[0], rel=0.1)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan", "a reward that is not finite, between steps 1 and 10"),
        ("shape", r"reward has shape \(2, 1\), not \(2,\)"),
        ("state", "step returned the state"),
        ("count", r"must return \(state, reward, terminated\)"),
    ],
)
def test_a_broken_environment_is_named(fault, message):
    with pytest.raises(tfrl.EnvError, match=message):
        make_trainer("A2C", Broken(fault), {"run_eagerly": fault == "nan"}).train(updates=1)


@pytest.mark.parametrize(
    ("backend", "expected"),
    [
        ("sync", {"environment": 12, "compiling": 10, "updating": 20, "evaluation": 100}),
        ("graph", {"compiling": 10, "fused": 20, "evaluation": 100}),
    ],
)
def test_time_is_charged_to_its_phase(backend, expected, monkeypatch):
    now = [0.0]

    def costs(seconds, function):
        def slowed(*arguments):
            now[0] += seconds
            return function(*arguments)

        return slowed

    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    envs = tfrl.make_env("CartPole-v1", num_envs=2, env_backend=backend)
    agent = tfrl.A2C(envs.spaces, hidden=(), rollout_length=4, run_eagerly=True)
    logger = Metrics()
    envs.step, agent.finish_update = costs(1, envs.step), costs(10, agent.finish_update)
    logger.on_update = costs(1000, logger.on_update)
    evaluator = costs(100, lambda: EvaluationResult(np.ones(1), np.ones(1)))
    trainer = tfrl.Trainer(agent, envs, callbacks=[logger], evaluator=evaluator)
    trainer.train(updates=3)
    assert {k: v for k, v in trainer.time_spent.items() if v} == expected | {"logging": 3000}
    assert trainer.seconds == now[0]
