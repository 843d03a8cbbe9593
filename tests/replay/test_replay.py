"""The replay against a plain list of the steps that it was given."""

import re

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as gym
from hypothesis import given, settings
from hypothesis import strategies as st

from tfrl.configs.agent import OffPolicyConfig
from tfrl.errors import UsageError
from tfrl.ops.control import fold, repeat
from tfrl.replay.buffer import Replay
from tfrl.replay.sources import ReplaySource
from tfrl.replay.sum_tree import SumTree
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import map_structure

COUNTER = Spaces(gym.Box(0, np.inf, (1,)), gym.Discrete(2))
ATARI = Spaces(gym.Box(0, 255, (4, 84, 84), np.uint8), gym.Discrete(6), frame_stack=4)
SEED = np.array([1, 2])
GAMMA = 0.5


def counted(counts, rewards, *, terminated=(), truncated=(), filler=()):
    """Steps of one environment whose observation is a count; the keywords list step numbers."""
    counts, steps = np.array(counts, np.float32)[:, None, None], np.arange(len(counts))[:, None]
    return Batch(
        observation=counts,
        action=np.zeros_like(steps, np.int32),
        reward=np.array(rewards, np.float32)[:, None],
        next_observation=counts + 1,
        terminated=np.isin(steps, terminated),
        truncated=np.isin(steps, truncated),
        valid=~np.isin(steps, filler),
        log_prob=np.zeros_like(steps, np.float32),
    )


def targets(replay):
    """Every distinct (observation, reward, discount, next observation) that `replay` gives."""
    sample = replay.sample(500, seed=SEED)
    columns = (
        sample.observation[:, 0],
        sample.reward,
        sample.discount,
        sample.next_observation[:, 0],
    )
    return set(map(tuple, np.stack(columns, 1).tolist()))


def test_returns_do_not_cross_a_truncation():
    replay = Replay(COUNTER, 10, n_step=3, gamma=GAMMA)
    replay.push(counted([0, 1, 2, 3], [1, 1, 100, 100], truncated=[1], terminated=[3]))
    assert targets(replay) == {(0, 1.5, 0.25, 2), (1, 1, 0.5, 2), (2, 150, 0, 4), (3, 100, 0, 4)}


def test_returns_do_not_cross_a_reset_that_no_flag_announced():
    replay = Replay(COUNTER, 10, n_step=3, gamma=GAMMA)
    replay.push(counted([4], [1]))
    replay.push(counted([0], [100]))
    assert targets(replay) == {(4, 1, 0.5, 5), (0, 100, 0.5, 1)}


def test_returns_do_not_wrap_from_the_newest_step_to_the_oldest():
    replay = Replay(COUNTER, 2, n_step=3, gamma=GAMMA)
    replay.push(counted(range(5), [1, 2, 4, 100, 16]))
    assert targets(replay) == {(3, 108, 0.25, 5), (4, 16, 0.5, 5)}


@pytest.mark.parametrize("alpha", [None, 1.0])
def test_last_next_observation_is_the_limit_and_the_filler_is_dropped(alpha):
    replay = Replay(COUNTER, 10, gamma=GAMMA, priority_alpha=alpha)
    replay.push(counted([0, 1, 2, 3, 0], [1, 1, 1, 99, 1], truncated=[2], filler=[3]))
    assert len(replay) == 4
    assert replay.ready_for(4)
    assert not replay.ready_for(5)
    assert targets(replay) == {(0, 1, 0.5, 1), (1, 1, 0.5, 2), (2, 1, 0.5, 3)}


