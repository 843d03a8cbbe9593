"""`tfrl serve --learn`: what the learner gets from the server, and the two as processes."""

import asyncio
import contextlib
import functools
import threading
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from gymnasium import spaces as gym

import tfrl
from tests.online.systems import EAGER, SMALL, Batches, Counter
from tests.serving.servers import serving
from tfrl.configs.online import OnlineConfig
from tfrl.logs.decision_files import DecisionWriter
from tfrl.online.learner import learn_from_journal
from tfrl.server.publisher import Publisher
from tfrl.server.supervisor import JOURNAL, NEWEST_VERSION
from tfrl.server.teacher import served_teacher
from tfrl.server.traffic import Traffic


def learn_what_is_due(run_dir, **arguments):
    """As the learner does, but in this process. Returns the batches."""
    stop, seen = threading.Event(), Batches()
    stop.set()
    callbacks = [Publisher(run_dir / NEWEST_VERSION, seconds=0), seen]
    learn_from_journal(run_dir, stop=stop, callbacks=callbacks, **arguments)
    return seen


def traffic_of(run_dir, **arguments):
    log = DecisionWriter(run_dir / JOURNAL, has_one_run=True)
    learner = SimpleNamespace(keep_running=lambda: None)
    return Traffic(run_dir / NEWEST_VERSION, log, OnlineConfig(), learner=learner, **arguments)


def test_ppo_with_a_memory_learns_exactly_what_was_served(tmp_path):
    env, truth = Counter(0, gym.Box(10, 11, (2,))), {}
    settings = {"recurrent": "gru", "learning_rate": 0, "normalize_observations": False}
    settings |= {"num_envs": 1, "rollout_length": 32, "step_info": ["heat"], **SMALL}
    spaces = tfrl.Spaces(env.observation_space, env.action_space)
    learn_what_is_due(tmp_path, algo="ppo", spaces=spaces, **settings)
    traffic = traffic_of(tmp_path, seed=0)
    for episode in range(5):
        before, has_ended = env.reset(seed=episode)[0], False
        state = np.zeros(traffic.loaded[0].manifest["state_size"])
        while not has_ended:
            instance = {"observation": before.tolist(), "state": state.tolist()}
            reply = traffic.predict("sample", [instance | {"episode_id": episode}], None)
            (decision,), (action,), (state,) = reply["id"], reply["action"], reply["next_state"]
            after, reward, terminated, truncated, info = env.step(action)
            report = {"id": decision, "reward": reward, "info": info, "terminated": terminated}
            if truncated:
                last = {"observation": after.tolist(), "state": state.tolist()}
                report |= {"truncated": True, "next_observation": last}
            assert "info lacks 'heat'" in traffic.report([report | {"info": None}])[0]
            assert not traffic.report([report])
            truth[decision] = before, action, reward, None if terminated else after, info["heat"]
            before, has_ended = after, terminated or truncated
    seen = learn_what_is_due(tmp_path)
    steps = dict(seen.steps())
    assert len(steps) >= 32
    for decision, step in steps.items():
        before, action, reward, after, heat = truth[decision]
        np.testing.assert_array_equal(step.observation, before)
        np.testing.assert_allclose(10.5 + step.action.clip(-1, 1) / 2, action, 1e-6)
        assert (step.reward, step.info["heat"], step.terminated) == (reward, heat, after is None)
        assert after is None or step.next_observation.tolist() == after.tolist()
    assert any((np.abs(step.action) >= 1).any() for step in steps.values())
    assert max(metrics["kl"] for metrics in seen.metrics) < 1e-8


class TakeTurns:
    """A rule with memory: 0, 1, 2, 0 and so on in each episode."""

    def reset(self):
        self.turn = -1

    def __call__(self, observation):
        self.turn += 1
        return self.turn % 3


RULE = TakeTurns()


