"""A run reads its log as the run that it resumes or starts from did."""

import shutil

import numpy as np
import pytest

import tfrl
from tests.release.catalogue import SHARED, stored, untidy_rows
from tfrl.estimators.agent_policy import ModelPolicy

TINY = SHARED | {"updates": 1, "batch_size": 2, "eval_every": 0}
VISITS = """user,город,spent,offer,gain,paid
1,Омск,5,0,1,7
1,Тула,0,1,0,8
2,Тула,9,1,1,9
2,Омск,0,0,0,6
"""
READING = {"columns": "episode=user,action=offer,reward=gain,ignore=spent,paid", "time_limit": 2}


def reading(run):
    return run.agent.spaces.features["reading"]


@pytest.mark.parametrize("algorithm", ["cql", "bc"])
def test_init_from_and_resuming_read_as_the_first_run_did(tmp_path, caplog, algorithm):
    data, first, second = (tmp_path / name for name in ("log.csv", "first", "second"))
    data.write_text(VISITS, "cp1251")
    parent = tfrl.train(algorithm, data=data, run_dir=first, encoding="cp1251", **READING, **TINY)
    assert reading(parent)["columns"]["state"] == ["город"]

    columns = "reward=paid"
    child = tfrl.train(
        algorithm, data=data, run_dir=second, init_from=first, columns=columns, **TINY
    )
    changed = reading(parent)["columns"] | {"reward": ["paid"], "ignore": ["spent"]}
    assert reading(child) == reading(parent) | {"columns": changed, "unused": ["gain"]}

    shutil.rmtree(first)
    assert reading(tfrl.train(run_dir=second, resume=True, updates=2)) == reading(child)
    assert "encoding=" not in caplog.text


def test_a_log_that_now_reads_differently_is_mapped_onto_the_stored_schema(tmp_path, caplog):
    old = shutil.copytree(stored(1, "untidy_log"), tmp_path / "old")
    again = {"run_dir": old, "resume": True, "data": untidy_rows(), "progress": False}
    with pytest.raises(tfrl.UsageError, match="reads it differently.*accept_changed_data=True"):
        tfrl.train(**again, updates=4)

    seen = []

    class Watch(tfrl.Callback):
        def on_train_begin(self, trainer):
            seen.append(trainer.collector.collect())

    run = tfrl.train(**again, updates=4, accept_changed_data=True, callbacks=[Watch()])
    assert run.agent.updates == 4
    assert "Dropped 6 of the 36 transitions" in caplog.text
    # The stored features are a, then z. Row z has a = z % 5, and the action 10 or 20 by z % 2.
    a, z = seen[0].observation[:, 0].T
    assert ((a == z % 5) | (z == 4)).all()
    assert (seen[0].action[:, 0] == z % 2).all()

    assert tfrl.train(**again, updates=5).agent.updates == 5
    with pytest.raises(tfrl.UsageError, match="accept_changed_data"):
        tfrl.train(**again | {"data": untidy_rows()[3:]}, updates=6)


def test_the_best_policy_is_scored_again_on_a_changed_log(tmp_path):
    def rows(reward):
        return [{"x": i % 7, "action": i % 2, "reward": reward, "pscore": 0.5} for i in range(60)]

    options = TINY | {"updates": 2, "eval_every": 2, "held_out": 0.5}
    first = tfrl.train("cql", data=rows(100), run_dir=tmp_path, **options)
    assert first.trainer.best_score == pytest.approx(100, rel=0.05)
    changed = {"data": rows(1), "accept_changed_data": True, "progress": False}
    run = tfrl.train(run_dir=tmp_path, resume=True, updates=4, **changed)
    assert run.trainer.best_score == pytest.approx(1, rel=0.05)


def test_a_clone_of_rllibs_pendulum_gets_the_experts_torque():
    rows = [
        {"eps_id": i, "obs": [1, 0, i / 8], "actions": [0.5], "rewards": 0, "dones": True}
        for i in range(8)
    ]
    options = TINY | {"data": rows, "env": "Pendulum-v1", "updates": 60, "learning_rate": 0.03}
    with pytest.raises(tfrl.UsageError, match="action_scale=normalized"):
        tfrl.train("bc", **options)
    agent = tfrl.train("bc", action_scale="normalized", **options).agent
    torque = agent.model.step(np.float32([[1, 0, 0.5]]), deterministic=True).action
    assert torque.item() == pytest.approx(1, abs=0.25)


def test_a_policy_never_takes_the_paying_action_where_the_states_mask_forbids_it():
    rows = [
        {"obs": {"x": i % 5, "action_mask": [1, 1, i % 3 // 2]}, "action": i % 3, "reward": i % 3}
        for i in range(60)
    ]
    options = TINY | {"updates": 20, "batch_size": 16, "learning_rate": 0.05}
    model, log = tfrl.train("cql", data=rows, **options).agent.model, tfrl.read_log(rows)
    chosen = ModelPolicy(model, log)(log.observation, log.offered(log.state_index)).argmax(axis=1)
    assert ((chosen == 2) == (log.action == 2)).all()
