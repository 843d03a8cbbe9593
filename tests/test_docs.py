"""The manual's Python runs as it stands, and its generated page is current."""

import re
from pathlib import Path

import gymnasium as gym
import pytest

import tfrl
from docs import write_settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    """Runs a page's Python blocks in order, in an empty folder; returns their variables.

    With `headings`, it runs only the blocks of those sections. The title counts as one.
    """
    monkeypatch.chdir(tmp_path)

    def run(name, *headings):
        variables = {"__name__": "__main__"}
        text = (ROOT / "docs" / name).read_text(encoding="utf-8")
        if headings:
            sections = dict(part.split("\n", 1) for part in re.split(r"(?m)^##? ", text)[1:])
            text = "".join(sections[heading] for heading in headings)
        for block in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            exec(compile(block, name, "exec"), variables)
        return variables

    yield run
    gym.registry.pop("Corridor-v0", None)


def test_the_settings_page_is_current():
    stored = write_settings.PAGE.read_text(encoding="utf-8")
    assert stored == write_settings.render(), "Run: python docs/write_settings.py"


def test_ci_runs_the_test_command_of_the_readme():
    commands = re.findall(r"^python3 .*pytest.*$", PAGES[0].read_text(encoding="utf-8"), re.M)
    assert len(commands) == 2
    assert all(command in (ROOT / ".ci" / "run").read_text() for command in commands)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r'(?:\]\(|src=")([^)"#:]+)[)"#]', prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_readme(run_page):
    variables = run_page("../README.md")
    assert variables["action"].shape == variables["value"].shape == (1,)
    # Balancing for ever is worth 1 / (1 - gamma), with the preset's gamma of 0.98.
    assert variables["value"][0] == pytest.approx(50, abs=3)


def test_getting_started(run_page):
    assert run_page("getting-started.md")["result"].mean >= 400
    assert Path("export/first/1/saved_model.pb").is_file()


def test_environments(run_page):
    assert run_page("environments.md", "Your own environment")["result"].mean == -5


def test_inputs(run_page):
    assert run_page("inputs.md", "Sets and graphs")["action"] == 1


def test_hindsight(run_page):
    assert run_page("environments.md", "Hindsight")["result"].success_rate > 0.9


def test_online(run_page):
    variables = run_page("online.md")
    # Random torques score about -1,200, and random offers 0.
    assert variables["result"].mean > -600
    assert sum(variables["earned"][-100:]) > 30


def test_backends(run_page, capsys):
    run_page("speed.md")
    # The best policy needs 2.0 steps that cost, on average; a random one about 10.
    assert float(capsys.readouterr().out) > -3


def test_models(run_page):
    variables = run_page("models.md", "A torso", "A model", "A model's own losses")
    assert isinstance(variables["run"].agent.model, variables["Forecaster"])


def test_extending(run_page):
    variables = run_page("extending.md")
    assert variables["batch"].observation.shape == (16, 4, 4)
    assert variables["agent"].updates == 51


def test_memory(run_page):
    variables = run_page("inputs.md", "A memory")
    assert variables["step"].value is None
    assert variables["state"].shape == (128,)


def test_reports(run_page):
    assert run_page("reports.md")["found"].importance["speed"] == 1


def test_devices(run_page):
    variables = run_page("serving.md", "Small devices")
    assert (variables["folder"] / "policy.c").is_file()
    assert variables["report"]["agreement"] > 0.8


def test_limits(run_page):
    assert run_page("limits.md")["result"].costs["strain"].shape == (5,)


def test_teachers(run_page):
    small = run_page("teachers.md")["small"].agent
    # Random pushes last about 22 steps.
    assert tfrl.evaluate(small, "CartPole-v1", episodes=3).mean > 45


def test_keras(run_page):
    variables = run_page("models.md", "Keras layers", "`.keras` files")
    assert variables["last"]["layer_loss"] > 0
    assert variables["last"]["learning_rate"] == pytest.approx(1e-4)
    assert variables["result"].mean > 5


def test_acting(run_page):
    variables = run_page("models.md", "Acting")
    assert variables["value"].shape == ()
    assert variables["actions"].shape == (64,)
    assert variables["chances"].tolist() == [1, 0]
    assert variables["state"].shape == (variables["model"].state_size,)


def test_exports(run_page):
    variables = run_page("serving.md", "`tfrl.Policy`")
    is_best = variables["drawn"]["action_name"] == variables["name"]
    assert variables["drawn"]["propensity"] == pytest.approx(0.95 if is_best else 0.05)


def test_games(run_page):
    variables = run_page("games.md")
    assert list(variables["team"].agents) == ["speaker_0", "listener_0"]
    assert variables["result"].wins > variables["result"].losses


def test_imitation(run_page):
    variables = run_page("imitation.md")
    assert variables["run"].agent.steps == 1024
    assert variables["demos"].num_episodes == 5


def test_tracking(run_page, capsys):
    assert run_page("runs.md", "Trackers", "In a notebook")["run"].run_dir == Path("runs/cell")
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["1024", "2048"]


def test_runs(run_page):
    variables = run_page("runs.md", "Callbacks")
    assert variables["run"].trainer.stop_reason == "an episode lasted 100 steps"
    assert variables["longer"].agent.steps > variables["run"].agent.steps
    assert "longest_episode" in Path("runs/short/metrics.csv").read_text()
