import json
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from tests.analysis.run_files import write_run, write_small_run
from tfrl.analysis.curves import Curve, thinned
from tfrl.analysis.plot import draw, plot_runs
from tfrl.analysis.runs import find_runs, group_seeds
from tfrl.errors import UsageError
from tfrl.formats import FORMAT_VERSION


def lines(path, **options):
    panel = draw(find_runs(path), **options).axes[0]
    return {line.get_label(): line.get_xydata().T.tolist() for line in panel.lines}


@pytest.mark.parametrize(
    ("x", "training", "evaluation"),
    [
        ("steps", [10, 20, 30, 40], [20, 40]),
        ("episodes", [1, 2, 3, 4], [2, 4]),
        ("seconds", [0.5, 1, 1.5, 2], [1.1, 2.2]),
        ("updates", [1, 2, 3, 4], [2, 4]),
    ],
)
def test_training_is_smoothed_and_evaluation_is_not(tmp_path, x, training, evaluation):
    drawn = lines(write_small_run(tmp_path / "a"), x=x, smooth=2)
    assert drawn["training"] == [training, [1, 2.5, 6.5, 12.5]]
    assert drawn["evaluation"] == [evaluation, [50, 70]]


def test_a_logged_metric_skips_its_empty_cells(tmp_path):
    drawn = lines(write_small_run(tmp_path / "a"), metrics="value_loss")
    assert drawn == {"training": [[10, 40], [8, 2]]}


def test_seeds_become_their_interquartile_mean_inside_a_band(tmp_path):
    for seed, offset in enumerate([0, 10, 20, 1000]):
        write_small_run(tmp_path / f"seed{seed}", seed=seed, offset=offset)
    drawn = lines(tmp_path, smooth=1)
    assert drawn["training"][1] == [16, 19, 24, 31]
    assert drawn["evaluation"][1] == [65, 85]
    band = draw(find_runs(tmp_path), smooth=1).axes[0].collections[0].get_paths()[0].vertices
    assert (band[:, 1].min(), band[:, 1].max()) == (1, 1016)


def test_seeds_are_joined_only_where_all_have_data(tmp_path, caplog):
    write_small_run(tmp_path / "long")
    write_run(tmp_path / "short", seed=1, episodes=[(15, 0, 5, 1), (25, 10, 10, 2)])
    assert lines(tmp_path, smooth=1)["training"] == [[15, 20, 25], [1.25, 4.5, 8.25]]
    assert "Only 1 of the 2 seeds" in caplog.text


def test_only_seeds_of_the_same_settings_are_grouped(tmp_path):
    for name, seed, rate in ("a", 0, 0.1), ("b", 1, 0.1), ("c", 0, 0.2):
        write_run(tmp_path / name, seed=seed, settings={"gamma": 0.9, "learning_rate": rate})
    for name in "de":
        write_run(tmp_path / name, env="Other-v0")
    groups = group_seeds(find_runs([tmp_path, tmp_path / "a"]))
    assert {group.label: [run.path.name for run in group.runs] for group in groups} == {
        "ppo on Toy-v0, learning_rate=0.1": ["a", "b"],
        "ppo on Toy-v0, learning_rate=0.2": ["c"],
        str(tmp_path / "d"): ["d"],
        str(tmp_path / "e"): ["e"],
    }


def write_described_run(path, seed, **entries):
    file = write_small_run(path, seed=seed, format_version=FORMAT_VERSION) / "run.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | entries))


@pytest.mark.parametrize(
    ("entries", "label"),
    [
        ({"transforms": ["Curiosity"]}, "transforms=Curiosity"),
        ({"eval_env": "Hard-v0"}, "eval_env=Hard-v0"),
        ({"run": {"env_kwargs": {"g": 9, "key": "hunter2"}}}, "env_kwargs={'g': 9}"),
    ],
)
def test_a_label_names_what_sets_runs_apart_and_no_shared_argument(tmp_path, entries, label):
    shared = {"run": {"env_kwargs": {"key": "hunter2"}}}
    write_described_run(tmp_path / "a", 0, **shared)
    write_described_run(tmp_path / "b", 1, **shared | entries)
    plain, other = group_seeds(find_runs(tmp_path))
    assert other.label == f"ppo on Toy-v0, {label}" and "hunter2" not in plain.label


@pytest.mark.parametrize(
    ("kind", "unit"),
    [("demos", "environment steps"), ("log", "updates"), ("text", "training sequences")],
)
def test_the_axis_says_what_a_step_of_the_run_is(tmp_path, kind, unit):
    dataset = {"setting": "data", "reading": {}, "fingerprint": "0"}
    write_described_run(tmp_path / "a", 0, **{kind: dataset})
    assert draw(find_runs(tmp_path)).axes[0].get_xlabel() == unit


def test_a_run_without_episodes_shows_its_losses_by_update(tmp_path):
    run = write_run(tmp_path / "a", env=None, metrics=[(0, 5, 0, 1, 3), (0, 10, 0, 2, 1)])
    assert lines(run) == {"training": [[5, 10], [3, 1]]}


def test_a_run_that_logged_nothing_still_gets_a_picture(tmp_path):
    out = plot_runs([write_run(tmp_path / "a", episodes=[])], tmp_path / "new" / "curve.png")
    with Image.open(out) as image:
        assert image.format == "PNG"


def test_thinning_averages_neighbours():
    curve = thinned(Curve(np.arange(6.0), np.array([0.0, 2, 10, 20, 5, 5])), 3)
    np.testing.assert_array_equal(curve, [[0.5, 2.5, 4.5], [1, 15, 5]])


def test_users_text_stays_text(tmp_path, monkeypatch):
    name = r"_$\notmath{$ <b>&"
    write_small_run(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    out = plot_runs(name, "a.svg", group=False, title=name)
    assert ElementTree.parse(out).getroot().tag.endswith("svg")
    figure = draw(find_runs(name), group=False)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [name]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ["value_los"]}, "Did you mean 'value_loss'"),
        ({"x": "time"}, "x must be one of"),
        ({"smooth": 0.9}, "whole number"),
        ({"out": "a.jpeg"}, "must end in .png or .svg"),
        ({"run_dirs": []}, "at least one run"),
        ({"run_dirs": ["absent"]}, "absent is not a folder"),
        ({"run_dirs": ["empty"]}, "holds no run"),
        ({"run_dirs": ["newer"]}, "format version 99"),
    ],
)
def test_mistakes_are_named_and_keep_the_old_picture(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    write_small_run(tmp_path / "a")
    write_run(tmp_path / "newer", format_version=99)
    (tmp_path / "empty").mkdir()
    (tmp_path / "a.png").write_text("old")
    with pytest.raises(UsageError, match=message):
        plot_runs(**{"run_dirs": ["a"], "out": "a.png", **options})
    assert (tmp_path / "a.png").read_text() == "old"


def test_the_command_needs_neither_tensorflow_nor_pyplot(tmp_path):
    program = (
        "import sys; sys.modules.update(tensorflow=None, keras=None);"
        "sys.modules['matplotlib.pyplot'] = None; from tfrl.cli.main import main; main()"
    )
    arguments = ["plot", write_small_run(tmp_path / "a"), "--metrics=return,value_loss"]
    subprocess.run([sys.executable, "-c", program, *arguments], cwd=tmp_path, check=True)
    with Image.open(tmp_path / "curves.png") as image:
        assert (31, 119, 180, 255) in {colour for _, colour in image.getcolors(2**20)}
