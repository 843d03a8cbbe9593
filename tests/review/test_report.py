import base64
import json
import re
import shlex
import shutil
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pytest
from bs4 import BeautifulSoup

import tfrl
from tests.cli.commands import assert_short_error, call
from tests.release.later_environments import Pennies
from tests.review.conftest import COST, shop_log
from tests.review.toys import RAMP, follow
from tfrl.cli import report, train, training
from tfrl.estimators.result import Estimate
from tfrl.review.findings import Findings
from tfrl.review.stress import Robustness, Score, Trial
from tfrl.review.wording import cautions, number, results
from tfrl.runs.planning import new_plan
from tfrl.training.evaluation import EvaluationResult

GAME = "pettingzoo.classic.tictactoe_v3:env"
OFFLINE = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
OFFLINE += ["--disable-background-networking", "--disable-component-update"]


def text_of(path, selector):
    page = BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")
    return [" ".join(element.get_text().split()) for element in page.select(selector)]


@pytest.fixture(scope="module")
def control_page(control_run):
    options = {"vary": {"slope": [2]}, "noise": (), "delay": 1, "bias": {"水位": 50}}
    options |= {"names": {"level": "水位"}, "cost_limits": {COST: 1e4}, "episodes": 30}
    return tfrl.report(control_run, baseline=follow, env=RAMP, **options)


@pytest.fixture(scope="module")
def log_page(log_run):
    return tfrl.report(log_run)


@pytest.fixture(scope="module")
def game_page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("game") / "run"
    settings = {"hidden": (8,), "num_envs": 1, "run_eagerly": True, "eval_every": 0}
    tfrl.train("a2c", GAME, steps=10, run_dir=folder, opponent="random", **settings)
    return tfrl.report(folder, env=GAME, episodes=6)


def test_it_leads_with_what_evaluation_finds(control_run, control_page):
    options = {"episodes": 30, "env_kwargs": {"cost": COST}, "cost_limits": {COST: 1e4}}
    result = tfrl.evaluate(tfrl.load(control_run), RAMP, **options)
    verdict = "Within" if result.within_limits else "Over"
    assert text_of(control_page, "h1") == [f"Worse than follow. {verdict} the limit on {COST}."]
    means = [result.mean, 0, result.costs[COST].mean(), 0]
    assert text_of(control_page, ".card .line b") == list(map(number, means))
    worst = f"Seed {result.returns.argmin()} · return {number(result.returns.min())}"
    assert text_of(control_page, "article > p")[1].startswith(worst)
    conditions = ["As it is", "slope = 2", "水位 reads 50 too high", "every sensor 1 step late"]
    assert text_of(control_page, ".trials th[scope=row]") == conditions


def test_its_command_plans_the_same_run_and_no_secret_or_folder_travels(control_run, control_page):
    words = shlex.split(text_of(control_page, "pre")[0])
    train.FLAGS(words[1:])
    plan = new_plan(training.request_of(train.FLAGS), is_stored=True).describe()
    train.FLAGS.unparse_flags()
    stored = json.loads((control_run / "run.json").read_text())
    assert plan["run"] == stored["run"] | {"env_kwargs": {"cost": "...", "secret": "..."}}
    assert {
        name: plan[name] for name in ("env", "seed", "steps", "settings")
    }.items() <= stored.items()
    page = control_page.read_text(encoding="utf-8")
    assert "hunter2" not in page and str(control_run.parent) not in page


def test_a_run_from_a_log_has_its_own_verdict_or_one_on_a_newer_log(log_run, log_page, tmp_path):
    assert text_of(log_page, "h1") == ["Better than the logging policy."]
    assert f"is {number(log_run.judgement.gain.value)} an" in text_of(log_page, ".points li")[0]
    assert "It acts mostly on country" in text_of(log_page, ".points b")
    assert str(log_run.run_dir.parent) not in log_page.read_text(encoding="utf-8")
    last = tfrl.report(log_run, tmp_path / "last.html", which="last")
    assert text_of(last, "h1") == ["No verdict."]

    def never(row):
        return "wait"

    newer = tfrl.report(log_run, tmp_path / "newer.html", data=shop_log(300, 5), baseline=never)
    assert text_of(newer, "h1") == ["Better than never."]
    assert text_of(newer, "pre")[1].count("--data=") == 1 and "mail" not in text_of(newer, "pre")[1]


def test_a_long_vocabulary_and_the_folders_of_files_stay_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [
        {"user": f"@{i % 40}", "plan": ["<b>", "$^$"][i % 3 == 0], "action": i % 2, "reward": i % 7}
        for i in range(400)
    ]
    (log := Path("acme", "a.jsonl")).parent.mkdir()
    log.write_text("\n".join(map(json.dumps, rows)))
    settings = {"updates": 1, "hidden": (8,), "eval_every": 0, "run_eagerly": True}
    tfrl.train("dqn", data=log, run_dir="run", progress=False, **settings)
    record = json.loads(Path("run/run.json").read_text())
    record["changes"] = [{"step": 1, "setting": "teacher", "from": "/acme/a", "to": "/acme/b"}]
    Path("run/run.json").write_text(json.dumps(record))
    page = tfrl.report("run", data=str(log), which="last").read_text(encoding="utf-8")
    pictures = re.findall(r'svg\+xml;base64,([^"]+)', page)
    drawn = {x.text for own in pictures for x in ET.fromstring(base64.b64decode(own)).iter()}
    assert {"<b>", "$^$"} <= drawn and any(x and x.startswith("#") for x in drawn)
    assert not any(x and "@" in x for x in drawn)
    assert "teacher was b in place of a" in page and "acme/" not in page


