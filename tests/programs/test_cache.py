"""The folder of compiled programs, and the threads of the Python API."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tfrl
from tests.agents.probes import flat
from tfrl.programs import cache

TRAIN = [sys.executable, "-m", "tfrl", "train", "--algo=a2c", "--env=CartPole-v1", "--hidden=4"]
TRAIN += ["--eval_every=0", "--schedule_steps=80", "--preset=none"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The cache is on, in a folder of its own."""
    monkeypatch.setattr(cache, "_folders", None)
    monkeypatch.setattr(os, "environ", {cache.FOLDER_VARIABLE: str(tmp_path / "cache")})
    cache.turn_on()
    return tmp_path / "cache"


def test_commands_reuse_programs_and_end_with_the_same_weights(tmp_path):
    shared = tmp_path / "a cache"

    def train(name, *flags):
        variables = {**os.environ, cache.FOLDER_VARIABLE: str(shared)}
        subprocess.run([*TRAIN, f"--run_dir={tmp_path / name}", *flags], env=variables, check=True)
        return flat(tfrl.load(tmp_path / name, which="last").model.weights)

    def entries():
        return {path.name: path.stat().st_ino for path in shared.iterdir()}

    expected = train("plain", "--steps=80", "--nocompile_cache")
    assert not shared.exists()
    train("cached", "--steps=40")
    written = entries()
    assert len(written) == 2  # The update and the actor.
    np.testing.assert_array_equal(train("cached", "--steps=80", "--resume"), expected)
    assert entries() == written


@pytest.mark.parametrize("place", [0, 40, 300, -100, -30, -5])
def test_a_damaged_entry_is_missing_or_whole(folder, place):
    files = {"code": np.random.default_rng(0).bytes(1000)}
    cache.write("program", files)
    assert cache.read("program") == files
    (path,) = folder.iterdir()
    content = bytearray(path.read_bytes())
    content[place] ^= 0x55
    for damaged in (content, content[:place]):
        path.write_bytes(damaged)
        assert cache.read("program") in ({}, files)


def test_the_entries_that_went_unused_longest_are_dropped(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    folder.mkdir()
    (folder / "my-program-1.zip").write_text("mine" * 2000)
    for name in "abc":
        cache.write(name, {name: np.random.default_rng(0).bytes(1000)})
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
    cache.read("a")
    cache.write("d", {"d": np.random.default_rng(0).bytes(1000)})
    assert [name for name in "abcd" if cache.read(name)] == ["a", "c", "d"]
    assert (folder / "my-program-1.zip").exists()


@pytest.mark.parametrize("other", ["processor", "_versions", "usable_cores"])
def test_another_processor_or_version_has_entries_of_its_own(folder, monkeypatch, other):
    cache.write("program", {"code": b"1"})
    monkeypatch.setattr(cache, "_folders", None)
    cache.turn_on()
    assert cache.read("program")
    monkeypatch.setattr(cache, "_folders", None)
    monkeypatch.setattr(cache, other, lambda: "another")
    cache.turn_on()
    assert not cache.read("program")


def test_a_folder_that_cannot_be_written_costs_only_the_entry(folder):
    folder.write_text("a file is in the way")
    cache.write("program", {"code": b"1"})
    assert cache.read("program") == {}


def test_threads_are_chosen_only_for_a_small_network_before_tensorflow_starts():
    script = """if True:
        import os, tensorflow as tf, tfrl
        spaces, threading = tfrl.make_env("CartPole-v1").spaces, tf.config.threading
        make = tfrl.PPO
        for before, hidden in [
            (lambda: None, 64),
            (lambda: None, 256),
            (lambda: tf.constant(0), 64),
            (lambda: threading.set_intra_op_parallelism_threads(3), 64),
            (lambda: os.environ.update(TF_NUM_INTRAOP_THREADS="2"), 64),
        ]:
            if not os.fork():
                before()
                make(spaces, hidden=hidden)
                print(threading.get_intra_op_parallelism_threads(), flush=True)
                os._exit(0)
            os.wait()
    """
    variables = {k: v for k, v in os.environ.items() if k != "TF_NUM_INTRAOP_THREADS"}
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True)
    assert done.stdout.split() == [b"1", b"0", b"0", b"3", b"0"], done.stderr
