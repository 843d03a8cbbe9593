"""Relabelled goals, checked against what the environment itself did."""

import functools
import shutil
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import tfrl
from tests.envs.toys import Maze
from tests.toy_envs import Walk
from tfrl.models.inputs import POLICY_SCALE, NoiseSpec
from tfrl.spaces.columns import batch_of
from tfrl.training.collector import Collector
from tfrl.training.hindsight import HindsightCollector
from tfrl.training.rollouts import Rollouts, RolloutSpec

SMALL = {"hindsight": True, "hidden": (8,), "batch_size": 8, "train_every": 12, "num_envs": 2}
SMALL |= {"gradient_steps": 1, "learning_starts": 24, "progress": False, "eval_every": 0}


def stored_steps(agent):
    """The replay's columns as `[rows, environments and copies]`, and which hold a step."""
    state = agent.replay.state_dict()
    written = state.pop("written")
    held = np.arange(written.max())[:, None] < written
    return {
        k: v.reshape(*held.shape, -1) for k, v in state.items() if v.shape[:1] == (held.size,)
    }, held


def column(columns, side, key):
    return next(v for name, v in columns.items() if name.startswith(side) and key in name)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Walk, {}),
        (Walk, {"hindsight_goal": "final", "env_backend": "async"}),
        (lambda: SyncVectorEnv([Walk] * 2), {"hindsight_copies": 2}),
    ],
    ids=["future", "final-workers", "next-step-vector"],
)
def test_each_step_is_copied_with_goals_that_its_episode_went_on_to(env, settings):
    env = env() if "hindsight_copies" in settings else env
    agent = tfrl.train("dqn", env, steps=240, **SMALL, **settings).agent
    copies, is_final = agent.config.hindsight_copies, "hindsight_goal" in settings
    columns, held = stored_steps(agent)
    clock = column(columns, "current", "clock")[..., 0]
    reached, goal = (column(columns, "next", key)[..., 0] for key in ("achieved", "desired"))
    np.testing.assert_array_equal(column(columns, "current", "desired")[..., 0][held], goal[held])
    np.testing.assert_array_equal(columns["reward"][..., 0][held], -1.0 * (reached != goal)[held])
    np.testing.assert_array_equal(columns["terminated"][..., 0][held], (reached == goal)[held])
    assert agent.steps == 240

    distances = []
    for env in range(2):
        starts = np.flatnonzero(clock[held[:, env], env] == 0)
        for copy in range(2 + env * copies, 2 + (env + 1) * copies):
            # They lag behind by the episode under way, and by what is still queued.
            assert held[:, copy].sum() >= held[:, env].sum() - 2 * Walk.LIMIT
            for row in np.flatnonzero(held[:, copy]):
                assert reached[row, copy] == reached[row, env]
                end = min([*starts[starts > row], held[:, env].sum()])
                later = reached[end - 1 if is_final else row : end, env].tolist()
                distances.append(later.index(goal[row, copy]))
    assert is_final or {0, 1, 2} <= set(distances)


@pytest.mark.parametrize("algorithm", ["dqn", "sac"])
def test_a_run_with_a_wrapped_ring_and_encoded_goals_resumes_exactly(algorithm, tmp_path):
    class Copy(tfrl.Callback):
        def on_update(self, trainer, metrics):
            if trainer.agent.steps == 144:
                shutil.copytree(tmp_path / "whole", tmp_path / "killed")

    env = functools.partial(Walk, algorithm == "sac")
    settings = SMALL | {"buffer_size": 40, "checkpoint_every": 120, "steps": 240}
    settings |= {"encode": {"clock": "raw"}, "prioritized": algorithm == "dqn"}
    whole = tfrl.train(algorithm, env, run_dir=tmp_path / "whole", callbacks=Copy(), **settings)
    resumed = tfrl.train(env=env, run_dir=tmp_path / "killed", resume=True, progress=False)
    np.testing.assert_equal(resumed.agent.state_dict(), whole.agent.state_dict())
    assert len(whole.agent.replay) == 40 * 5


class WithoutRewards(Walk):
    @property
    def compute_reward(self):
        raise AttributeError


class Bonus(Walk):
    def step(self, action):
        observation, reward, arrived, *rest = super().step(action)
        return observation, reward + 10 * arrived, arrived, *rest


class BonusAndFuel(Bonus):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - 0.25 * action, *rest


class PaidByDistance(Walk):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, -abs(self.place - self.goal), *rest


class GoesOn(Walk):
    def step(self, action):
        observation, reward, _, *rest = super().step(action)
        return observation, reward, False, *rest


class NeedsInfo(Walk):
    def compute_reward(self, achieved, desired, info):
        return -info["cost"]


class FewGoals(Walk):
    observation_space = gymnasium.spaces.Dict(
        Walk.observation_space.spaces | {"desired_goal": gymnasium.spaces.MultiDiscrete([4])}
    )


class WholePlaces(Walk):
    """It stands on whole numbers, and is paid by its distance from a goal between them."""

    observation_space = gymnasium.spaces.Dict(
        Walk.observation_space.spaces | {"achieved_goal": gymnasium.spaces.Box(-9, 9, (1,), int)}
    )

    def _observe(self):
        return super()._observe() | {
            "achieved_goal": np.array([self.place]),
            "desired_goal": np.float32([0.5]),
        }

    def step(self, action):
        observation, _, _, truncated, info = super().step(action)
        return observation, -abs(self.place - 0.5), False, truncated, info

    def compute_reward(self, achieved, desired, info):
        return -abs(achieved - desired).sum()

    def compute_terminated(self, achieved, desired, info):
        return False