@pytest.mark.parametrize(
    ("episodes", "least_gain", "title"),
    [(40, 0, "Never behind"), (40, -9, "Perhaps behind"), (5, 0, "Too few episodes")],
)
def test_stress_trials_pass_only_if_their_intervals_show_it(episodes, least_gain, title):
    score = Score(Estimate(1, 0, 2), {}, True)
    trial = Trial("delay", "speed", 1, score, score, Estimate(0, least_gain, 1))
    findings = Findings(None, None, {}, "rule", robustness=Robustness([trial] * 2, {}, episodes))
    assert next(cautions(findings)).title.startswith(title)


def test_a_game_shows_its_outcomes_and_its_moves(game_page):
    result = tfrl.evaluate(game_page.parent, GAME, opponent="random", episodes=6)
    counts = f"Policy {result.wins} won · {result.draws} drawn · {result.losses} lost"
    assert text_of(game_page, ".line")[0] == counts
    assert text_of(game_page, "h1") == ["Too few episodes to compare with random actions."]
    moves = text_of(game_page, "article:first-child .turns li")
    assert [move[:-1] for move in moves[:3]] == ["player_1", "player_2", "player_1"]
    assert len({move[-1] for move in moves}) == len(moves) >= 5


def test_each_policy_of_a_team_of_an_earlier_release_is_explained(tmp_path):
    run = Path(__file__).parents[1] / "release" / "formats" / "2" / "team"
    options = {"env": Pennies, "episodes": 2, "noise": 0.1, "bias": (), "delay": ()}
    assert text_of(tfrl.report(run, tmp_path / "a.html", **options), "#inputs h3") == [
        "even",
        "odd",
    ]
    with pytest.raises(tfrl.UsageError, match="The policies are even, odd. Name one with policy="):
        tfrl.explain(run, Pennies)


@pytest.mark.parametrize(
    ("own", "costs", "titles"),
    [
        ([1, 2] * 20, [0, 1] * 20, ["Better than rule", "Within the limit on heat"]),
        (
            [-3, 4] * 20,
            [0, 1.9] * 20,
            ["Not shown to be better than rule", "Not shown to be within the limit on heat"],
        ),
        ([-1, -2] * 20, [1, 1.1] * 20, ["Worse than rule", "Over the limit on heat"]),
        (
            [1, 2],
            [0, 0],
            ["Too few episodes to compare with rule", "Not shown to be within the limit on heat"],
        ),
    ],
)
def test_a_headline_needs_the_whole_interval_on_its_side(own, costs, titles):
    def result(returns):
        info = {"heat": np.array(costs, float)}
        return EvaluationResult(
            np.array(returns, float), np.ones(len(own)), info=info, cost_limits={"heat": 1}
        )

    findings = Findings(None, None, {}, "rule", played=(result(own), result([0] * len(own))))
    assert [point.title for point in results(findings)] == titles


def test_chromium_finds_no_error_no_outside_request_and_names_as_text(
    control_page, log_page, game_page
):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=OFFLINE).new_page()
        events = []
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", events.append)
        page.on("request", lambda request: events.append(request.url))
        for path, name in (control_page, COST), (log_page, "country"), (game_page, "player_2"):
            events.clear()
            page.goto(path.as_uri())
            assert [x for x in events if not str(x).startswith("data:")] == [path.as_uri()]
            assert name in page.inner_text("body") and not page.query_selector("script")
            assert page.evaluate("[...document.images].map(x => x.naturalWidth)").count(0) == 0
            assert page.evaluate("document.images.length") > 0
            for width in (360, 1280):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_command_passes_its_flags_on(control_run, tmp_path, capfd):
    flags = [f"--env={RAMP}", "--episodes=2", "--noise=", "--delay=2", '--bias={"x": [1]}']
    flags += ["--names=x,y,z", '--vary={"fee": [1]}', f"--out={tmp_path / 'a.html'}"]
    assert call(report, capfd, control_run, *flags)[:2] == (0, f"Wrote {tmp_path / 'a.html'}\n")
    conditions = ["As it is", "fee = 1", "x reads 1 too high", "every sensor 2 steps late"]
    assert text_of(tmp_path / "a.html", ".trials th[scope=row]") == conditions


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--out=report.pdf", "must end in .html"),
        ("--baseline=random", "give a newer log as data"),
        ("--noise=1", "noise needs an environment"),
        ("--vary=slope", "must be a JSON object"),
    ],
)
def test_mistakes_get_a_short_error(log_run, flag, message, capfd):
    assert_short_error(call(report, capfd, log_run.run_dir, flag), message)