class Stream:
    """Random episodes of several environments. A step's action is its number in `steps`."""

    def __init__(self, seed, width, stack, ending):
        self.rng, self.stack, self.ending = np.random.default_rng(seed), stack, ending
        parts = {"image": gym.Box(0, 255, (stack, 2, 3), np.uint8), "x": gym.Box(0, 1, (2,))}
        action = gym.Dict({"number": gym.Box(0, np.inf, ()), "choice": gym.Discrete(3)})
        self.spaces = Spaces(gym.Dict(parts), action, masked=True, frame_stack=stack)
        self.steps, self.histories = [], [[] for _ in range(width)]
        self.now = [self.observe() for _ in range(width)]
        self.filler_due = [False] * width

    def observe(self, before=None):
        image = self.rng.integers(0, 256, (self.stack, 2, 3), np.uint8)
        if before is not None:
            image[:-1] = before["image"][1:]
        return {"image": image, "x": self.rng.random(2, np.float32)}

    def step(self, env):
        valid = not self.filler_due[env]
        ends, is_final = valid and self.rng.random() < self.ending, self.rng.random() < 0.5
        step = Batch(
            observation=self.now[env],
            action={"number": np.float32(len(self.steps)), "choice": np.int32(len(self.steps) % 3)},
            reward=np.float32(self.rng.normal()),
            next_observation=self.observe(self.now[env] if valid else None),
            terminated=np.bool_(ends and is_final),
            truncated=np.bool_(ends and not is_final),
            valid=np.bool_(valid),
            log_prob=np.float32(-self.rng.random()),
            action_mask=self.rng.random(3) < 0.5,
            next_action_mask=self.rng.random(3) < 0.5,
            extras={"probs": self.rng.random(3, np.float32)},
        )
        self.filler_due[env] = ends and self.rng.random() < 0.5
        self.now[env] = self.observe() if ends else step.next_observation
        if valid:
            self.histories[env].append(len(self.steps))
        self.steps.append(step)
        return step

    def batch(self, length):
        def stack(items):
            return items[0].map(lambda *parts: np.stack(parts), *items[1:])

        return stack([stack([self.step(e) for e in range(len(self.now))]) for _ in range(length)])

    def following(self, number):
        history = next(history for history in self.histories if number in history)
        return [self.steps[later] for later in history[history.index(number) :]]

    def check(self, sample, n_step):
        """Compares each sampled transition with the steps; returns the numbers that appeared."""
        sample = map_structure(np.asarray, sample)
        numbers, rows = np.unique(sample.action["number"].astype(int), return_index=True)
        for number, row in zip(numbers, rows, strict=True):
            ours = map_structure(lambda part, row=row: part[row], sample)
            first, reward, discount = self.steps[number], 0.0, 1.0
            for last in self.following(number)[:n_step]:
                reward, discount = reward + discount * last.reward, discount * GAMMA
                if last.done:
                    break
            assert ours.reward == pytest.approx(reward, abs=1e-5)
            assert ours.discount == (0 if last.terminated else discount)
            np.testing.assert_equal(
                (ours.observation, ours.action, ours.action_mask),
                (first.observation, first.action, first.action_mask),
            )
            np.testing.assert_equal(
                (ours.next_observation, ours.next_action_mask),
                (last.next_observation, last.next_action_mask),
            )
        return set(numbers.tolist())


