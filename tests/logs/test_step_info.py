"""Columns that `step_info` names reach `Batch.info`, and stay out of the state."""

import numpy as np
import pytest
from gymnasium import spaces as gym

import tfrl
from tfrl.configs.offline import DataConfig
from tfrl.logs.demonstrations import learnable_steps
from tfrl.logs.view import LogView
from tfrl.runs.tasks.reading import read_prefill, read_training_log
from tfrl.spaces.description import Spaces

SPACES = Spaces(gym.Box(-np.inf, np.inf, (1,)), gym.Discrete(2))
ROWS = [
    {"episode": i // 2, "step": i % 2, "x": i, "Heat Loss": i / 2, "action": i % 2, "reward": 1}
    for i in (3, 0, 5, 1, 4, 2)
]


@pytest.mark.parametrize("columns", [None, "state=x,heat*"])
def test_a_column_follows_its_rows_into_batches(columns):
    reading = DataConfig(columns=columns)
    log = read_training_log(ROWS, reading, cloning=False, step_info=["heat_loss"]).select([0, 2])
    batch = LogView(log, SPACES, step_info=["heat_loss"]).batch(np.array([3, 1]))
    assert batch.observation.tolist() == [[[5]], [[1]]]
    assert batch.info["heat_loss"].tolist() == [[2.5], [0.5]]
    assert batch.info["heat_loss"].dtype == np.float32


def test_prefill_has_it_and_a_column_keeps_its_other_role():
    keys = ["heat_loss", "step"]
    log = read_prefill(ROWS, DataConfig(), None, step_info=keys)
    steps = learnable_steps(log, SPACES, step_info=keys)
    assert steps.info["heat_loss"].tolist() == [0, 0.5, 1, 1.5, 2, 2.5]
    assert (steps.info["step"].tolist(), log.columns["step"]) == ([0, 1] * 3, ("step",))


@pytest.mark.parametrize("value", [None, "warm", float("inf"), 1e39])
def test_a_value_that_is_no_finite_number_is_named(value):
    with pytest.raises(tfrl.UsageError, match="row 2, column 'Heat Loss'"):
        tfrl.read_log([ROWS[0], ROWS[1] | {"Heat Loss": value}], columns="step_info=heat_loss")


def test_a_missing_column_is_named():
    with pytest.raises(tfrl.UsageError, match="no column 'cost' for the step_info"):
        read_training_log(ROWS, DataConfig(), cloning=False, step_info=["cost"])
    with pytest.raises(tfrl.UsageError, match="add step_info=heat_loss to columns"):
        LogView(tfrl.read_log(ROWS), SPACES, step_info=["heat_loss"])
