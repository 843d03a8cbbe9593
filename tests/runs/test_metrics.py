import errno
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.compat.proto import event_pb2

import tfrl
from tests.training.logs import board, column, rows
from tfrl.runs.metrics import CsvFile, RunLog


def write(folder, steps, resume_step=0, **values):
    log = RunLog(folder, resume_step)
    for step in steps:
        log.add("metrics", {"step": step, "loss": step / 2, **values})
        log.flush()
    log.close()


def test_a_metric_that_appears_late_gets_a_column(tmp_path):
    log = RunLog(tmp_path)
    for row in ({"step": 1, "a": 0.5}, {"step": 2, "b": 3}, {"step": 3, "a": 1.5}):
        log.add("metrics", row)
        log.flush()
    log.close()
    cells = [(row["a"], row["b"]) for row in rows(tmp_path, "metrics")]
    assert cells == [("0.5", ""), ("", "3"), ("1.5", "")]
    assert board(tmp_path) == {"train/a": [(1, 0.5), (3, 1.5)], "train/b": [(2, 3)]}


@pytest.mark.parametrize("tail", ["", "1", "35,,,", "\0\0\0\0"])
def test_a_resumed_log_shows_no_step_twice(tmp_path, tail):
    write(tmp_path, [10, 20, 30])
    with (tmp_path / "metrics.csv").open("a") as file:
        file.write(tail)
    write(tmp_path, [30, 40], resume_step=20)
    assert column(tmp_path, "metrics", "step") == [10, 20, 30, 40]
    assert board(tmp_path) == {"train/loss": [(10, 5), (20, 10), (30, 15), (40, 20)]}


def test_a_name_stays_text_over_a_resume(tmp_path):
    names = {"=1+1": 1, 'a,"b"': 2, "'quoted": 3}
    write(tmp_path, [1], **names)
    write(tmp_path, [2], resume_step=1, **names)
    first, second = (list(row.items())[5:] for row in rows(tmp_path, "metrics"))
    assert first == second == [("'=1+1", "1"), ('a,"b"', "2"), ("''quoted", "3")]


def test_a_log_that_a_spreadsheet_saved_is_kept(tmp_path):
    write(tmp_path, [1, 2])
    path = tmp_path / "metrics.csv"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    write(tmp_path, [3], resume_step=2)
    assert column(tmp_path, "metrics", "loss") == [0.5, 1, 1.5]


@pytest.mark.parametrize(
    "text", ["step;loss\n1;0,5\n", "step,loss\n1,0.5\n2,high\n", "step\n1,2\n"]
)
def test_a_log_that_cannot_be_read_is_refused_and_left_alone(tmp_path, text):
    write(tmp_path, [1])
    (tmp_path / "metrics.csv").write_text(text)
    with pytest.raises(tfrl.StorageError, match=r"metrics\.csv"):
        RunLog(tmp_path, 1)
    assert (tmp_path / "metrics.csv").read_text() == text
    assert board(tmp_path) == {"train/loss": [(1, 0.5)]}


def test_a_full_disk_is_named(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    log = RunLog(tmp_path)
    log.add("metrics", {"step": 1})
    monkeypatch.setattr(Path, "open", full)
    with pytest.raises(tfrl.StorageError, match="logs.*No space left"):
        log.flush()


@pytest.mark.parametrize("is_released", [True, False])
def test_a_table_that_a_spreadsheet_has_locked_loses_no_row(tmp_path, monkeypatch, is_released):
    log, locked, plain_open = RunLog(tmp_path), [tmp_path / "metrics.csv"], Path.open

    def locking_open(path, mode="r", *args, **kwargs):
        if path in locked and mode[0] != "r":
            raise PermissionError(13, "Permission denied")
        return plain_open(path, mode, *args, **kwargs)

    monkeypatch.setattr(Path, "open", locking_open)
    for step in (1, 2):
        log.add("metrics", {"step": step, "loss": step / 2})
        log.flush(durable=True)
    if is_released:
        locked.clear()
    log.close()
    text = (tmp_path / ("metrics.csv" if is_released else "metrics-rest.csv")).read_text()
    assert text.splitlines() == ["step,updates,episodes,seconds,loss", "1,,,,0.5", "2,,,,1.0"]


def test_rows_that_waited_before_a_resume_are_kept(tmp_path):
    for step in (1, 2):
        table = CsvFile(tmp_path / "metrics.csv", ["step"])
        table.add({"step": [step]})
        table.close()
    assert (tmp_path / "metrics-rest.csv").read_text().split() == ["step", "1", "2"]


def test_tensorboard_gets_every_tenth_episode_past_ten_thousand(tmp_path):
    log = RunLog(tmp_path)
    for steps in np.split(np.arange(10_050), [9_995, 10_013]):
        log.add_episodes({"step": steps.tolist(), "return": steps.tolist()})
    log.close()
    (file,) = (tmp_path / "tensorboard").iterdir()
    events = map(event_pb2.Event.FromString, tf.data.TFRecordDataset(str(file)).as_numpy_iterator())
    plotted = [event.step for event in events if event.summary.value]
    assert plotted == [*range(10_000), *range(10_000, 10_050, 10)]
    assert len((tmp_path / "episodes.csv").read_text().splitlines()) == 1 + 10_050