def test_goals_of_two_types_keep_their_fractions():
    agent = tfrl.train("dqn", WholePlaces, steps=48, **SMALL | {"learning_starts": 99}).agent
    columns, held = stored_steps(agent)
    reached, goal = (column(columns, "next", key)[held] for key in ("achieved", "desired"))
    np.testing.assert_array_equal(columns["reward"][held], -abs(reached - goal))
    assert {0.5, 1} <= set(goal[:, 0])


@pytest.mark.parametrize(
    ("env", "error", "message"),
    [
        ("CartPole-v1", tfrl.UsageError, "Dict observation whose achieved_goal and desired_goal"),
        (FewGoals, tfrl.UsageError, "cannot hold all of achieved_goal"),
        (WithoutRewards, tfrl.UsageError, "needs the environment's compute_reward"),
        (NeedsInfo, tfrl.EnvError, "only the keys in step_info.*KeyError.*cost"),
        (Bonus, tfrl.EnvError, "one was 10, where that gives -?0"),
        (BonusAndFuel, tfrl.EnvError, r"one was (10|9\.75), where that gives -?0"),
        (PaidByDistance, tfrl.EnvError, "not those of compute_reward"),
        (GoesOn, tfrl.EnvError, "go on after steps for which compute_terminated"),
    ],
)
def test_an_environment_that_cannot_be_relabelled_is_refused(env, error, message):
    with pytest.raises(error, match=message):
        collect(env, 400)


class RandomSteps(Collector):
    """Steps left or right at random, without a network."""

    num_envs, output_names = 1, ["action", f"{POLICY_SCALE}action", "log_prob"]

    def __init__(self, envs, steps, step_info=()):
        self.envs, self.steps_per_batch = envs, steps
        spec = RolloutSpec(steps, NoiseSpec(uniform=1, normal=0), 0, (), step_info)
        self._rollouts = Rollouts(envs, spec, np.random.default_rng(0), 0, 0)
        self._rng = np.random.default_rng(1)

    def act(self, inputs):
        return [self._rng.integers(2, size=1)] * 3

    def collect(self):
        return self._rollouts.collect(self, 0)[0]


def relabelling(collector):
    config = SimpleNamespace(hindsight_copies=4, hindsight_goal="future")
    agent = SimpleNamespace(spaces=collector.envs.spaces, seed=0, config=config)
    return HindsightCollector(agent, collector)


def collect(env, steps, step_info=()):
    """Random steps of one environment, and their copies as a batch `[T, k]`."""
    envs = tfrl.make_env(env)
    batch = relabelling(RandomSteps(envs, steps, step_info)).collect()
    return batch, batch_of(envs.spaces, batch.extras["hindsight"])


class Parking(Walk):
    """A crash at -2 ends the episode and costs 5, and a step to the right costs `fuel`."""

    fuel = 0

    def step(self, action):
        observation, reward, arrived, truncated, _ = super().step(action)
        crashed = self.place == -2
        cost = 5 * crashed + self.fuel * action
        return observation, reward - cost, arrived or crashed, truncated, {"cost": cost}


class ParkingWithoutEnds(Parking):
    @property
    def compute_terminated(self):
        raise AttributeError


class FuelInInfo(Parking):
    fuel = 0.25

    def compute_reward(self, achieved, desired, info):
        return super().compute_reward(achieved, desired, info) - info["cost"]


@pytest.mark.parametrize("scale", [1, 3])
@pytest.mark.parametrize("fuel", [0, 0.25])
@pytest.mark.parametrize("kind", [Parking, ParkingWithoutEnds])
def test_what_does_not_depend_on_the_goal_is_kept_from_the_real_step(kind, fuel, scale):
    def make():
        env = kind()
        env.fuel = fuel
        return gymnasium.wrappers.TransformReward(env, lambda reward: scale * reward)

    batch, copies = collect(make, 160)
    place, goal = (
        copies.next_observation[key][..., 0] for key in ("achieved_goal", "desired_goal")
    )
    expected = scale * (-1.0 * (place != goal) - 5 * (place == -2) - fuel * copies.action)
    np.testing.assert_array_equal(copies.reward[copies.valid], expected[copies.valid])
    ends = (place == goal) | (place == -2) if kind is Parking else batch.terminated & copies.valid
    np.testing.assert_array_equal(copies.terminated[copies.valid], ends[copies.valid])
    assert (place == -2).sum() > 40


def test_a_bonus_at_a_place_of_its_own_is_kept():
    class Coin(Walk):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward + 3 * (self.place == 2), *rest

    _, copies = collect(Coin, 400)
    place, goal = (copies.next_observation[key] for key in ("achieved_goal", "desired_goal"))
    expected = (3 * (place == 2) - 1.0 * (place != goal))[..., 0]
    np.testing.assert_array_equal(copies.reward[copies.valid], expected[copies.valid])


def test_the_goal_functions_get_the_numbers_of_step_info():
    _, copies = collect(FuelInInfo, 24, step_info=("cost",))
    missed = copies.next_observation["achieved_goal"] != copies.next_observation["desired_goal"]
    np.testing.assert_array_equal(copies.reward, -1.0 * missed[..., 0] - copies.info["cost"])


@pytest.mark.parametrize("backend", ["sync", "SyncVectorEnv", "AsyncVectorEnv"])
def test_relabelling_leaves_the_training_environment_untouched(backend):
    def goals(hindsight):
        options = {"context": "spawn"} if backend == "AsyncVectorEnv" and hindsight else {}
        kind = gymnasium.vector.AsyncVectorEnv if options else SyncVectorEnv
        with tfrl.make_env(Maze if backend == "sync" else kind([Maze], **options)) as envs:
            collector = relabelling(RandomSteps(envs, 7)) if hindsight else RandomSteps(envs, 7)
            return [collector.collect().next_observation["desired_goal"] for _ in range(30)]

    np.testing.assert_equal(goals(True), goals(False))
