import json
import os
import shutil
import signal
import sys

import gymnasium
import numpy as np
import pytest

import tfrl
from tests.envs.toys import Counter
from tests.training.logs import column
from tests.training.scripted import At
from tfrl.runs.archive import read_archive
from tfrl.runs.directory import RunDirectory

SMALL = {"hidden": (4,), "rollout_length": 6, "progress": False, "run_eagerly": True}


class FarAway(Counter):
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def observe(self):
        return super().observe() + 900


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    options = {"num_envs": 1, "normalize_observations": True, "eval_episodes": 1, **SMALL}
    folder = tmp_path_factory.mktemp("api") / "run"
    return tfrl.train("a2c", FarAway, steps=12, seed=1, run_dir=folder, **options)


@pytest.fixture
def run_dir(trained, tmp_path):
    return shutil.copytree(trained.run_dir, tmp_path / "run")


def edit(folder, **changes):
    description = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(description | changes))


def test_a_run_and_its_directory_agree(trained):
    assert trained.episodes.steps.tolist() == column(trained.run_dir, "episodes", "step")
    assert trained.episodes.returns.tolist() == [6] * 4
    assert column(trained.run_dir, "evaluations", "step") == [6, 12]
    assert (trained.run_dir / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_without_a_directory_nothing_is_written_and_an_instance_stays_open(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = Counter(100)
    env.close = lambda: pytest.fail("closed")
    run = tfrl.train("a2c", env, steps=6, eval_every=6, eval_episodes=1, **SMALL)
    assert (env.count, run.trainer.last_score) == (6, 5050)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_vector_environment_with_workers_survives_the_attempt_to_copy_it(caplog):
    env = gymnasium.vector.AsyncVectorEnv([Counter], shared_memory=False)
    try:
        run = tfrl.train("a2c", env, steps=6, eval_every=6, **SMALL)
    finally:
        env.close(terminate=True)
    assert run.episodes.returns.tolist() == [6] and "Give eval_env" in caplog.text


def test_a_loaded_policy_has_its_normaliser(trained):
    observations = np.array([[900], [901], [902]], np.float32)
    loaded = tfrl.load(trained.run_dir, which="last")
    got, expected = (
        agent.model.action_value(observations, deterministic=True)
        for agent in (loaded, trained.agent)
    )
    np.testing.assert_equal(got, expected)
    assert len(set(got[1])) == 3


def test_loading_and_evaluating_import_and_unpickle_nothing(run_dir, tmp_path, monkeypatch):
    (tmp_path / "named_in_the_run.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(f"pickle.{name}", lambda *_, **__: pytest.fail("unpickled"))
    edit(run_dir, env="named_in_the_run:Thing-v0", run={"wrappers": ["named_in_the_run:Wrap"]})
    assert tfrl.evaluate(tfrl.load(run_dir), FarAway, episodes=1).mean == 6
    with pytest.raises(tfrl.UsageError, match="--env=named_in_the_run:Thing-v0"):
        tfrl.train(run_dir=run_dir, resume=True)
    with pytest.raises(tfrl.UsageError, match="--wrappers="):
        tfrl.train(env=FarAway, run_dir=run_dir, resume=True)
    edit(run_dir, algorithm="named_in_the_run:Agent")
    with pytest.raises(tfrl.UsageError, match="Unknown algorithm"):
        tfrl.load(run_dir)
    assert "named_in_the_run" not in sys.modules


def test_a_run_is_never_overwritten(run_dir):
    before = files(run_dir)
    with pytest.raises(tfrl.UsageError, match="already holds a run"):
        tfrl.train("a2c", FarAway, run_dir=run_dir)
    with pytest.raises(tfrl.UsageError, match="gamma=0.99.*cannot change"):
        tfrl.train(env=FarAway, run_dir=run_dir, resume=True, gamma=0.5)
    with pytest.raises(tfrl.UsageError, match="action space of the run"):
        tfrl.train(env=Counter, run_dir=run_dir, resume=True)
    with RunDirectory(run_dir), pytest.raises(tfrl.UsageError, match="Another process"):
        tfrl.train(env=FarAway, run_dir=run_dir, resume=True, steps=99)
    assert files(run_dir) == before


def test_a_run_whose_checkpoints_were_deleted_does_not_start_again(run_dir):
    shutil.rmtree(run_dir / "checkpoints")
    before = files(run_dir)
    with pytest.raises(tfrl.UsageError, match="no checkpoint.*init_from"):
        tfrl.train(env=FarAway, run_dir=run_dir, resume=True)
    assert files(run_dir) == before


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_saves_an_extended_run_and_exits(run_dir, number, error, caplog):
    send = At(3, lambda: signal.raise_signal(number))
    with pytest.raises(error) as raised:
        tfrl.train(env=FarAway, run_dir=run_dir, resume=True, steps=60, callbacks=[send])
    assert getattr(raised.value, "code", 143) == 143
    assert read_archive(run_dir / "last.npz")["step"] == 18
    assert RunDirectory(run_dir).description()["steps"] == 60
    assert "stretch from 12 to 60" in caplog.text and "--resume" in caplog.text


def test_init_from_takes_the_best_weights(trained):
    options = {"learning_rate": 0, "normalize_observations": True, "num_envs": 1, **SMALL}
    run = tfrl.train("a2c", FarAway, steps=6, init_from=trained.run_dir, **options)
    got, stored = (agent.model.trainable_weights for agent in (run.agent, trained.use_best()))
    np.testing.assert_equal([x.numpy() for x in got], [x.numpy() for x in stored])


def test_a_damaged_policy_is_named_and_the_other_still_loads(run_dir):
    os.truncate(run_dir / "best.npz", 100)
    with pytest.raises(tfrl.StorageError, match=r"best\.npz is damaged"):
        tfrl.load(run_dir)
    assert isinstance(tfrl.load(run_dir, which="last"), tfrl.A2C)


def test_the_best_policy_is_never_replaced_on_another_measure(tmp_path):
    def paying(reward):
        env = gymnasium.make("Pendulum-v1", max_episode_steps=2)
        return gymnasium.wrappers.TransformReward(env, lambda _: reward)

    def train(folder, steps, **options):
        options |= {"env": lambda: paying(1.0), "run_dir": tmp_path / folder, "progress": False}
        return tfrl.train(steps=steps, **options).trainer

    first = {"algo": "a2c", "num_envs": 1, "hidden": (2,), "run_eagerly": True, "eval_episodes": 1}
    train("own", 5, eval_env=lambda: paying(-1.0), **first)
    with pytest.raises(tfrl.UsageError, match="your own eval_env"):
        train("own", 10, resume=True)

    # In the new environment the old best is worth 20 and not 2, and no later policy does better.
    assert train("added", 5, **first).best_score == 2
    trainer = train("added", 5, resume=True, eval_env=lambda: paying(10.0))
    assert (trainer.best_score, trainer.best_step) == (20, 5)
