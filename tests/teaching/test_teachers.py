"""Runs with a teacher: who acts, what is copied, and resuming."""

import functools
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.agents.cases import fitting
from tests.teaching.toys import QUIET, Counting, Spy, Tank, by_leak, follow, last_allowed
from tests.toy_envs import Awkward
from tfrl.teaching.lessons import choice_loss, margin_loss

LEVELS = np.float32([[-0.8], [-0.4], [0.4], [0.8]])
_TINY = {"num_envs": 1, "rollout_length": 4, "train_every": 4, "gradient_steps": 1, "epochs": 1}
_TINY |= {"batch_size": 4, "buffer_size": 16, "critic_epochs": 1, "cg_steps": 1}


def test_the_margin_loss_is_how_far_the_best_other_action_comes_within_the_margin():
    q = tf.constant([[1.0, 0.0, 0.9], [1.0, 0.98, 0.0], [0.0, 1.0, 0.5]])
    np.testing.assert_allclose(margin_loss(q, tf.zeros(3, tf.int32)), [0, 0.03, 1.05], atol=1e-6)


def test_a_clone_keeps_its_doubt():
    chances = np.linspace(0.5, 1, 51, dtype=np.float32)
    best = [chances[np.argmin(choice_loss(np.log(chances), doubt))] for doubt in (0.0, 0.1)]
    np.testing.assert_allclose(best, [1, 0.9], atol=1e-6)


@pytest.mark.parametrize("algorithm", ["acer", "parametric_dqn", "td3", "iql"])
def test_the_teacher_takes_the_first_steps_and_is_copied(algorithm):
    is_box = algorithm in ("td3", "iql")
    env, rule, spy = Awkward(is_box), follow if is_box else last_allowed, Spy()
    settings = fitting(algorithm, _TINY) | {"hidden": (2,), "run_eagerly": True, "hold_steps": 4}
    tfrl.train(algorithm, env, teacher=rule, steps=4, callbacks=spy, **QUIET | settings)
    assert len(env.log) >= 4
    for observation, mask, action, _ in env.log[:4]:
        np.testing.assert_allclose(action, rule(observation) if is_box else rule(observation, mask))
    assert spy.metrics[0]["teacher_share"] == 1 and spy.metrics[0]["imitation_loss"] >= 0


@pytest.mark.parametrize("algorithm", ["sac", "dagger"])
def test_a_student_copies_a_teacher_without_the_key_that_the_teacher_reads(algorithm):
    own = {"hold_steps": 1500, "steps": 1500, "critic_only": ["leak"], "hidden": (32,)}
    own |= {"gradient_steps": 1, "cost_limits": {"wear": 5}} if algorithm == "sac" else {}
    agent = tfrl.train(algorithm, Tank, teacher=by_leak, **QUIET | own).agent
    action, _ = agent.model.action_value({"level": LEVELS}, deterministic=True)
    assert action["on"].tolist() == [0, 0, 1, 1]
    np.testing.assert_allclose(action["speed"], 5 + 4 * LEVELS, atol=0.4)


class Copies(Spy):
    """Also copies the run's folder as a kill would leave it, in each phase."""

    def __init__(self, folder):
        self.folder = folder

    def on_update(self, trainer, metrics):
        super().on_update(trainer, metrics)
        if trainer.agent.steps in (36, 60, 84):
            shutil.copytree(self.folder, self.folder.with_name(str(trainer.agent.steps - 12)))


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """Batches of 12 steps end within episodes. The hold ends at step 36, and the release at 60."""
    folder = tmp_path_factory.mktemp("taught") / "whole"
    spy = Copies(folder)
    own = {"num_envs": 2, "rollout_length": 6, "epochs": 1, "hold_steps": 36, "release_steps": 24}
    own |= {"recurrent": "gru", "recurrent_size": 4, "previous_action": True, "steps": 96}
    own |= {"run_dir": folder, "checkpoint_every": 24, "callbacks": spy}
    return tfrl.train("ppo", Tank, teacher=Counting(), **QUIET, **own), spy


def test_the_phases_follow_one_another(taught):
    metrics = taught[1].metrics
    assert [m["teacher_share"] for m in metrics[:4]] == pytest.approx([1, 5 / 6, 1 / 6, 0])
    assert [m["policy_freedom"] for m in metrics] == [0, 0, 0, 0, 0.5, 1, 1, 1]
    assert ["imitation_loss" in m for m in metrics] == [True] * 5 + [False] * 3


def test_a_rule_has_a_memory_for_each_episode_and_is_asked_once_a_step(taught):
    batches = taught[1].batches
    labels = np.concatenate([batch.extras["teacher/action_speed"] for batch in batches])[..., 0]
    speeds = np.arange(30) % 5 + 1
    np.testing.assert_allclose(labels[:30], np.stack([speeds / 5 - 1] * 2, 1), atol=1e-6)
    assert not labels[30:].any()