def check_against_list(seed, width, rows, length, stack, n_step, ending, alpha, compile=None):
    stream = Stream(seed, width, stack, ending)
    options = {"num_envs": width, "n_step": n_step, "gamma": GAMMA, "priority_alpha": alpha}
    replay = Replay(stream.spaces, rows * width, **options)

    def push_and_sample(fields):
        replay.push(Batch(**fields))
        return replay.sample(1000, seed=SEED)

    run = compile(push_and_sample) if compile else push_and_sample
    for _ in range(4):
        seen = stream.check(run(stream.batch(length).fields()), n_step)
        assert len(seen) == len(replay)
        for history in stream.histories:
            kept = len(seen & set(history))
            # Every step of a one-step episode takes a whole stack of frames and one more.
            least = rows if ending == 0 else max(rows // (stack + 1), 1)
            assert min(least, len(history)) <= kept <= rows
            assert seen >= set(history[-kept:])


@settings(max_examples=20)
@given(
    seed=st.integers(0, 1000),
    width=st.integers(1, 3),
    rows=st.integers(1, 14),
    length=st.integers(1, 12),
    stack=st.sampled_from([1, 2, 4]),
    n_step=st.integers(1, 4),
    ending=st.sampled_from([0.2, 0.6, 1.0, 0.0]),
    alpha=st.sampled_from([0.6, None]),
)
def test_replay_holds_exactly_the_newest_steps(**case):
    check_against_list(**case)


@pytest.mark.parametrize(("xla", "alpha"), [(True, None), (True, 0.6), (False, 0.6)])
def test_compiled_replay_holds_the_same(xla, alpha):
    def compile(function):
        return tf.function(function, jit_compile=xla, autograph=False)

    check_against_list(0, 2, 12, 7, 4, 3, 0.5, alpha, compile)


def test_xla_updates_a_large_replay_in_place():
    stream = Stream(0, 1, 2, 0.1)
    replay = Replay(stream.spaces, 100_000, n_step=2, priority_alpha=0.6)

    def learn(number):
        sample = replay.sample(8, seed=fold(tf.constant(SEED), number))
        replay.update_priorities(sample.index, sample.reward)
        return {"pixel": sample.next_observation["image"][0, 0, 0, 0], "weight": sample.weight[0]}

    @tf.function(jit_compile=True, autograph=False)
    def burst(fields):
        replay.push(Batch(**fields))
        return repeat(learn, replay.size())

    fields = stream.batch(4).map(tf.constant).fields()
    program = burst.experimental_get_compiler_ir(fields)(stage="optimized_hlo")
    copied = [int(rows) for rows in re.findall(r"= \w+\[(\d+)\S* copy\(", program)]
    assert "[100001]" in program
    assert max(copied, default=0) < 1000


def test_environments_of_unequal_fill_are_sampled_by_step():
    replay = Replay(COUNTER, 20, num_envs=2)
    left, right = counted([0, 1, 2], [0] * 3), counted([3, 4, 5], [0] * 3, filler=[1, 2])
    replay.push(left.map(lambda a, b: np.concatenate([a, b], 1), right))
    np.testing.assert_allclose(shares(replay), [0.25] * 4, atol=0.015)


def shares(replay, draws=20_000):
    drawn = replay.sample(draws, seed=SEED).observation.numpy().astype(int)
    return np.bincount(drawn.ravel()) / draws


def test_both_of_two_prioritised_items_appear_in_proportion():
    replay = Replay(COUNTER, 2, priority_alpha=1.0)
    replay.push(counted([0, 1], [0, 0]))
    replay.update_priorities([0, 1], [3.0, 1.0])
    np.testing.assert_allclose(shares(replay, 1000), [0.75, 0.25], atol=0.04)


def test_a_new_item_gets_the_highest_priority():
    replay = Replay(COUNTER, 10, priority_alpha=0.5)
    replay.push(counted([0, 1], [0, 0]))
    replay.update_priorities([0], [100.0])
    replay.push(counted([2], [0]))
    np.testing.assert_allclose(shares(replay), np.array([10, 1, 10]) / 21, atol=0.015)


def test_importance_weights_follow_the_paper():
    replay, errors = Replay(COUNTER, 4, priority_alpha=0.6), np.array([0.5, -2, 4, 1])
    replay.push(counted(range(4), [0] * 4))
    replay.update_priorities(range(4), errors)
    sample = replay.sample(200, seed=SEED, beta=0.4)
    chance = np.abs(errors) ** 0.6 / np.sum(np.abs(errors) ** 0.6)
    weight = (4 * chance) ** -0.4
    np.testing.assert_allclose(sample.weight, (weight / weight.max())[sample.index], rtol=1e-5)


def test_zero_or_broken_priorities_leave_sampling_intact():
    replay = Replay(COUNTER, 3, priority_alpha=0.1)
    replay.push(counted(range(3), [0] * 3))
    replay.update_priorities([0, 1, 2], [0, np.nan, np.inf])
    assert (shares(replay) > 0.05).tolist() == [True] * 3
    assert np.isfinite(replay.sample(50, seed=SEED).weight).all()


def test_a_late_priority_does_not_revive_a_transition_without_frames():
    stream = Stream(0, 1, 4, 1.0)
    replay = Replay(stream.spaces, 20, gamma=GAMMA, priority_alpha=1.0)
    replay.push(stream.batch(1))
    early = replay.sample(1, seed=SEED)
    replay.push(stream.batch(15))
    replay.update_priorities(early.index, [100.0])
    assert 0 not in stream.check(replay.sample(200, seed=SEED), 1)


@given(size=st.integers(1, 700), seed=st.integers(0, 1000))
def test_sum_tree_inverts_the_cumulative_sum(size, seed):
    rng = np.random.default_rng(seed)
    priority = rng.integers(0, 4, size).astype(np.float32)
    priority[rng.integers(size)] = 1
    tree = SumTree(size)
    tree.set(tf.range(size), tf.constant(priority))
    points = np.arange(priority.sum()) + 0.5
    index, found = tree.find(tf.constant([0, *points / priority.sum(), 1], tf.float32))
    expected = np.searchsorted(np.cumsum(priority), [points[0], *points, points[-1]])
    np.testing.assert_array_equal(index, expected)
    np.testing.assert_array_equal(found, priority[expected])


def test_an_atari_transition_takes_about_one_frame():
    assert 84 * 84 < Replay(ATARI, 2000).nbytes / 2000 < 7500


def test_actions_of_a_byte_grid_keep_the_policy_scale():
    replay = Replay(Spaces(COUNTER.observation, gym.Box(0, 255, (2, 2), np.uint8)), 1)
    replay.push(counted([0], [0]).replace(action=np.full((1, 1, 2, 2), -0.5, np.float32)))
    np.testing.assert_array_equal(replay.sample(1).action, np.full((1, 2, 2), -0.5))


def test_variables_hold_the_whole_state():
    stream = Stream(3, 2, 2, 0.1)
    options = {"num_envs": 2, "n_step": 3, "priority_alpha": 1.0}
    first, second = (Replay(stream.spaces, 16, **options) for _ in range(2))
    first.push(stream.batch(11))
    first.update_priorities([1], [7.0])
    for copy, original in zip(second.variables, first.variables, strict=True):
        copy.assign(original)
    batch, samples = stream.batch(2), []
    for replay in (first, second):
        replay.push(batch)
        samples.append([np.asarray(x) for x in tf.nest.flatten(replay.sample(99, seed=SEED))])
    np.testing.assert_equal(*samples)


@pytest.mark.parametrize(("ending", "xla"), [(0.0, False), (0.3, True), (0.9, False)])
def test_sequences_are_consecutive_steps_with_their_behaviour(ending, xla):
    stream = Stream(1, 2, 4, ending)
    kept = {"probs": (stream.spaces.mask_size,), "log_prob": ()}
    replay = Replay(stream.spaces, 36, num_envs=2, extras=kept)

    def push_and_sample(fields):
        replay.push(Batch(**fields))
        return replay.sample_sequences(30, 5, seed=SEED).fields()

    run = (
        tf.function(push_and_sample, jit_compile=True, autograph=False) if xla else push_and_sample
    )
    for _ in range(6):
        rollouts = Batch(**run(stream.batch(5).fields())).map(np.asarray)
    numbers = rollouts.action["number"].astype(int)
    assert rollouts.valid.any(0).all()
    for t, column in np.argwhere(rollouts.valid):
        ours = rollouts.map(lambda part, at=(t, column): part[at])
        step, *later = stream.following(numbers[t, column])
        # The newest step has no successor yet, so it has to bootstrap.
        expected = step if later else step.replace(truncated=~step.terminated)
        np.testing.assert_equal(ours.fields(), expected.fields())
        if ours.continues and t < 4:
            assert rollouts.valid[t + 1, column]
            assert numbers[t + 1, column] == later[0].action["number"]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Replay(ATARI, 10**9), r"1,000,000,000 steps needs 7,2\d\d\.\d GB.*buffer_size"),
        (lambda: Replay(COUNTER, 0), "capacity must be at least 1"),
        (lambda: Replay(COUNTER, 4).sample(1), "empty"),
        (lambda: Replay(COUNTER, 4).update_priorities([0], [1]), "priority_alpha"),
        (lambda: Replay(COUNTER, 4, num_envs=2).push(counted([0], [0])), "2 environments, got 1"),
        (lambda: Replay(Stream(0, 1, 1, 0).spaces, 4).push(counted([0], [0])), "action_mask"),
        (lambda: Replay(COUNTER, 4, extras={"probs": (2,)}).push(counted([0], [0])), "probs"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(UsageError, match=message):
        attempt()


def test_the_buffer_size_that_a_refusal_advises_fits_with_hindsight_too(monkeypatch):
    monkeypatch.setattr("tfrl.replay.memory.available_memory", lambda: 100_000)

    def allocate(steps):
        config = OffPolicyConfig(buffer_size=steps, batch_size=1, hindsight=True)
        return ReplaySource().setup(config, COUNTER, 1)["replay"]

    with pytest.raises(UsageError, match="times smaller") as caught:
        allocate(10_000)
    factor = float(str(caught.value).split()[-3])
    assert allocate(int(10_000 / factor)).nbytes == pytest.approx(100_000, rel=0.02)
