import json

import numpy as np
import pytest

import tfrl
from tfrl.formats import FORMAT_VERSION
from tfrl.runs.directory import RunDirectory


def test_a_description_is_stamped_with_its_versions(tmp_path):
    RunDirectory(tmp_path).describe({"seed": 3})
    stored = RunDirectory(tmp_path).description()
    assert (stored["seed"], stored["format_version"]) == (3, FORMAT_VERSION)
    assert stored["versions"]["numpy"] == np.__version__


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(tfrl.UsageError, match="format version 99.*Upgrade"):
        RunDirectory(tmp_path).description()


@pytest.mark.parametrize("text", ["", '{"format_ver', "[1]", "{}", '{"format_version": "1"}'])
def test_a_damaged_description_is_named(tmp_path, text):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(tfrl.StorageError, match="run.json is damaged"):
        RunDirectory(tmp_path).description()


def test_an_agent_is_not_taken_for_a_decoder(tmp_path):
    RunDirectory(tmp_path).describe({"kind": "agent"})
    with pytest.raises(tfrl.UsageError, match="holds an agent"):
        RunDirectory(tmp_path).description(kind="sequence")


def test_a_second_writer_is_refused_and_deletes_nothing(tmp_path):
    with RunDirectory(tmp_path):
        (unfinished := tmp_path / ".unfinished-0-last.npz").touch()
        with pytest.raises(tfrl.UsageError, match="Another process"), RunDirectory(tmp_path):
            pass
        assert unfinished.exists()
    with RunDirectory(tmp_path):
        assert not unfinished.exists()


def test_only_an_empty_folder_takes_a_new_run(tmp_path):
    (tmp_path / ".gitkeep").touch()
    RunDirectory(tmp_path).require_unused()
    (tmp_path / "notes.txt").touch()
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(tfrl.UsageError, match="not empty"):
            RunDirectory(path).require_unused()


def test_the_last_policy_stands_in_for_a_missing_best(tmp_path):
    directory = RunDirectory(tmp_path)
    with pytest.raises(tfrl.UsageError, match="no best policy"):
        directory.load_policy("best", None)
    directory.save_policy("last", {"w": 2}, 20)
    assert directory.load_policy("best", None) == {"w": 2}
    directory.save_policy("best", {"w": 1}, 10)
    assert [directory.load_policy(which, None)["w"] for which in ("best", "last")] == [1, 2]
