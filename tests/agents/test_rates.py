"""The user's own optimiser, and every way to give a learning rate."""

import keras
import numpy as np
import pytest
from keras.optimizers import schedules

import tfrl
from tests.agents.probes import CHOICE, batch_of, eager_agent, flat, trainable
from tests.agents.test_layer_effects import agent_with, update

CLIPPED = {"optimizer": "sgd", "max_grad_norm": 1.0}
TINY_RUN = {"hidden": (), "num_envs": 1, "rollout_length": 4, "run_eagerly": True}
TINY_RUN |= {"preset": "none", "progress": False, "eval_every": 0}


def step_length(agent):
    """With SGD and a gradient that is clipped to 1, this is the learning rate."""
    before = trainable(agent)
    metrics = agent.train_on_batch(batch_of([1000], terminated=[1]))
    length = np.linalg.norm(trainable(agent) - before)
    assert metrics["learning_rate"] == pytest.approx(length, rel=1e-4)
    return length


def halving():
    return schedules.ExponentialDecay(0.8, 1, 0.5)


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"learning_rate": halving()}, [0.8, 0.4, 0.2]),
        ({"optimizer": keras.optimizers.SGD(halving())}, [0.8, 0.4, 0.2]),
        ({"learning_rate": lambda done: 0.1 + done}, [0.1, 0.35, 0.6]),
        ({"learning_rate": lambda progress_remaining: progress_remaining}, [1, 0.75, 0.5]),
        ({"learning_rate": lambda step: 0.1 * 2**step}, [0.1, 0.2, 0.4]),
        ({"optimizer": keras.optimizers.SGD(lambda: 0.3)}, [0.3, 0.3, 0.3]),
    ],
)
def test_a_schedule_or_a_function_decides_each_step(settings, rates):
    agent = eager_agent("a2c", schedule_steps=4, **CLIPPED | settings)
    assert [step_length(agent) for _ in rates] == pytest.approx(rates, rel=1e-4)


def test_a_keras_schedule_counts_gradient_steps_in_compiled_code():
    settings = {"epochs": 3, "learning_rate": halving(), "run_eagerly": False}
    agent = eager_agent("ppo", normalize_advantages=False, clip_range=0.0001, **CLIPPED | settings)
    agent.train_on_batch(batch_of([1e6], terminated=[1], log_prob=[-50]))
    assert agent.model.critic.bias.numpy() == pytest.approx(0.8 + 0.4 + 0.2, rel=1e-3)


@pytest.mark.parametrize(
    "assign",
    [
        lambda agent, own: setattr(own, "learning_rate", 0.25),
        lambda agent, own: agent.optimizer.keras.learning_rate.assign(0.25),
        lambda agent, own: setattr(agent.optimizer, "learning_rate", 0.25),
    ],
)
def test_an_assigned_rate_ends_the_schedule_and_is_resumed(assign):
    def make(own):
        settings = {"learning_rate_schedule": "linear", "schedule_steps": 8}
        return eager_agent("a2c", **CLIPPED | settings | {"optimizer": own})

    own = keras.optimizers.SGD(0.8)
    agent = make(own)
    assert step_length(agent) == pytest.approx(0.8)
    assert agent.optimizer.learning_rate.numpy() == pytest.approx(0.8)
    assert [step_length(agent), step_length(agent)] == pytest.approx([0.7, 0.6], rel=1e-4)
    assign(agent, own)
    resumed, lowered = make(keras.optimizers.SGD(0.8)), make(keras.optimizers.SGD(0.08))
    for other in (resumed, lowered):
        other.load_state_dict(agent.state_dict())
    for each in (agent, agent, resumed):
        assert step_length(each) == pytest.approx(0.25, rel=1e-4)
    assert step_length(lowered) == pytest.approx(0.05, rel=1e-4)


@pytest.mark.parametrize("algorithm", ["ppo", "acer", "trpo", "sac"])
def test_the_critic_steps_at_its_own_rate(algorithm):
    def steps(**rates):
        agent = agent_with(algorithm, None, hidden=(2,), activation="tanh", **rates)
        before = agent.policy_state()
        update(agent, np.float32([-1, 0, 1, 2]))
        return {name: value - before[name] for name, value in agent.policy_state().items()}

    same, faster = steps(), steps(critic_learning_rate=0.03)
    critics = [name for name in same if name.startswith(("critic", "torsos/1"))]
    assert any(same[name].any() for name in critics)
    # SAC's policy steps after its critics, so its gradient differs a little.
    for name in same if algorithm != "sac" else critics:
        factor = 3 if name in critics else 1
        np.testing.assert_allclose(faster[name], factor * same[name], rtol=1e-3, atol=1e-6)


