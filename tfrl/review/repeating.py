"""What a report says of where its policy came from, and how to make it and the report again.

A report travels, so it names files without their folders, and leaves out the values of
`env_kwargs`, which may hold a password.
"""

import hashlib
import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import MISSING
from pathlib import Path
from typing import Any

from tfrl.configs.base import Config
from tfrl.configs.flag_text import as_flags
from tfrl.configs.registry import given_name
from tfrl.configs.run import RunConfig
from tfrl.configs.team import CUSTOM
from tfrl.runs.archive import read_archive
from tfrl.runs.datasets import DATASETS
from tfrl.runs.json_values import settings_to_json

_OWN_CODE = "module:name"


def policy_file(folder: Path, which: str) -> dict[str, Any]:
    """Its `name`, its weights' `step` and its `sha256`. Without a best, the last stands in."""
    file = next(x for x in (folder / f"{which}.npz", folder / "last.npz") if x.exists())
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    return {"name": file.name, "step": read_archive(file).get("step"), "sha256": digest}


def train_command(record: Mapping[str, Any], config: type[Config]) -> str:
    """With each setting that is not the default of `config`, so that no preset is needed."""
    settings = {"algo": record["algorithm"]}
    settings |= {"env": record["env"] or "module:Class"} if record["has_env"] else {}
    settings |= {"updates" if "log" in record else "steps": record["steps"], "seed": record["seed"]}
    for kind in DATASETS.keys() & record.keys():
        settings |= _changed(record[kind]["reading"], DATASETS[kind])
    settings |= _changed(record["settings"], config) | _changed(record["run"], RunConfig)
    settings |= dict.fromkeys(record["user_code"], _OWN_CODE)
    transforms = [f"module:{name}" for name in record.get("transforms", ())]
    others = {"transforms": transforms, "init_from": record["init_from"]}
    settings |= {name: value for name, value in others.items() if value}
    return _command(["train", "--preset=none"], settings)


def report_command(record: Mapping[str, Any], given: Mapping[str, Any]) -> str:
    settings = {"which": record["policy"], **given, **dict.fromkeys(record["user_code"], _OWN_CODE)}
    if not isinstance(settings.get("data", ""), str | os.PathLike):
        settings["data"] = "LOG"
    for name in ("data", "baseline", "opponent"):  # As they were typed, so perhaps relative.
        if isinstance(path := settings.get(name), str) and os.path.exists(os.path.expanduser(path)):
            settings[name] = Path(path).name
    return _command(["report", Path(record["directory"]).name], settings)


def all_settings(record: Mapping[str, Any]) -> dict[str, str]:
    settings = {**record["settings"], **record["run"]}
    shown = {name: _shown(name, settings[name]) for name in sorted(settings)}
    return {name: json.dumps(value, ensure_ascii=False) for name, value in shown.items()}


def changes(record: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each `setting` that changed on resuming: at which `step`, `from` what and `to` what."""
    return [_shown("", change) for change in record.get("changes", ())]


def datasets(record: Mapping[str, Any]) -> dict[str, str]:
    """The file's name and the fingerprint of its content, by the setting that names it."""
    found = [record[kind] for kind in DATASETS if kind in record]
    return {
        x["setting"]: f"{_shown('', x['reading'][x['setting']]) or 'in memory'}, fingerprint "
        + str(x["fingerprint"])[:16]
        for x in found
    }


def _changed(stored: Mapping[str, Any], config: type[Config]) -> dict[str, Any]:
    fields = config.fields().items()
    defaults = settings_to_json({k: {} if x.default is MISSING else x.default for k, x in fields})
    return {name: value for name, value in stored.items() if value != defaults.get(name, value)}


def _command(words: list[str], settings: Mapping[str, Any]) -> str:
    flags = as_flags({name: _shown(name, value) for name, value in settings.items()})
    return shlex.join(["tfrl", *words, *flags])


def _shown(name: str, value: Any) -> Any:
    """As plain data. The user's own code becomes its `module:name`, or those two words."""
    if name == "env_kwargs" and value:
        return dict.fromkeys(value, "...")
    if isinstance(value, Mapping):
        return {str(key): _shown("", item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return [_shown("", item) for item in value]
    if isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.isabs(value)):
        return Path(value).name
    if callable(value) and "<" not in (named := given_name(value)) and "__main__" not in named:
        return named
    is_plain = value is None or isinstance(value, bool | int | float | str)
    return value if is_plain and value != CUSTOM else _OWN_CODE
