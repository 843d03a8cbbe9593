"""A `run.json` of format 1 or 2."""

from typing import Any

from tfrl.formats.logs import upgrade_datasets
from tfrl.formats.settings import upgrade_settings
from tfrl.formats.spaces import upgrade_environment


def upgrade_description(old: dict[str, Any]) -> dict[str, Any]:
    """In today's form. Its `format_version` stays, and says which release stored the run."""
    description = _in_second_format(old) if old["format_version"] == 1 else old
    for upgrade in (upgrade_settings, upgrade_environment, upgrade_datasets):
        description = upgrade(description)
    return description


def _in_second_format(old: dict[str, Any]) -> dict[str, Any]:
    added: dict[str, Any] = {"kind": "agent", "user_code": []}
    added |= dict.fromkeys(("eval_env", "preset", "init_from"))
    if old.get("kind") == "sequence":
        return added | _decoder(old)
    datasets = {kind: {"setting": "data", **old[kind]} for kind in ("log", "demos") if kind in old}
    has_env = datasets.get("log", {}).pop("has_env", True)
    return added | old | datasets | {"has_env": has_env}


def _decoder(old: dict[str, Any]) -> dict[str, Any]:
    """It kept all its settings in one mapping, and the name of its file as `env`."""
    settings = dict(old["settings"])
    run = {name: settings.pop(name) for name in ("eval_every", "log_every")}
    files = dict(zip(("data", "validation_data"), old["data"], strict=True))
    units = settings["source_unit"], settings["target_unit"]
    sides = zip(("source", "target"), old["vocabularies"], units, strict=True)
    return {
        **{name: old[name] for name in ("kind", "algorithm", "init_from", "format_version")},
        "env": None,
        "has_env": False,
        "seed": settings.pop("seed"),
        "steps": settings.pop("updates"),
        "settings": settings,
        "run": run | {"checkpoint_every": run["eval_every"]},
        "text": {"setting": "data", "reading": files, "fingerprint": old["data_digest"]},
        "spaces": {side: {"tokens": tokens, "unit": unit} for side, tokens, unit in sides},
        "user_code": ["reward"] if ":" in settings["reward"] else [],
    }