def test_an_assignment_to_one_of_several_optimisers_changes_that_one_only():
    agent = agent_with("sac", None, learning_rate_schedule="linear", schedule_steps=8)
    update(agent)
    update(agent)
    assert agent.critic_optimizer.learning_rate.numpy() == pytest.approx(0.005)
    agent.actor_optimizer.learning_rate, agent.critic_optimizer.learning_rate = 0.0, 0.1
    before = agent.policy_state()
    assert update(agent)["critic_learning_rate"] == pytest.approx(0.1)
    moved = {name for name, value in agent.policy_state().items() if (value != before[name]).any()}
    assert moved and all(name.startswith("critic") for name in moved)


@pytest.mark.parametrize("by", ["name", "variable"])
def test_weights_that_are_excluded_from_decay_are_spared_in_every_copy(by):
    torso = keras.layers.Dense(2, bias_initializer="ones", kernel_initializer="ones")
    torso.build((None, 1))
    own = keras.optimizers.AdamW(0.1, weight_decay=1.0, epsilon=1e12)
    own.exclude_from_weight_decay(
        **{"var_names": ["bias"]} if by == "name" else {"var_list": [torso.bias]}
    )
    agent = eager_agent("a2c", torso=torso, optimizer=own)
    agent.train_on_batch(batch_of([1]))
    for each in agent.model.torsos:
        np.testing.assert_allclose(flat(each.weights), [0.9, 0.9, 1, 1], rtol=1e-6)
    with pytest.raises(tfrl.UsageError, match="Hand it in again with optimizer="):
        tfrl.A2C(CHOICE, torso=torso, **agent.config.to_dict()).load_state_dict(agent.state_dict())


def test_an_unregistered_optimiser_keeps_what_its_config_leaves_out():
    class Stretched(keras.optimizers.SGD):
        def __init__(self, stretch=1.0, **kwargs):
            super().__init__(**kwargs)
            self.stretch = stretch

        def update_step(self, gradient, variable, learning_rate):
            super().update_step(gradient * self.stretch, variable, learning_rate)

    own = Stretched(3.0, learning_rate=0.1, loss_scale_factor=64.0)
    agent = eager_agent("a2c", **CLIPPED | {"optimizer": own})
    before = trainable(agent)
    agent.train_on_batch(batch_of([1000], terminated=[1]))
    assert np.linalg.norm(trainable(agent) - before) == pytest.approx(0.3, rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": keras.optimizers.Adam(use_ema=True)}, "Set ema_overwrite_frequency"),
        ({"optimizer": keras.optimizers.MultiOptimizer(lambda v: None)}, "MultiOptimizer"),
        ({"learning_rate": lambda done: -1}, "at least 0, got -1"),
        ({"learning_rate": halving(), "learning_rate_schedule": "linear"}, "Leave learning_rate_s"),
    ],
)
def test_what_cannot_be_honoured_is_refused(settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        eager_agent("a2c", **settings).prepare(1)


class Rates(tfrl.Callback):
    def __init__(self):
        self.seen = []

    def on_update(self, trainer, metrics):
        self.seen.append(metrics["learning_rate"])


def resume(folder, steps, **given):
    rates = Rates()
    tfrl.train(run_dir=folder, resume=True, steps=steps, callbacks=[rates], progress=False, **given)
    return rates.seen


def test_a_keras_schedule_is_stored_and_resumed(tmp_path):
    tfrl.train("a2c", "CartPole-v1", steps=8, run_dir=tmp_path, learning_rate=halving(), **TINY_RUN)
    assert resume(tmp_path, 12) == pytest.approx([0.2])
    assert resume(tmp_path, 16, learning_rate=0.01) == pytest.approx([0.01])


def test_a_function_is_asked_for_again_to_resume_but_not_to_load(tmp_path):
    def by_steps(steps):
        return 1 / (100 + steps)

    tfrl.train("a2c", "CartPole-v1", steps=8, run_dir=tmp_path, learning_rate=by_steps, **TINY_RUN)
    assert tfrl.load(tmp_path, which="last").config.learning_rate == 0.01
    with pytest.raises(
        tfrl.UsageError, match=r"your own learning_rate, \S*by_steps.*learning_rate="
    ):
        resume(tmp_path, 12)
    assert resume(tmp_path, 12, learning_rate=by_steps) == pytest.approx([1 / 108])


@pytest.mark.parametrize("given", [schedules.CosineDecay(0.1, 10), lambda done: 0.1])
def test_an_object_among_the_json_schedules_is_sent_to_its_setting(given):
    with pytest.raises(tfrl.UsageError, match="itself as learning_rate="):
        tfrl.A2C(CHOICE, schedules={"learning_rate": given})
    assert tfrl.A2C(CHOICE, learning_rate=given).config.learning_rate == pytest.approx(0.1)
