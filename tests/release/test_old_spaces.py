"""What release 0.1 meant by a space or an Atari limit, written out in today's terms."""

import numpy as np
import pytest
from gymnasium import spaces as gym

from tfrl.formats.spaces import upgrade_environment
from tfrl.models.encoder import ObservationEncoder
from tfrl.models.torsos import Torso
from tfrl.spaces.description import Spaces

PLANES = gym.Dict(
    map=gym.Box(0, 1, (6, 8, 8)),
    pair=gym.Tuple([gym.Box(0, 255, (6, 8, 8), np.uint8), gym.Box(0, 1, (3,))]),
)


def stored(spaces, **marks):
    return {k: v for k, v in spaces.to_dict().items() if k != "format_version"} | marks


@pytest.mark.parametrize("marks", [{}, {"image_rules": 1}])
def test_the_first_releases_images_keep_their_axes_and_its_floats_stay_flat(marks):
    once = Spaces.from_dict(stored(Spaces(PLANES, gym.Discrete(2)), **marks))
    spaces = Spaces.from_dict(once.to_dict())
    assert spaces.encode == {"map": "flat", "pair.0": "image:HWC"}
    encoder, torso = ObservationEncoder(spaces), Torso(spaces, hidden=(2,), cnn="small")
    torso(encoder(spaces.observation_layout.unflatten(spaces.observation_layout.zeros(1))))
    assert [tuple(w.shape) for w in torso.weights if len(w.shape) == 4] == [(3, 3, 8, 16)]
    assert "observation_map" in encoder.normalizers


def test_later_spaces_are_read_as_new_ones():
    new = Spaces(PLANES, gym.Discrete(2))
    for data in (new.to_dict(), stored(new, image_rules=2)):
        assert Spaces.from_dict(data).to_dict() == new.to_dict()


@pytest.mark.parametrize(
    ("env", "run", "kwargs", "limit"),
    [
        ("ALE/Pong-v5", {}, {}, 10),
        ("PongNoFrameskip-v4", {"atari_limit": "frames"}, {}, 10),
        ("ALE/Pong-v5", {"atari_limit": "steps"}, {}, 38),
        ("ALE/Pong-v5", {}, {"frameskip": 4}, 38),
        ("ALE/Pong-v5", {}, {"obs_type": "ram"}, 38),
        ("ALE/Pong-v5", {"env_backend": "envpool"}, {}, 38),
        ("Hopper-v4", {}, {}, 38),
        (None, {}, {}, 38),
    ],
)
def test_a_limit_in_frames_becomes_one_in_steps(env, run, kwargs, limit):
    run = run | {"env_kwargs": kwargs | {"max_episode_steps": 38}}
    upgraded = upgrade_environment({"env": env, "run": run})["run"]
    assert upgraded["env_kwargs"]["max_episode_steps"] == limit and "atari_limit" not in upgraded
