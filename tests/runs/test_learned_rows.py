"""A run knows the rows that it and its ancestors learned from."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import tfrl
from tests.release.catalogue import stored
from tests.release.observing import command

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")
TINY = {"hidden": (4,), "run_eagerly": True, "progress": False, "eval_every": 0}
QUICK = {"resamples": 50, "folds": 2}


def noise(rows, seed, features=4):
    """The action never affects the reward."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, features))).add_prefix("x")
    columns = {"action": rng.integers(2, size=rows), "reward": rng.normal(size=rows)}
    return table.assign(**columns, propensity=0.5, terminated=True)


def judged(policy, *tables, **options):
    """How many episodes count, once the tables are joined and shuffled."""
    table = pd.concat(tables).sample(frac=1, random_state=0)
    return tfrl.ope(table, policy, **QUICK, **options).episodes


def test_a_policy_that_learned_a_log_s_noise_is_not_called_better_once_the_log_grows(capfd):
    old, new = noise(2000, 0, features=40), noise(300, 1, features=40)
    run = tfrl.train("cql", data=old, updates=1500, eval_every=0, run_dir="run", progress=False)
    model = run.agent.model

    def unrecognised(states, offered):
        return np.eye(2)[model.step(states, deterministic=True).action]

    assert tfrl.ope(old, unrecognised, **QUICK).verdict == "better"
    same = tfrl.ope(old, run.agent, **QUICK)
    assert same.verdict == "unknown" and "every episode" in same.reason
    assert np.isnan(same.gain.value)

    pd.concat([old, new[:1]]).to_csv("log.csv", index=False)
    assert command("ope", "--data=log.csv", "--policy=run") == 0
    out = capfd.readouterr().out
    assert "Verdict: unknown." in out and "fewer than 30" in out and "tfrl export" not in out

    grown = tfrl.ope(pd.concat([old, new]), model, **QUICK)
    assert vars(grown.gain) == pytest.approx(vars(tfrl.ope(new, unrecognised, **QUICK).gain))
    assert judged("uniform", old, new, baseline=run.agent) == 300


def test_demos_prefill_and_data_are_handed_down_even_once_the_ancestors_are_gone():
    first, second, third, new = (noise(100, seed) for seed in range(4))
    tfrl.train("bc", "CartPole-v1", demos=first, updates=1, run_dir="clone", **TINY)
    online = {"steps": 8, "num_envs": 1, "rollout_length": 8, "preset": "none", **TINY}
    tfrl.train("gail", "CartPole-v1", demos=second, init_from="clone", run_dir="gail", **online)
    shutil.rmtree("clone")
    assert judged(tfrl.load("gail"), first, second, third, new) == 200

    online = {"steps": 2, "preset": "none", **TINY}
    tfrl.train("dqn", "CartPole-v1", prefill=first, run_dir="a", **online)
    tfrl.train("cql", data=second, updates=1, init_from="a", run_dir="b", **TINY)
    shutil.rmtree("a")
    changed = {"data": third, "accept_changed_data": True, "progress": False}
    tfrl.train(run_dir="b", resume=True, updates=2, **changed)
    assert judged(tfrl.load("b"), first, second, third, new) == 100


def test_a_run_s_own_verdict_leaves_out_held_out_rows_that_its_parent_learned_from():
    old, new = noise(200, 0), noise(200, 1)
    tfrl.train("cql", data=old, updates=1, run_dir="a", **TINY)
    settings = {"data": pd.concat([old, new]), "held_out": 0.5, **TINY, "eval_every": 1}
    run = tfrl.train("cql", updates=1, init_from="a", run_dir="b", **settings)
    _, held_out = tfrl.read_log(settings["data"]).split(0.5, seed=0)
    expected = np.isin(held_out.observation[:, 0].astype("f4"), new.x0.astype("f4")).sum()
    assert run.judgement.episodes == expected < 200
    resumed = tfrl.train(run_dir="b", resume=True, updates=2, data=settings["data"], progress=False)
    assert resumed.judgement.episodes == expected


def test_a_policy_that_knows_no_rows_gets_no_verdict_until_it_is_told(capfd):
    old, new = noise(100, 0), noise(150, 1)
    run = tfrl.train("cql", data=old, updates=1, run_dir="run", **TINY)
    run.agent.model.save("model.keras")
    (run.run_dir / "learned_rows.zip").unlink()  # As in an earlier release.
    child = tfrl.train("cql", data=new[:50], updates=1, init_from="run", **TINY).agent
    for policy, left in [
        (tfrl.load_model("model.keras"), 150),
        (tfrl.load("run"), 150),
        (child, 100),
    ]:
        assert "may have learned" in tfrl.ope(new, policy, **QUICK).reason
        assert "may have learned" not in tfrl.ope(new, policy, fresh=True, **QUICK).reason
        told = tfrl.ope(pd.concat([old, new]), policy, learned_from=old, **QUICK)
        assert told.episodes == left and "may have learned" not in told.reason

    old.to_csv("old.csv", index=False)
    pd.concat([old, new]).to_parquet("all.parquet")
    assert (
        command("ope", "--data=all.parquet", "--policy=run", "--learned_from=old.csv", "--json")
        == 0
    )
    assert json.loads(capfd.readouterr().out)["episodes"] == 150
    with pytest.raises(tfrl.UsageError, match="learned_from needs an agent"):
        tfrl.ope(new, "uniform", learned_from=old)


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_of_an_earlier_release_needs_its_log(version):
    agent, log = tfrl.load(stored(version, "logged")), stored(version, "offers.csv")
    assert "may have learned" in tfrl.ope(log, agent, **QUICK).reason
    reason = tfrl.ope(log, agent, learned_from=log, **QUICK).reason
    assert "every episode" in reason and "may have learned" not in reason


def test_a_run_s_own_verdict_counts_no_copy_of_a_row_that_it_learned_from():
    rows = noise(300, 0)
    data = pd.concat([rows[:200], rows[100:]])
    run = tfrl.train("cql", data=data, updates=1, held_out=0.5, **TINY | {"eval_every": 1})
    training, held_out = (set(x.observation[:, 0]) for x in tfrl.read_log(data).split(0.5, seed=0))
    assert run.judgement.episodes == len(held_out - training) < len(held_out)
    assert any("copies of others" in warning for warning in run.judgement.warnings)
