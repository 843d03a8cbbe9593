"""A function or a `Policy` in `ope`, `plot`, `compare` and the commands."""

import json
import shutil

import numpy as np
import pytest

import tfrl
from tests.cli.commands import assert_short_error, call
from tests.multiagent.toy_games import Nim, Secret
from tests.review.conftest import COST, TINY, shop_log
from tests.review.toys import RAMP, follow, stay
from tfrl.cli import compare, evaluate, ope, plot, record
from tfrl.training.rollouts import environment_seed

ENV, STAY = f"--env={RAMP}", "tests.review.toys:stay"


def mail_in_japan(row):
    return "mail" if row["country"] == "日本" else "wait"


def balance(observation):
    return int(observation[2] + observation[3] > 0)


def test_a_rule_in_ope_is_the_table_of_its_choices():
    table = shop_log(400, 1)
    agrees = (table["action"] == "mail") == (table["country"] == "日本")
    result = tfrl.ope(table, mail_in_japan, baseline=lambda row, mask: "wait", resamples=50)
    assert result.estimates["ips"].value == pytest.approx(np.mean(2 * agrees * table["reward"]))
    assert (result.verdict, result.baseline.value) == ("better", pytest.approx(0, abs=0.02))
    with pytest.raises(tfrl.UsageError, match="gave 0, but the log's actions are mail, wait"):
        tfrl.ope(table, lambda row: 0)
    with pytest.raises(tfrl.UsageError, match="no feature 'county'. Did you mean 'country'"):
        tfrl.ope(table, lambda row: row["county"])


def test_on_a_log_of_an_environment_a_rule_gets_that_environments_observations(tmp_path):
    log = tmp_path / "log.parquet"
    tfrl.evaluate("random", "CartPole-v1", episodes=20, max_steps=2, log=log)
    rule = tfrl.ope(log, balance, resamples=20)
    table = tfrl.ope(
        log, lambda x, offered=None: offered == (x[:, 2:3] + x[:, 3:] > 0), resamples=20
    )
    assert rule.estimates == table.estimates
    tfrl.evaluate(follow, RAMP, episodes=4, log=tmp_path / "ramp.csv")
    assert tfrl.explain(follow, tmp_path / "ramp.csv").importance["level"] == 1


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_policy_in_ope_equals_its_agent_but_does_not_know_its_rows(log_run, deterministic):
    policy, table = tfrl.Policy.from_agent(log_run.agent), shop_log(300, 2)
    options = {"resamples": 50, "deterministic": deterministic}
    own, frozen = (tfrl.ope(table, x, **options) for x in (log_run.agent, policy))
    assert frozen.gain.value == pytest.approx(own.gain.value, abs=1e-5)
    assert (own.verdict, frozen.verdict) == ("better", "unknown")
    assert tfrl.ope(table, policy, fresh=True, **options).verdict == "better"


def test_a_baseline_is_a_line_and_a_row_on_the_episodes_that_scored_the_run(control_run):
    expected = tfrl.evaluate(stay, RAMP, episodes=3, seed=environment_seed(0) + 2**30).mean
    for axis in ("steps", "episodes", "updates"):
        figure = tfrl.plot(control_run, x=axis, baseline={"idle": stay}, env=RAMP)
        *_, run, level = figure.axes[0].lines
        assert level.get_ydata().tolist() == [expected] * 2
        assert level.get_xdata().tolist() == [0, run.get_xdata()[-1]]
    assert figure.legends[0].get_texts()[-1].get_text() == f"idle on {RAMP}"
    rows = tfrl.compare(control_run, baseline=[stay, follow], env=RAMP).rows
    assert (rows[0].path, rows[0].iqm, rows[0].steps) == ("follow", 0, [0])
    assert [row.iqm for row in rows if row.path == "stay"] == [expected]
    own, again = tfrl.compare(
        control_run, baseline=tfrl.load(control_run, which="last"), env=RAMP
    ).rows
    assert own.iqm == pytest.approx(again.iqm)
    with pytest.raises(tfrl.UsageError, match="imports nothing that a stored file names"):
        tfrl.compare(control_run, baseline=stay)
    with pytest.raises(tfrl.UsageError, match="Give it as baseline="):
        tfrl.plot([control_run, stay])


def test_commands_take_a_function_or_an_export(control_run, log_run, tmp_path, capfd):
    _, out, _ = call(evaluate, capfd, STAY, ENV, "--episodes=2", "--cost_limits=over=1")
    assert f"Mean return {tfrl.evaluate(stay, RAMP, episodes=2).mean:.2f}" in out
    assert "Within the limits: over 0 (limit 1)." in out
    assert_short_error(call(evaluate, capfd, STAY), "name its environment with --env=ID")

    export = tfrl.export(tfrl.load(control_run), tmp_path / "export", format="litert")
    flags = [ENV, "--json", "--episodes=2", f"--env_kwargs={json.dumps({'cost': COST})}"]
    own, frozen = (json.loads(call(evaluate, capfd, x, *flags)[1]) for x in (control_run, export))
    assert frozen["returns"] == pytest.approx(own["returns"], rel=1e-4)

    _, out, _ = call(compare, capfd, control_run, f"--baseline={STAY}", ENV, "--json")
    assert "stay" in [row["path"] for row in json.loads(out)["rows"]]
    call(plot, capfd, control_run, "--baseline=random", ENV, f"--out={tmp_path / 'a.svg'}")
    assert "random on" in (tmp_path / "a.svg").read_text()

    data = shutil.copy(log_run.run_dir.parent / "a.csv", tmp_path)
    rule = f"--policy={__name__}:mail_in_japan"
    _, out, _ = call(ope, capfd, f"--data={data}", rule, "--baseline=uniform", "--resamples=50")
    assert "Verdict: better" in out and "export" not in out

    film = ["--env=CartPole-v1", "--max_steps=3", "--width=64", f"--out={tmp_path / 'a.gif'}"]
    assert "Return 3.00 in 3 steps" in call(record, capfd, f"{__name__}:balance", *film)[1]


class Wages(Secret):
    """One step. `blind` earns its action, and `seer` 100 times the action of `blind`."""

    def step(self, actions):
        views, _, *ends = super().step(actions)
        wage = float(actions["blind"][0])
        return views, {"blind": wage, "seer": 100 * wage}, *ends


@pytest.mark.parametrize("opponent", [None, "random"])
def test_in_a_game_a_baseline_takes_the_place_of_the_policies_that_learned(opponent, tmp_path):
    settings = {"policies": "separate", "frozen": "blind", "opponent": opponent, "num_envs": 1}
    settings |= {"run_eagerly": True, "eval_episodes": 2, "run_dir": tmp_path, **TINY}
    team = tfrl.train("a2c", Wages, steps=5, **settings).agent
    # The action of `seer` changes nothing, so whoever plays it earns the same.
    own, other = tfrl.compare(tmp_path, baseline=team.agents["seer"].model, env=Wages).rows
    assert own.iqm == other.iqm >= 1000
    options = {"noise": (), "bias": (), "delay": (), "opponent": opponent, "episodes": 1}
    (trial,) = tfrl.robustness(team, Wages, baseline=lambda _: 10, **options).trials
    assert trial.policy.returns.value == trial.baseline.returns.value >= 1000


def test_in_a_game_too_a_function_sees_one_episode_after_another():
    stones = []

    def take_one(observation):
        stones.append(int(observation["observation"]))
        return 1

    tfrl.evaluate(take_one, Nim, episodes=np.int64(2))
    assert stones == [4, 3, 2, 1] * 2
