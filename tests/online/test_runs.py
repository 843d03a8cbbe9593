"""`Online` as a run: its journal, going on, threads, overruling, and what it refuses."""

import concurrent.futures
import shutil
import threading

import numpy as np
import pytest
from gymnasium import spaces as gym

import tfrl
from tests.online.systems import (
    BURSTS,
    CHOICE,
    EAGER,
    ROLLOUTS,
    SMALL,
    TORQUE,
    Batches,
    Plant,
    stored,
)
from tfrl.online.learner import learn_from_journal

SEEN = np.zeros(4)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A run past its `steps`, and a copy of it as a kill between two checkpoints would leave it."""
    folder, plant = tmp_path_factory.mktemp("online"), Plant(CHOICE)
    settings = SMALL | BURSTS | {"steps": 160, "checkpoint_every": 120, "log_every": 40}
    with tfrl.Online(
        "dqn", *plant.spaces, run_dir=folder / "whole", step_info=["heat"], **settings
    ) as learner:
        plant.run(learner, 300)
        first = next(iter(plant.truth))
        learner.tell(first, 77.0, action=1, info={"heat": 5})
        plant.run(learner, 30)
    shutil.copytree(folder / "whole", folder / "killed")
    max((folder / "killed/checkpoints").iterdir()).unlink()
    return folder, plant, learner


def test_a_killed_run_goes_on_to_exactly_the_same_state(recorded, caplog):
    folder, plant, whole = recorded
    with tfrl.Online(run_dir=folder / "killed") as learner:
        assert learner.counts() == whole.counts()
        for name, part in whole.agent.state_dict()["parts"].items():
            np.testing.assert_equal(learner.agent.parts[name].state_dict(), part)
        np.testing.assert_array_equal(learner.episodes.returns, whole.episodes.returns)
        # Episodes that were open go on, and their late rewards are taken.
        plant.run(learner, 100)
        plant.tell(learner)
    counts, rewards = learner.counts(), stored(learner.agent)["reward"]
    assert counts["learned"] + counts["waiting"] == 430 and len(rewards) == counts["learned"] > 300
    told = {np.float32(step[2]) for step in plant.truth.values()} | {77}
    assert len(set(rewards)) == len(rewards) and set(rewards) <= told
    assert "stretch" not in caplog.text


def test_a_correction_replaces_the_step_in_the_replay_and_the_journal(recorded):
    folder, plant, learner = recorded
    replay, first = stored(learner.agent), next(iter(plant.truth.values()))
    (row,) = np.flatnonzero((replay["current/observation"] == first[0]).all(1))
    assert (replay["reward"][row], replay["action"][row], replay["info/heat"][row]) == (77, 2, 5)
    log = tfrl.read_log(
        folder / "whole/journal", missing_reward="unknown", columns="step_info=heat"
    )
    (row,) = np.flatnonzero((log.observation == first[0]).all(1))
    assert (log.reward[row], log.action[row], log.info["heat"][row]) == (77, 2, 5)


def test_it_is_an_ordinary_run(recorded, tmp_path):
    folder, _, learner = recorded
    loaded, observations = tfrl.load(folder / "whole"), np.random.default_rng(0).random((5, 4))
    expected = learner.agent.model.predict_q(observations)
    np.testing.assert_array_equal(loaded.model.predict_q(observations), expected)
    policy = tfrl.Policy.load(tfrl.export(loaded, tmp_path / "export", format="litert"))
    np.testing.assert_allclose(policy.action_value(observations)[1], expected.max(1), atol=1e-5)
    tfrl.plot(folder / "whole", out=tmp_path / "curve.png")
    assert (tmp_path / "curve.png").exists()
    with pytest.raises(tfrl.UsageError, match=r"tfrl\.Online"):
        tfrl.train(run_dir=folder / "whole", resume=True)

    (stop := threading.Event()).set()
    options = {"init_from": folder / "whole", "journal": tmp_path / "empty", "stop": stop}
    child = learn_from_journal(tmp_path / "child", **options).agent
    np.testing.assert_array_equal(child.model.predict_q(observations), expected)


class Held(tfrl.Callback):
    """Keeps the first update from ending."""

    def __init__(self):
        self.began, self.released = threading.Event(), threading.Event()

    def on_update(self, trainer, metrics):
        self.began.set()
        assert self.released.wait(600)


def test_ask_never_waits_and_tell_only_a_burst_behind_from_any_thread():
    held, spaces = Held(), Plant(CHOICE).spaces
    with (
        tfrl.Online("dqn", *spaces, callbacks=held, **SMALL, **BURSTS) as learner,
        concurrent.futures.ThreadPoolExecutor(4) as threads,
    ):

        def decide(reward):
            learner.tell(learner.ask(SEEN).id, reward)

        list(map(decide, range(-8, 0)))
        assert held.began.wait(600)
        list(map(decide, range(8)))
        behind = threads.submit(decide, 8)
        unanswered = [learner.ask(SEEN) for _ in range(50)]
        assert not concurrent.futures.wait([behind], 0.2).done
        held.released.set()
        list(threads.map(decide, range(9, 200)))
    assert sorted(stored(learner.agent)["reward"]) == list(range(-8, 200))
    assert learner.counts()["waiting"] == len(unanswered)
    with pytest.raises(tfrl.UsageError, match="closed"):
        learner.ask(SEEN)


def test_tell_does_not_wait_for_reports_that_followed_a_moved_journal(tmp_path):
    spaces, folder = Plant(CHOICE).spaces, tmp_path / "run"
    with tfrl.Online("dqn", *spaces, run_dir=folder, **SMALL, **BURSTS) as learner:
        ids = [learner.ask(SEEN).id for _ in range(20)]
        (folder / "journal").rename(tmp_path / "archive")
        telling = threading.Thread(target=lambda: [learner.tell(x, 1) for x in ids], daemon=True)
        telling.start()
        telling.join(60)
        assert not telling.is_alive()


def test_an_on_policy_algorithm_leaves_out_what_was_overruled():
    # In kelvin, float32 rounds an action by much more than it does in the policy's scale.
    seen, spaces = Batches(), Plant(gym.Box(290, 292, (2,))).spaces
    with tfrl.Online("a2c", *spaces, callbacks=seen, num_envs=1, **SMALL) as learner:
        for step in range(7):
            decision = learner.ask(SEEN + step, episode_id=0)
            # Confirming the decision's own action overrules nothing.
            done = [291.25, 291.5] if step == 2 else decision.action
            learner.tell(decision.id, step, action=done)
    (batch,) = seen.batches
    assert batch.reward.ravel().tolist() == [0, 1, 3, 4, 5]
    assert batch.truncated.ravel().tolist() == [False, True, False, False, False]
    assert batch.next_observation[1, 0, 0] == 2 and learner.counts()["left_out"] == 1


def test_a_memory_holds_the_action_that_was_really_done_also_after_reopening(tmp_path):
    spaces, seen = Plant(TORQUE).spaces, Batches()
    settings = EAGER | BURSTS | {"recurrent": "gru", "recurrent_size": 4, "train_every": 4}
    with tfrl.Online("sac", *spaces, run_dir=tmp_path, **settings) as learner:
        learner.tell(learner.ask(SEEN, episode_id=0).id, 0, action=[11.25, 11.5])
        second = learner.ask(SEEN + 1, episode_id=0)
    with tfrl.Online(run_dir=tmp_path, callbacks=seen) as learner:
        learner.tell(second.id, 1)
        for step in range(2, 5):
            learner.tell(learner.ask(SEEN + step, episode_id=0).id, step)
    (batch,) = seen.batches
    assert batch.action[0, 0].tolist() == [0.25, 0.5] and not batch.state[0].any()
    np.testing.assert_allclose(batch.state[1:, 0, -2:], batch.action[:-1, 0], atol=1e-6)


def test_a_teacher_acts_first_and_costs_are_summed_by_whole_episodes():
    plant, seen = Plant(CHOICE), Batches()
    settings = {"teacher": lambda x: int(x[3] > 0), "cost_limits": {"heat": 10}, "steps": 10_000}
    with tfrl.Online(
        "ppo", *plant.spaces, callbacks=seen, **settings, **ROLLOUTS, **SMALL
    ) as learner:
        plant.run(learner, 200)
        plant.tell(learner)
    assert all(step[1].action == (step[0][3] > 0) for step in plant.truth.values())
    for _, step in seen.steps():
        assert list(step.extras.values()) == [1 + (step.observation[3] > 0)]
    lengths = learner.episodes.lengths
    np.testing.assert_array_equal(learner.episodes.info["heat"], lengths * (lengths + 1) / 2)


def test_a_failure_of_learning_reaches_tell_and_leaves_ask_working():
    class Failing(tfrl.Callback):
        def on_train_begin(self, trainer):
            trainer.agent.train_on_batch = lambda batch: 1 / 0

    learner = tfrl.Online("dqn", *Plant(CHOICE).spaces, callbacks=Failing(), **SMALL, **BURSTS)
    known = learner.ask(SEEN).id
    for call, cause in [
        (lambda: learner.ask(np.zeros(3)), "must have shape"),
        (lambda: learner.ask(np.zeros((2, 4))), "one observation"),
        (lambda: learner.ask(SEEN + np.nan), "nan"),
        (lambda: learner.ask(SEEN, action_mask=[1, 0, 1]), "masked=True"),
        (lambda: learner.ask(SEEN, episode_id=1.5), "episode_id"),
        (lambda: learner.tell("0-0", 1), "id must be"),
        (lambda: learner.tell(known, np.inf), "finite"),
        (lambda: learner.tell(known, 1, action=2), "outside"),
    ]:
        with pytest.raises(tfrl.UsageError, match=cause):
            call()
    with pytest.raises(ZeroDivisionError):
        for _ in range(30):
            learner.tell(learner.ask(SEEN).id, -1)
    assert CHOICE.contains(learner.ask(SEEN).action)
    with pytest.raises(ZeroDivisionError):
        learner.close()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"hindsight": True}, "hindsight does not apply"),
        ({"eval_every": 10}, "eval_env"),
        ({"reward_timout": 1}, "reward_timout"),
        ({"missing_reward": "none"}, "zero, unknown"),
    ],
)
def test_it_refuses_what_it_cannot_honour(settings, cause):
    with pytest.raises(tfrl.UsageError, match=cause):
        tfrl.Online("dqn", gym.Box(0, 1), CHOICE, **settings)
