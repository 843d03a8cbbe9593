"""Runs commands in this process, or in one that cannot load TensorFlow."""

import logging
import os
import pickle
import subprocess
import sys
from unittest import mock

import pytest

ENV = "--env=tests.remote.toys:Picky-v0"
TINY = ["--algo=a2c", ENV, "--num_envs=1", "--steps=5", "--run_eagerly", "--eval_episodes=1"]
NEW = "--algo=ppo --env=CartPole-v1"
_WITHOUT_TENSORFLOW = (
    "import runpy, sys; sys.modules.update(tensorflow=None, keras=None);"
    "runpy.run_module('tfrl', run_name='__main__')"
)


def call(command, capfd, *arguments):
    """The exit status, output and errors. What a binary sets globally is put back."""
    logger = logging.getLogger("tfrl")
    kept = {name: getattr(logger, name) for name in ("handlers", "propagate", "level")}
    command.FLAGS.unparse_flags()
    capfd.readouterr()
    with (
        mock.patch.multiple(logger, **kept),
        mock.patch.dict(os.environ),
        mock.patch.object(sys, "path", list(sys.path)),
        pytest.raises(SystemExit) as stop,
    ):
        command.main([str(argument) for argument in arguments])
    command.FLAGS.unparse_flags()
    return stop.value.code, *capfd.readouterr()


def run_here(jobs, parallel):
    """Stands in for `run_locally`, whose processes would each import TensorFlow."""
    for index, job in enumerate(jobs):
        pickle.loads(job.work)()
        yield index, 0


def without_tensorflow(*arguments):
    command = [sys.executable, "-c", _WITHOUT_TENSORFLOW, *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.returncode, result.stdout, result.stderr


def assert_short_error(result, message):
    status, out, err = result
    assert (status, out) == (2, "")
    assert len(err.splitlines()) <= 2 and err.splitlines()[-1].startswith("error: "), err
    assert message in err


def users_environment():
    """The variables of a shell in which nobody has silenced TensorFlow."""
    return {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
