"""The open core: step info, a model's own losses, any setting as a rate, and transforms."""

import dataclasses

import gymnasium as gym
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrl
from tests.release.later_environments import Pennies
from tfrl.configs.agent import JointLossConfig
from tfrl.configs.base import setting

Dense = keras.layers.Dense
_SMALL = {"hidden": (4,), "run_eagerly": True, "num_envs": 2, "rollout_length": 4, "epochs": 1}
_SMALL |= {"critic_epochs": 1, "cg_steps": 1, "batch_size": 8, "learning_starts": 0}
_SMALL |= {"train_every": 8, "gradient_steps": 1, "buffer_size": 64, "replay_ratio": 0}


class Counter(gym.Env):
    """Step t shows t, pays 4 t - 2, and has 10 t as the `info` of its cost."""

    observation_space = gym.spaces.Box(0, 9, (1,))

    def __init__(self, box=False):
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if box else gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        t, self.t = self.t, self.t + 1
        return np.float32([self.t]), 4.0 * t - 2, self.t == 3, False, {"cost": 10.0 * t}


def trainer_of(kind, box=False, **options):
    settings = {k: v for k, v in _SMALL.items() if k in kind.config_class.fields()}
    env = tfrl.make_env(lambda: Counter(box), num_envs=2)
    return tfrl.Trainer(kind(env.spaces, **settings | options), env)


def with_own_losses(base):
    """A linear model of the class `base`, whose weight `extra` only an auxiliary loss reaches."""

    class Own(base):
        def __init__(self, spaces):
            super().__init__(spaces)
            size = spaces.mask_size or 1
            self.first, self.second, self.q = Dense(size), Dense(size), Dense(1)
            self.value, self.norm = Dense(1), keras.layers.BatchNormalization()
            self.extra = Dense(1, kernel_initializer="zeros", use_bias=False)

        def critics(self, observation, action, training):
            return [self.q(self.norm(tf.concat([observation, action], -1), training=training))]

        def auxiliary_losses(self, batch):
            valid = tf.cast(batch.valid, tf.float32)
            now, after = batch.observation[:, 0], batch.next_observation[:, 0]
            wrong = abs(after - now - 1) + abs(batch.info["cost"] - 10 * now)
            wrong += tf.cast(batch.terminated != (after == 3), tf.float32)
            pull = tf.reduce_mean(self.extra(tf.ones_like(batch.observation)) - 3)
            return {"wrong": tf.reduce_sum(wrong * valid), "pull": 0.5 * pull**2}

    return Own


def model_for(kind, box):
    if kind in (tfrl.DQN, tfrl.NStepQ, tfrl.PQN):
        base, call = tfrl.QModel, lambda self, x: self.first(x)
    elif kind is tfrl.TD3:
        base, call = tfrl.ContinuousModel, lambda self, x: self.first(x)
    elif box or kind in (tfrl.ACER, tfrl.SAC):
        base = tfrl.ContinuousModel if box else tfrl.ActorCriticModel
        call = lambda self, x: (self.first(x), self.second(x))  # noqa: E731
    else:
        base = tfrl.ActionCriticModel if kind is tfrl.IQL else tfrl.ActorCriticModel
        call = lambda self, x: (self.first(x), self.value(x))  # noqa: E731
    return type("Model", (with_own_losses(base),), {"call": call})


DISCRETE = (tfrl.A2C, tfrl.PPO, tfrl.TRPO, tfrl.ACER, tfrl.IMPALA, tfrl.NStepQ, tfrl.PQN)
DISCRETE += (tfrl.DQN, tfrl.SAC, tfrl.IQL, tfrl.BC)
EVERY = [(kind, False) for kind in DISCRETE]
EVERY += [(kind, True) for kind in (tfrl.TD3, tfrl.SAC, tfrl.CrossQ)]
PLAIN_DESCENT = {"optimizer": "sgd", "learning_rate": 0.1, "max_grad_norm": None}


@pytest.mark.parametrize(("kind", "box"), EVERY)
def test_every_algorithm_descends_and_logs_a_models_own_losses(kind, box):
    options = {"model": model_for(kind, box), "step_info": ["cost"], **PLAIN_DESCENT}
    trainer = trainer_of(kind, box, **options)
    metrics = trainer.agent.train_on_batch(trainer.collect())
    # DQN sums three steps for its target, and yet the model sees single steps.
    assert metrics["wrong"] == 0
    assert metrics["pull"] == pytest.approx(4.5)
    assert trainer.agent.model.extra.kernel.numpy() == pytest.approx(0.3)
    assert "extra/kernel" in trainer.agent.state_dict()["parts"]["model"]


def test_a_log_gives_a_models_own_losses_its_columns():
    t = np.tile([0.0, 1, 2], 4)
    rows = {"episode": np.repeat(range(4), 3), "obs": t, "next_obs": t + 1, "action": [0, 1] * 6}
    log = pd.DataFrame(rows | {"reward": t, "terminated": t == 2, "cost": 10 * t})
    options = {"updates": 1, "eval_every": 0, "run_eagerly": True, "progress": False}
    model = model_for(tfrl.DQN, False)
    run = tfrl.train("cql", data=log, model=model, step_info=["cost"], **options, **PLAIN_DESCENT)
    assert run.agent.model.extra.kernel.numpy() == pytest.approx(0.3)
    assert run.agent.train_on_batch(run.trainer.collect())["wrong"] == 0


