import json
import shutil
import warnings
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as gym

import tfrl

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
        path = tfrl.export(Always(version - 1), folder, format="litert", epsilon=0)
        with zipfile.ZipFile(path, "a") as archive, warnings.catch_warnings(action="ignore"):
            manifest = json.loads(archive.read("manifest.json")) | {"cost_limits": limits}
            archive.writestr("manifest.json", json.dumps(manifest))
        files[version] = shutil.copy(path, folder / f"{version}.tflite")
    return files
