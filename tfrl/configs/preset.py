"""Tuned settings for known environments. Each algorithm has a TOML file in `presets/`."""

import fnmatch
import tomllib
from importlib import resources
from typing import Any

from tfrl.configs.registry import Algorithm
from tfrl.errors import UsageError, suggest


def presets_of(algorithm: str) -> dict[str, dict[str, Any]]:
    """Settings, with the run's `steps`, by environment id or by a pattern of ids."""
    file = resources.files("tfrl.configs") / "presets" / f"{algorithm}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}


def find_preset(
    algorithm: str, env_id: str | None, preset: str
) -> tuple[str | None, dict[str, Any]]:
    """The name and settings for `preset`: "auto" (by `env_id`), "none", or another id."""
    presets = presets_of(algorithm)
    wanted = env_id if preset == "auto" else preset
    for name, settings in presets.items():
        if wanted is not None and fnmatch.fnmatchcase(wanted, name):
            return name, settings
    if preset not in ("auto", "none"):
        raise UsageError(f"{algorithm} has no preset {preset!r}.{suggest(preset, presets)}")
    return None, {}


def preset_for(
    algorithm: Algorithm, env_id: str | None, preset: str
) -> tuple[str | None, dict[str, Any]]:
    """As `find_preset`. A subclass takes its base's, without the defaults that it redeclares."""
    base = algorithm.stock_base() or algorithm
    name, settings = find_preset(base.name, env_id, preset)
    ours, theirs = algorithm.config.fields(), base.config.fields()
    redeclared = {k for k in theirs if k not in ours or ours[k].default != theirs[k].default}
    return name, {key: value for key, value in settings.items() if key not in redeclared}