def test_trpos_policy_step_counts_an_auxiliary_loss_on_the_policys_weights():
    class Biased(model_for(tfrl.PPO, False)):
        def auxiliary_losses(self, batch):
            return {"gap": 1e3 * tf.reduce_mean(self.first(batch.observation * 0) * [1.0, -1.0])}

    trainer = trainer_of(tfrl.TRPO, model=Biased)
    trainer.train(updates=1)
    first, second = trainer.agent.model.first.bias.numpy()
    assert first < -0.01 and second > 0.01


@pytest.mark.parametrize(
    ("losses", "message"),
    [
        (lambda self, batch: {"x": tf.reduce_sum(batch.info["cots"])}, r"step_info=\['cots'\]"),
        (lambda self, batch: {"x": batch.reward}, "must be a scalar"),
        (lambda self, batch: tf.reduce_sum(batch.reward), "dict of scalars"),
        (lambda self, batch: {"value_loss": tf.reduce_sum(batch.reward)}, "Rename"),
    ],
)
def test_wrong_auxiliary_losses_are_named(losses, message):
    model = type("Model", (model_for(tfrl.A2C, False),), {"auxiliary_losses": losses})
    with pytest.raises(tfrl.UsageError, match=message):
        trainer_of(tfrl.A2C, model=model).train(updates=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExtraConfig(JointLossConfig):
    extra_rate: float = setting(0.25, "The rate of a further weight.", minimum=0)
    push: float = setting(1.0, "Its gradient.", minimum=0)


class Extra(tfrl.Agent):
    """Descends `push * weight`, so each update lowers the weight by `extra_rate * push`."""

    config_class, model_class, rate = ExtraConfig, tfrl.ActorCriticModel, "extra_rate"

    def default_model(self, torso):
        return tfrl.A2C(self.spaces, hidden=()).model

    def setup(self, num_envs):
        self.weight = keras.Variable([0.0])
        self.optimizer = self.make_optimizer([self.weight], "x", rate=self.rate)

    def update(self, batch, knobs, seed):
        with tf.GradientTape() as tape:
            loss = self.config.push * self.weight[0]
        return {"norm": self.optimizer.minimize(tape, loss, knobs)}


HALVING = keras.optimizers.schedules.ExponentialDecay(0.5, 1, 0.5)


@pytest.mark.parametrize(
    ("settings", "moved"),
    [
        ({}, 0.25 + 0.25),
        ({"extra_rate": lambda done: 1 - done}, 1 + 0.5),
        ({"extra_rate": HALVING}, 0.5 + 0.25),
        ({"push": lambda step: 1 + step, "run_eagerly": False}, 0.25 * (1 + 9)),
        ({"max_grad_norm": lambda done: 0.5 - 0.5 * done, "run_eagerly": False}, 0.25 * 0.75),
        ({"push": HALVING, "run_eagerly": False}, 0.25 * (0.5 + 0.25)),
    ],
)
def test_any_setting_can_be_a_rate_or_follow_a_schedule(settings, moved):
    trainer = trainer_of(Extra, **PLAIN_DESCENT | settings)
    trainer.train(updates=2)
    assert trainer.agent.weight.numpy() == pytest.approx([-moved])


def test_a_rate_that_is_no_setting_is_refused():
    with pytest.raises(tfrl.UsageError, match="'extra_rat'.*extra_rate"):
        trainer_of(type("Typo", (Extra,), {"rate": "extra_rat"}))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rate": lambda f: f * 3e-4}, "function of 'f'.*done.*progress_remaining"),
        ({"dropout": lambda done: 0.0, "run_eagerly": False}, "does not read dropout"),
        ({"rollout_length": lambda done: 4}, "real number"),
        ({"push": lambda step: 1 - step}, "push must be at least 0"),
    ],
)
def test_a_schedule_that_cannot_hold_is_refused(settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        trainer_of(Extra, **settings).train(updates=2)


def test_scheduled_entropy_enters_the_loss_and_resumes(tmp_path):
    options = {"hidden": (4,), "num_envs": 1, "steps": 10, "eval_every": 0, "progress": False}
    options |= {"entropy_coef": lambda step: step / 5, "value_coef": 0.0}
    run = tfrl.train("a2c", Counter, run_dir=tmp_path, **options)
    metrics = run.agent.train_on_batch(run.trainer.collect())
    assert metrics["entropy_coef"] == 2
    assert metrics["loss"] == pytest.approx(metrics["policy_loss"] + 2 * metrics["entropy_loss"])
    assert tfrl.load(tmp_path).steps == 0
    with pytest.raises(tfrl.UsageError, match="your own entropy_coef"):
        tfrl.train(env=Counter, run_dir=tmp_path, resume=True, steps=15, progress=False)


def test_epsilon_follows_a_function():
    trainer = trainer_of(
        tfrl.DQN, epsilon=lambda step: 1 / (1 + step), learning_starts=2, run_eagerly=False
    )
    trainer.train(updates=1)
    assert trainer.agent.epsilon(3) == 0.25


class AddCost(tfrl.Transform):
    def setup(self, agent):
        self.calls, self.module = tf.Variable(0.0), tf.Module()
        self.module.own = tf.Variable(7.0)

    def apply(self, batch, seed):
        reward = batch.reward + batch.info["cost"]
        return batch.replace(reward=reward), {"calls": self.calls.assign_add(1.0)}


class Watched(tfrl.DQN):
    def learn(self, sample, knobs, seed):
        self.sample = sample
        return super().learn(sample, knobs, seed)


@pytest.mark.parametrize(("clip", "rewards"), [(None, [-2, 12, 26]), (5.0, [-2, 5, 5])])
def test_transforms_and_clipping_reach_each_of_a_samples_steps_and_not_the_replay(clip, rewards):
    options = {"step_info": ["cost"], "clip_rewards": clip, "gamma": 0.5, "batch_size": 64}
    trainer = trainer_of(Watched, transforms=[AddCost], **options)
    metrics = trainer.agent.train_on_batch(trainer.collect())
    sample, scale = trainer.agent.sample, trainer.agent.model.value_scale.numpy()
    times = sample.observation.numpy()[:, 0].astype(int)
    # Each environment's fourth step has nothing after it yet.
    ended = sample.discount.numpy() == 0
    returns = [sum(r * 0.5**k for k, r in enumerate(rewards[t:])) for t in times]
    assert set(times[ended]) == {0, 1, 2} and metrics["calls"] == 1 and scale != 1
    np.testing.assert_allclose(sample.reward * scale, np.where(ended, returns, -2), rtol=1e-5)
    np.testing.assert_array_equal(sample.info["cost"], 10 * times)
    raw = trainer.agent.replay.sample_sequences(64, 1)
    np.testing.assert_array_equal(raw.reward, 4 * raw.observation[..., 0] - 2)


def test_a_transform_of_a_rollout_equals_the_same_change_made_by_hand():
    ours = trainer_of(tfrl.A2C, transforms=[AddCost()], step_info=["cost"])
    theirs = trainer_of(tfrl.A2C, step_info=["cost"])
    for _ in range(2):
        ours.agent.train_on_batch(ours.collect())
        batch = theirs.collect()
        theirs.agent.train_on_batch(batch.replace(reward=batch.reward + batch.info["cost"]))
    np.testing.assert_equal(ours.agent.policy_state(), theirs.agent.policy_state())
    assert ours.agent.state_dict()["parts"]["transform"] == {"calls": 2, "module/0": 7}


def test_resuming_asks_for_the_transforms_and_loading_does_not(tmp_path):
    options = {"env": Counter, "run_dir": tmp_path, "progress": False, "eval_every": 0}
    own = {"transforms": [AddCost], "step_info": ["cost"], "run_eagerly": True, "num_envs": 1}
    tfrl.train("a2c", steps=5, **own, **options)
    assert tfrl.load(tmp_path).config.step_info == ("cost",)
    for other in ([], [Careless], [AddCost, AddCost]):
        with pytest.raises(tfrl.UsageError, match="your own transforms"):
            tfrl.train(resume=True, steps=10, transforms=other, **options)
    with pytest.raises(tfrl.UsageError, match="cannot change"):
        tfrl.train(resume=True, gamma=lambda done: 0.99 - done, transforms=[AddCost], **options)


def test_a_central_critic_leaves_no_auxiliary_head_untrained():
    class Model(model_for(tfrl.PPO, False)):
        def auxiliary_losses(self, batch):
            return {"pull": 0.5 * tf.reduce_mean(self.extra(tf.ones([1, 1])) - 3) ** 2}

    options = {"num_envs": 1, "rollout_length": 4, "epochs": 1, "run_eagerly": True, "steps": 4}
    options |= {"central_critic": True, "policies": "shared", "progress": False, **PLAIN_DESCENT}
    run = tfrl.train("ppo", Pennies, model=Model, **options)
    assert run.agent.model.extra.kernel.numpy() == pytest.approx(0.3)


def test_a_study_leaves_a_scheduled_setting_alone(tmp_path):
    with pytest.raises(tfrl.UsageError, match="follows your schedule"):
        options = {"entropy_coef": lambda done: 0.1, "space": {"entropy_coef": [0.1, 0.5]}}
        tfrl.tune("a2c", "CartPole-v1", study_dir=tmp_path, **options)


class Unbuilt(tfrl.Transform):
    def setup(self, agent):
        self.network = Dense(1)


class Careless(tfrl.Transform):
    def apply(self, batch, seed):
        return batch.replace(reward=batch.reward[..., None]), {}


@pytest.mark.parametrize(
    ("transform", "message"),
    [(Unbuilt, "network is not built"), (Careless, "keep the batch's shape"), (abs, "subclasses")],
)
def test_a_wrong_transform_is_named(transform, message):
    with pytest.raises(tfrl.UsageError, match=message):
        trainer_of(tfrl.A2C, transforms=[transform]).train(updates=1)
