"""What a run stored about its environment and spaces, in formats 1 and 2."""

from collections.abc import Iterator, Mapping
from typing import Any

_FRAMES_PER_STEP = 4
# The side of the smallest image that any stock convolution fits.
_MIN_IMAGE_SIDE = 5


def upgrade_environment(description: dict[str, Any]) -> dict[str, Any]:
    """A run's description, or the plan of seeds or of a study, which may lack spaces."""
    description = description | {"run": _limit_in_steps(description)}
    old = description.get("spaces", {})
    if "observation" not in old:
        return description
    spaces = upgrade_spaces(old)
    if spaces.get("encode") != old.get("encode"):
        # A resumed run reads its environment's spaces with this setting.
        description["settings"] = description["settings"] | {"encode": spaces["encode"]}
    if "NormalizeObservation" in description.get("wrappers", description["run"]["wrappers"]):
        spaces["normalized_outside"] = True
    return description | {"spaces": spaces}


def upgrade_spaces(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Spaces from a run, a model file, an export or a log. `encode` says how release 0.1 read them.

    Format 2 marks that reading as `image_rules` 1, and today's as 2.
    """
    spaces = dict(stored)
    if "format_version" in spaces:
        return spaces
    if spaces.pop("image_rules", 1) == 1:
        choices = dict(_first_readings(spaces["observation"], spaces["frame_stack"], ()))
        if encode := spaces.get("encode") or choices:
            spaces["encode"] = encode
    return spaces | {"format_version": 3}


def _first_readings(
    space: Mapping[str, Any], frame_stack: int, path: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
    """By key: only up to four channels came first, and a grid of floats was never convolved."""
    if space["type"] in ("Dict", "Tuple"):
        for key, part in space["items"] if space["type"] == "Dict" else enumerate(space["items"]):
            yield from _first_readings(part, frame_stack, (*path, str(key)))
    if space["type"] != "Box" or path[:1] == ("action_mask",):
        return
    key, shape = ".".join(path), space["shape"]
    if space["dtype"] not in ("uint8", "bool"):
        if len(shape) <= 4 and sum(side >= _MIN_IMAGE_SIDE for side in shape) >= 2:
            yield key, "flat"
    elif len(shape) == 3:
        yield key, "image:CHW" if frame_stack > 1 or shape[0] <= 4 < shape[2] else "image:HWC"
    elif len(shape) == 4:
        yield key, "image:KHWC"


def _limit_in_steps(description: Mapping[str, Any]) -> dict[str, Any]:
    """The run's settings. Release 0.1 counted an Atari game's `max_episode_steps` in frames."""
    run = dict(description["run"])
    counts_frames = run.pop("atari_limit", "frames") == "frames"
    kwargs = run.get("env_kwargs", {})
    limit = kwargs.get("max_episode_steps")
    if counts_frames and isinstance(limit, int) and limit > 0 and _skips_frames(description):
        run["env_kwargs"] = kwargs | {"max_episode_steps": -(-limit // _FRAMES_PER_STEP)}
    return run


def _skips_frames(description: Mapping[str, Any]) -> bool:
    """Whether tfrl's Atari preprocessing made one step of several of the environment's."""
    name, run = description["env"] or "", description["run"]
    is_atari = any(mark in name for mark in ("ALE/", "NoFrameskip", "ale_py:")) or (
        name.endswith("-v4") and description.get("spaces", {}).get("frame_stack") == 4
    )
    kwargs = run["env_kwargs"]
    is_preprocessed = run.get("env_backend") != "envpool" and kwargs.get("obs_type") != "ram"
    return is_atari and is_preprocessed and kwargs.get("frameskip", 1) == 1