def test_a_teacher_decides_until_its_pupil_has_learned_from_it(tmp_path):
    spaces, name = tfrl.Spaces(gym.Box(0, 1, (1,)), gym.Discrete(3)), f"{__name__}:RULE"
    settings = {"num_envs": 1, "rollout_length": 8, "hold_steps": 8, **EAGER}
    learn_what_is_due(tmp_path, algo="a2c", spaces=spaces, teacher=name, **settings)
    traffic = traffic_of(tmp_path, teacher=functools.partial(served_teacher, name, None))
    actions = []
    for step in range(6):
        instances = [{"observation": [0.5], "episode_id": own} for own in "ab"]
        reply = traffic.predict("serving_default", instances, None)
        ends = zip(reply["id"], (step % 2 == 1, step == 5), strict=True)
        assert not traffic.report([{"id": x, "reward": 1, "terminated": end} for x, end in ends])
        actions.append(reply["action"].tolist())
    assert np.transpose(actions).tolist() == [[0, 1, 0, 1, 0, 1], [0, 1, 2, 0, 1, 2]]
    assert len(learn_what_is_due(tmp_path, teacher=name).ids[0]) == 8
    asyncio.run(traffic.keep_up())
    assert (traffic.loaded[0].version, traffic.loaded[0].teacher) == (2, None)
    with pytest.raises(tfrl.UsageError, match="--teacher=module:function"):
        served_teacher(None, name, spaces)


def until(condition):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def test_a_run_from_a_log_learns_on_and_serving_outlives_its_learner(tmp_path):
    rows = [{"age": age % 7, "offer": "ab"[age % 2], "won": age % 2} for age in range(40)]
    settings = {"hidden": (), "learning_rate": 0.05, "batch_size": 16, "eval_every": 0}
    columns = "action=offer,reward=won"
    tfrl.train("dqn", data=rows, columns=columns, updates=50, run_dir=tmp_path / "old", **settings)
    small = {"learning_starts": 16, "train_every": 16, "gradient_steps": 16, "hold_steps": 0}
    small |= {"release_steps": 0, "learning_rate": 0.05, "final_epsilon": 0.2}
    learn_what_is_due(tmp_path / "old-online", init_from=tmp_path / "old", **small)

    def best():
        return server.predict({"age": 3}, signature_name="deterministic")[0]["action_name"]

    flags = ["--learn", "--publish_seconds=0", "--poll_seconds=0.05", "--missing_reward=unknown"]
    with serving(tmp_path / "old", *flags) as server:
        assert best() == "b"
        (learner,) = psutil.Process(server.process.pid).children()
        learner.kill()
        # The log's best offer no longer wins, and an operator overrules every other decision.
        answers = server.predict(*({"age": age % 7} for age in range(160)))
        rewards = [{"id": x["id"], "reward": float(x["action_name"] == "a")} for x in answers]
        for report in rewards[::2]:
            report |= {"action": "a", "reward": 1}
        assert server.call(":reward", {"rewards": rewards}) == (200, {"recorded": 160})
        until(lambda: server.metrics()["tfrl_learner_steps",] == 160)
        assert best() == "a"
        assert server.metrics()["tfrl_learner_restarts",] == 1
        assert server.call(model="/health")[1]["learner"] == "running"
        (learner,) = psutil.Process(server.process.pid).children()

    def has_stopped():
        with contextlib.suppress(psutil.NoSuchProcess):
            return learner.status() == psutil.STATUS_ZOMBIE
        return True

    # The server was killed, and its learner saved the run before it left.
    until(has_stopped)
    assert max((tmp_path / "old-online" / "checkpoints").glob("*.npz")).stem.endswith("0160")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"action": 3}, "action holds 3"),
        ({"next_observation": [1, 2]}, "next_observation: observation must have shape"),
        ({"info": {"heat": "high"}}, "info['heat'] must be a finite number"),
        ({"next": {"observation": "anything"}}, "Unknown field 'next'"),
    ],
)
def test_a_report_that_the_learner_could_not_read_is_refused(versions, tmp_path, fields, message):
    traffic = Traffic(versions[1], DecisionWriter(tmp_path), OnlineConfig())
    (decision,) = traffic.predict("sample", [[0]], None)["id"]
    assert message in traffic.report([{"id": decision, "reward": 1, **fields}])[0]
