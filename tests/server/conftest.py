import shutil

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as gym

import tfrl
from tfrl.serving.export import export_model

SPACES = tfrl.Spaces(gym.Box(-np.inf, np.inf, (1,)), gym.Discrete(3))


class Always(tfrl.QModel):
    """It prefers one action, and its value is the observation."""

    def __init__(self, action):
        super().__init__(SPACES)
        self.action = action

    def call(self, observation):
        return observation + tf.one_hot(self.action, 3) - 1


@pytest.fixture(scope="session")
def versions(tmp_path_factory):
    """Files by their version, whose action is that number less one. The last has a cost limit."""
    folder, files = tmp_path_factory.mktemp("versions"), {}
    for version, limits in ((1, {}), (2, {}), (3, {"heat": 1.0})):
        origin = {"run": {}, "settings": {"cost_limits": limits}}
        path = export_model(Always(version - 1), folder, format="litert", epsilon=0, origin=origin)
        files[version] = shutil.copy(path, folder / f"{version}.tflite")
    return files
