import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.inputs.toys import ENCODE, JOB, TINY, Depot, scrambled
from tfrl.logs.decision_files import DecisionWriter
from tfrl.server.servable import Servable

PPO = {"num_envs": 2, "rollout_length": 8, "epochs": 1, "normalize_observations": True, **TINY}
QUIET = {"progress": False, "eval_episodes": 2}
OBSERVATIONS = [Depot().reset(seed=seed)[0] for seed in range(6)]
BATCH = {key: [one[key] for one in OBSERVATIONS] for key in OBSERVATIONS[0]}
BATCH["customer"] = {"id": [one["id"] for one in BATCH["customer"]]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("depot") / "run"
    options = {"encode": ENCODE, "steps": 32, "eval_every": 32, "checkpoint_every": 16}
    return tfrl.train("ppo", Depot, run_dir=folder, **options, **PPO, **QUIET)


def test_a_run_stores_its_choices_and_loads_with_them(run):
    loaded = tfrl.load(run.run_dir, which="last")
    assert loaded.config.encode["customer.id"] == "embed:2"
    expected = run.agent.model.predict_probabilities(BATCH)
    np.testing.assert_array_equal(loaded.model.predict_probabilities(BATCH), expected)
    jobs = [len(observation["jobs"]) for observation in OBSERVATIONS]
    assert tfrl.evaluate(loaded, Depot, episodes=6, deterministic=False).lengths.tolist() == jobs


def test_it_trains_on_the_fast_path(run):
    assert run.trainer.collector.actor.backend == "litert"
    (program,) = run.agent.compiler._programs.values()
    assert program.function._xla


def test_other_choices_are_refused_on_resuming_and_with_init_from(run):
    other = ENCODE | {"grid": "raw"}
    with pytest.raises(tfrl.UsageError, match="resuming cannot change"):
        tfrl.train("ppo", Depot, run_dir=run.run_dir, resume=True, encode=other)
    with pytest.raises(tfrl.UsageError, match="Leave encode out"):
        tfrl.train("ppo", Depot, init_from=run.run_dir, encode=other)


def test_init_from_hands_them_down(run):
    own = {"num_envs": 2, "rollout_length": 2, "learning_rate": 0, "steps": 4}
    child = tfrl.train("a2c", Depot, init_from=run.run_dir, **own, **QUIET).agent
    assert child.config.encode == run.agent.config.encode
    for ours, theirs in zip(child.model.embeddings, run.agent.model.embeddings, strict=True):
        np.testing.assert_array_equal(ours.table, theirs.table)


@pytest.mark.parametrize("format", ["saved_model", "litert", "onnx"])
def test_an_export_takes_observations_as_the_environment_gives_them(format, tmp_path):
    model = scrambled(tfrl.DQN(tfrl.make_env(Depot, encode=ENCODE).spaces, **TINY).model)
    export = tfrl.export(model, tmp_path / "export", format=format, epsilon=1.0)
    policy = tfrl.Policy.load(export)
    action, value = policy.action_value(BATCH, deterministic=True)
    expected = model.step(BATCH, deterministic=True)
    np.testing.assert_array_equal(action, expected.action)
    np.testing.assert_allclose(value, expected.value, 1e-3)

    two_jobs = OBSERVATIONS[0] | {"jobs": OBSERVATIONS[0]["jobs"][:2]}
    assert policy.predict(two_jobs)["probabilities"].tolist() == [0.5, 0.5, 0, 0]
    with pytest.raises(tfrl.UsageError, match="5 items, which is over its limit of 4"):
        policy.step(two_jobs | {"jobs": np.ones((5, 2))})
    with pytest.raises(tfrl.UsageError, match="jobs holds no item"):
        policy.step(two_jobs | {"jobs": ()})

    padded = policy.spaces.observation_layout.by_name(two_jobs)
    instance = {name: np.asarray(part).tolist() for name, part in padded.items()}
    Servable(export, DecisionWriter(tmp_path / "log")).predict("sample", [instance])
    served = tfrl.read_log(tmp_path / "log")
    assert served.propensity.tolist() == [0.5]
    assert served.schema.spaces["encode"] == model.spaces.encode


class Lookup(gym.Env):
    """Episodes of one step, in which both keys say the same."""

    observation_space = spaces.Dict(id=spaces.Discrete(6), leak=JOB)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.id = int(self.np_random.integers(6))
        return {"id": self.id, "leak": np.float32([self.id, 0])}, {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


def test_a_log_may_hold_a_key_that_is_ignored(tmp_path):
    expert = tfrl.DQN(tfrl.make_env(Lookup).spaces, hidden=())
    odd = np.arange(6) % 2
    expert.model.q_head.kernel.assign(np.r_[np.eye(2)[odd], np.zeros((2, 2))])
    tfrl.evaluate(expert, Lookup, episodes=40, log=tmp_path / "log.parquet")
    options = {"encode": "id=embed,leak=ignore", "learning_rate": 0.03, "hidden": (8,)}
    clone = tfrl.train("bc", data=tmp_path / "log.parquet", updates=100, **options, **QUIET).agent
    np.testing.assert_array_equal(
        clone.model.step({"id": range(6)}, deterministic=True).action, odd
    )


class RunsDry(Depot):
    def step(self, action):
        self.jobs = []
        return self._observe(), 0.0, False, False, {}


def test_an_empty_set_in_mid_episode_is_named(run):
    with pytest.raises(tfrl.EnvError, match="jobs holds no item.*End the episode there"):
        tfrl.Trainer(run.agent, tfrl.make_env(RunsDry, num_envs=2, encode=ENCODE)).train(steps=99)


def test_environments_that_were_built_without_the_choices_are_refused():
    envs = tfrl.make_env(Lookup, num_envs=8)
    with pytest.raises(tfrl.UsageError, match="Give both the same; make_env takes it too"):
        tfrl.train("ppo", envs, encode={"leak": "ignore"}, progress=False)


@pytest.mark.parametrize("algorithm", [tfrl.ParametricDQN, tfrl.GAIL])
def test_algorithms_with_a_flat_state_refuse_sets(algorithm):
    with pytest.raises(tfrl.UsageError, match="takes a flat state, and encode makes a set of jobs"):
        algorithm(tfrl.make_env(Depot, encode=ENCODE).spaces)
