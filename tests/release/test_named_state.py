"""State is stored by name, whatever its grouping in memory, and names no class."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import tfrl
from tfrl.configs.registry import find_algorithm
from tfrl.formats.positions import name_variables
from tfrl.optim import grouping
from tfrl.runs.archive import read_archive
from tfrl.state import describe_parts

LAYOUTS = json.loads((Path(__file__).parent / "formats" / "1" / "layouts.json").read_text())
SMALL = {"hidden": (4,), "num_envs": 1, "eval_every": 0, "progress": False, "run_eagerly": True}
SMALL |= {"preset": "none", "learning_starts": 4, "batch_size": 4, "train_every": 4}
SMALL |= {"gradient_steps": 1, "schedule_steps": 24}


@pytest.mark.parametrize("algorithm", LAYOUTS)
def test_a_full_sized_format_1_state_fits_by_name(algorithm):
    """Format 1 grouped weights by their size, which the small stored runs do not show."""
    own = {"hidden": (64, 64)} if algorithm == "ppo" else {"hidden": (256, 256), "buffer_size": 256}
    own |= {"dueling": False, "layer_norm": False} if algorithm == "dqn" else {}
    scaled = {"normalize_rewards": algorithm == "ppo"}
    with tfrl.make_env("Pendulum-v1" if algorithm in ("sac", "td3") else "CartPole-v1") as envs:
        agent = find_algorithm(algorithm).agent_class()(envs.spaces, **own | scaled)
    agent.prepare(2)
    shapes = [[int(n) for n in text.strip("()").split(",") if n] for text in LAYOUTS[algorithm]]
    state = name_variables([np.zeros(s, np.float32) for s in shapes], describe_parts(agent.parts))
    for name, part in agent.parts.items():
        expected = {k: v.shape[name == "replay" :] for k, v in part.state_dict().items()}
        assert {k: v.shape[name == "replay" :] for k, v in state[name].items()} == expected


def test_a_run_resumes_under_another_grouping_of_its_weights(tmp_path, monkeypatch):
    whole = tfrl.train("sac", "Pendulum-v1", steps=24, **SMALL).agent.state_dict()["parts"]
    tfrl.train("sac", "Pendulum-v1", steps=12, run_dir=tmp_path, **SMALL)
    monkeypatch.setattr(grouping, "MAX_FLAT_SIZE", 0)
    run = tfrl.train(run_dir=tmp_path, resume=True, steps=24, progress=False)
    for part, arrays in run.agent.state_dict()["parts"].items():
        for name, array in arrays.items():
            np.testing.assert_allclose(array, whole[part][name], rtol=1e-4, atol=1e-7, err_msg=name)


def test_a_checkpoint_names_no_class_of_tfrls_and_no_layer_counter(tmp_path):
    def stored(folder):
        tfrl.train("dqn", "CartPole-v1", steps=8, run_dir=folder, **SMALL)
        return read_archive(sorted((folder / "checkpoints").iterdir())[-1])

    first, second = stored(tmp_path / "a"), stored(tmp_path / "b")
    assert b"tfrl" not in pickle.dumps(first)
    np.testing.assert_equal(first["agent"], second["agent"])


def test_an_agent_takes_the_state_dict_that_a_program_kept_from_format_1():
    folder = Path(__file__).parent / "formats" / "1" / "q"
    kept = read_archive(sorted((folder / "checkpoints").glob("*.npz"))[-1])["agent"]
    stored = tfrl.load(folder, which="last")
    agent = type(stored)(stored.spaces, seed=99, **stored.config.to_dict())
    agent.prepare(stored.config.num_envs)
    agent.load_state_dict(kept)
    np.testing.assert_equal(agent.policy_state(), stored.policy_state())
    assert len(agent.replay) > 0 and agent.updates == kept["updates"] > 0
