import os
import subprocess
import sys
from unittest import mock

import pytest

from tfrl.errors import StorageError, UsageError
from tfrl.serving.versions import write_version


def write(folder, version):
    (folder / "saved_model.pb").write_text("ours")


def test_the_next_version_follows_the_largest_number(tmp_path):
    for name in ("9", "10", "notes"):
        (tmp_path / name).mkdir()
    assert write_version(tmp_path, write) == tmp_path / "11"


def test_a_version_that_another_writer_takes_meanwhile_is_kept(tmp_path):
    def write_while_overtaken(folder, version):
        if not (tmp_path / "1").exists():
            write_version(
                tmp_path, lambda other, _: (other / "saved_model.pb").write_text("theirs")
            )
        write(folder, version)

    assert write_version(tmp_path, write_while_overtaken) == tmp_path / "2"
    assert [(x / "saved_model.pb").read_text() for x in sorted(tmp_path.iterdir())] == [
        "theirs",
        "ours",
    ]


def test_a_file_or_a_version_is_no_place_for_versions(tmp_path):
    version = write_version(tmp_path, write)
    with pytest.raises(UsageError, match="itself a SavedModel"):
        write_version(version, write)
    with pytest.raises(UsageError, match="is a file"):
        write_version(version / "saved_model.pb", write)


def test_an_unreadable_folder_gives_a_short_message(tmp_path):
    denied = mock.patch.object(os, "listdir", side_effect=PermissionError(13, "Permission denied"))
    with denied, pytest.raises(StorageError, match="Could not read the folder .*Permission denied"):
        write_version(tmp_path, write)


def test_policy_and_the_server_import_no_tensorflow():
    code = "import sys, tfrl.serving.policy, tfrl.server.app\n"
    code += "print({'tensorflow', 'keras'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