def test_a_memory_holds_the_action_that_the_teacher_took(taught):
    run, spy = taught
    first = spy.batches[0]
    taken = run.agent.model.encode_action({key: x[0] for key, x in first.action.items()})
    np.testing.assert_allclose(first.action["speed"][0], -0.8, atol=1e-6)
    np.testing.assert_allclose(first.state[1, :, -taken.shape[1] :], taken)


@pytest.mark.parametrize("step", [24, 48, 72])
def test_resuming_is_exact_in_every_phase(taught, step):
    run, spy = taught[0], Spy()
    own = {"run_dir": run.run_dir.with_name(str(step)), "callbacks": spy, "progress": False}
    resumed = tfrl.train(env=Tank, teacher=Counting(), resume=True, **own).agent
    assert len(spy.batches) == (96 - step) // 12
    np.testing.assert_equal(resumed.state_dict()["parts"], run.agent.state_dict()["parts"])


def test_only_resuming_needs_the_teacher_again(taught):
    run = taught[0]
    np.testing.assert_equal(tfrl.load(run.run_dir).policy_state(), run.agent.policy_state())
    with pytest.raises(tfrl.UsageError, match="teacher was .*Counting.*--teacher=module:function"):
        tfrl.train(env=Tank, run_dir=run.run_dir, resume=True)


def test_a_run_and_its_export_teach_what_the_policy_does(taught, tmp_path):
    run = taught[0]
    policy = tfrl.Policy.load(tfrl.export(run.agent, tmp_path / "export", format="litert"))
    own = fitting("dagger", _TINY) | QUIET | {"steps": 4, "run_eagerly": True}
    for number, teacher in enumerate((run.run_dir, run, policy)):
        spy, folder, state = Spy(), tmp_path / str(number), None
        tfrl.train("dagger", Tank, teacher=teacher, callbacks=spy, run_dir=folder, **own)
        for t in range(4):
            step = spy.batches[0].map(lambda part, t=t: part[t])
            action, *_, state = run.agent.model.step(
                step.observation, state=state, deterministic=True
            )
            np.testing.assert_allclose(5 + 5 * step.action["speed"], action["speed"], atol=1e-4)
    # A folder is found again, and a longer run keeps the lengths that the first one stored.
    longer = tfrl.train(env=Tank, run_dir=tmp_path / "0", resume=True, steps=8, progress=False)
    stored = json.loads((tmp_path / "0" / "run.json").read_text())["settings"]
    assert longer.agent.steps == 8 and stored["teacher"] == str(run.run_dir)
    assert stored["hold_steps"] == longer.agent.guidance.lengths()["hold_steps"] == 1


@pytest.mark.parametrize(
    ("action", "message"),
    [([21, 15], r"The teacher gave 21.*outside Box\(10"), ([np.nan, 15], "The teacher gave nan")],
)
def test_an_action_outside_the_space_never_reaches_the_environment(action, message):
    env = Awkward(True)
    with pytest.raises(tfrl.UsageError, match=message):
        tfrl.train("a2c", env, teacher=lambda observation: action, num_envs=1, **QUIET)
    assert env.log == []


@pytest.mark.parametrize(
    ("algorithm", "given", "message"),
    [
        ("dagger", {"teacher": None}, "dagger needs a teacher"),
        ("ppo", {"teacher": "runs/typo"}, "a run or module:function.*runs/typo"),
        ("ppo", {"teacher": "tests.teaching.toys:typo"}, "Cannot import the teacher"),
        ("ppo", {"teacher": Counting}, r"Give an instance: Counting\(\)"),
        ("ppo", {"num_workers": 2}, "not on Ray workers.*dagger"),
        ("ppo", {"env_backend": "graph"}, "not inside the graph"),
        ("cql", {"data": {"x": [0], "action": [0], "reward": [0]}}, "learns from a log"),
    ],
)
def test_a_teacher_that_cannot_be_used_is_refused_before_a_folder_is_made(
    algorithm, given, message, tmp_path
):
    with pytest.raises(tfrl.UsageError, match=message):
        tfrl.train(algorithm, "CartPole-v1", run_dir=tmp_path / "a", **{"teacher": follow} | given)
    assert not (tmp_path / "a").exists()


def test_an_agent_made_by_hand_has_the_same_defaults_and_refuses_unlabelled_batches():
    env = tfrl.make_env(functools.partial(Awkward, False))
    agent = tfrl.DQN(env.spaces, teacher=last_allowed, hidden=(2,), run_eagerly=True)
    assert agent.epsilon(0) == agent.config.final_epsilon and agent.config.dueling
    batch = tfrl.Trainer(agent, env).collect()
    with pytest.raises(tfrl.UsageError, match="With a teacher, batches must come from"):
        agent.train_on_batch(batch.replace(extras={}))
