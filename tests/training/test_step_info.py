"""`batch.info` holds each step's own numbers, however the environments are stepped."""

import functools

import numpy as np
import pytest

import tfrl
from tests.envs.toys import MODES, Counter, vector
from tests.multiagent.toy_games import Script
from tests.toy_envs import Walk
from tfrl.spaces.columns import batch_of

SMALL = {"hidden": (2,), "run_eagerly": True}


class Metered(Counter):
    """Its info follows its count. `odd` replaces the info of the second step."""

    def __init__(self, limit=3, odd=None):
        super().__init__(limit)
        self.odd = odd

    def info(self):
        if self.count == 2 and self.odd is not None:
            return self.odd
        return {"heat": 0.5 + self.count, "pump": {"is.on": self.count == 3}} if self.count else {}


def collected(envs, keys):
    with envs:
        agent = tfrl.A2C(envs.spaces, step_info=keys, rollout_length=8, **SMALL)
        return tfrl.Trainer(agent, envs).collect()


@pytest.mark.parametrize("backend", ["sync", "async", *MODES])
def test_each_step_has_its_own_numbers_and_filler_has_zero(backend):
    if backend in MODES:
        envs = tfrl.make_env(vector([functools.partial(Metered, n) for n in (2, 3)], backend))
    else:
        envs = tfrl.make_env(Metered, num_envs=2, env_backend=backend)
    batch = collected(envs, ["heat", "pump.is.on"])
    assert batch.done.any() and batch.valid.all() == (backend != "NEXT_STEP")
    assert {values.dtype for values in batch.info.values()} == {np.dtype(np.float32)}
    expected = {"heat": (0.5 + batch.reward) * batch.valid, "pump.is.on": batch.reward == 3}
    np.testing.assert_equal(batch.info, expected)


def test_envpool_counts_its_steps():
    pytest.importorskip("envpool")
    options = {"env_backend": "envpool", "env_kwargs": {"max_episode_steps": 3}}
    batch = collected(tfrl.make_env("CartPole-v1", num_envs=2, **options), ["elapsed_step"])
    assert batch.info["elapsed_step"].T.tolist() == [[1, 2, 3, 1, 2, 3, 1, 2]] * 2


@pytest.mark.parametrize("value", [None, "3", np.nan, 1e39, [1, 2], [1, [2]], {"of": 1}, "absent"])
def test_a_bad_value_names_the_key_the_environment_and_the_step(value):
    makers = iter([Metered(), Metered(odd={} if value == "absent" else {"heat": value})])
    fault = "without 'heat'" if value == "absent" else "'heat'.* is not one finite number"
    with pytest.raises(tfrl.EnvError, match=f"Environment 1 gave .*{fault}.* at step 4"):
        collected(tfrl.make_env(lambda: next(makers), num_envs=2), ["heat"])


def test_an_in_graph_environment_refuses():
    with pytest.raises(tfrl.UsageError, match="step_info .* in-graph environment has none"):
        collected(tfrl.make_env("CartPole-v1", env_backend="graph"), ["heat"])


def test_hindsights_copies_keep_the_real_steps_numbers():
    class Placed(Walk):
        def step(self, action):
            *outcome, _ = super().step(action)
            return *outcome, {"place": self.place}

    envs = tfrl.make_env(Placed)
    agent = tfrl.DQN(envs.spaces, hindsight=True, step_info=["place"], train_every=24, **SMALL)
    copies = batch_of(agent.spaces, tfrl.Trainer(agent, envs).collect().extras["hindsight"])
    assert copies.info["place"].any()
    np.testing.assert_equal(copies.info["place"], copies.next_observation["achieved_goal"][..., 0])


class Timed(Script):
    """No info before the first move, and none for `silent`."""

    silent = None

    def move(self, agent, action):
        super().move(agent, action)
        self.infos = {a: {} if a == self.silent else {"time": self.time} for a in self.agents}


def test_in_a_game_an_agents_step_has_the_info_of_its_next_turn():
    settings = SMALL | {"step_info": ["time"], "rollout_length": 5, "num_envs": 1, "steps": 5}
    settings |= {"eval_every": 0, "progress": False}
    batch = tfrl.train("a2c", Timed(), **settings).trainer.collect()["shared"]
    assert batch.info["time"].dtype == np.float32
    assert batch.info["time"][:2].T.tolist() == [[1, 4], [4, 5], [3, 0]]
    game = Timed()
    game.silent = "c"
    with pytest.raises(tfrl.EnvError, match=r"Game 0 gave c an info without 'time'.* at step 3"):
        tfrl.train("a2c", game, **settings)
