"""A `seeds.json` or a `study.json` of format 1 or 2."""

import fnmatch
import json
from importlib import resources
from typing import Any

from tfrl.formats.descriptions import upgrade_description
from tfrl.formats.settings import upgrade_options, upgrade_settings


def upgrade_sweep(old: dict[str, Any]) -> dict[str, Any]:
    """One of format 2. Its plan holds every setting, so its release's defaults stay in force."""
    options = {
        name: x
        for name, x in old["options"].items()
        if name not in ("reader_version", "atari_limit")
    }
    plan = upgrade_description(old["plan"] | {"format_version": 2})
    return old | {"plan": plan, "options": upgrade_options(options)}


def first_release_preset(flags: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stored only the `flags`. These are the defaults and the preset under them."""
    text = (resources.files(__package__) / "first_release.json").read_text(encoding="utf-8")
    release = json.loads(text)[flags["algo"]]
    from_log = "data" in flags or flags["algo"] == "bc"
    is_tuned_online = from_log and flags["algo"] != "bc"
    wanted = flags.get("preset", "auto")
    if wanted == "auto":
        wanted = "" if is_tuned_online else flags.get("env", "").rpartition(":")[2]
    presets = (own for name, own in release["presets"].items() if fnmatch.fnmatchcase(wanted, name))
    settings = release["defaults"] | next(presets, {})
    description = {"kind": "agent", "settings": settings, "user_code": []}
    return upgrade_settings(description | ({"log": {}} if from_log else {}))["settings"]  # type: ignore[no-any-return]
