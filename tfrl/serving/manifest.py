"""The description that travels inside every export, as JSON. No TensorFlow."""

import dataclasses
import datetime
import json
import os
import secrets
import uuid
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from tfrl.errors import StorageError, UsageError
from tfrl.logs.rows import log_schema, request_reading
from tfrl.logs.schema import Feature
from tfrl.spaces.description import Spaces

MANIFEST_VERSION = 2
# Where each format keeps it: in a zip archive after a .tflite file's flatbuffer, under a key of
# an ONNX model's metadata, and in the folder of a SavedModel that TensorFlow leaves alone.
MANIFEST_FILE, MANIFEST_KEY = "manifest.json", "tfrl_manifest"
SAVED_MODEL_MANIFEST = Path("assets.extra", MANIFEST_FILE)
_PACKAGES = ("tfrl", "tensorflow", "keras", "gymnasium", "numpy")
# A longer vocabulary may be one of addresses or of customers.
MAX_READABLE_CATEGORIES = 32

Manifest = dict[str, Any]


def new_manifest(kind: str, format: str, version: int, run: Mapping[str, Any] | None) -> Manifest:
    """What every export says of itself. `kind` is "policy" or "decoder"."""
    return {
        "manifest_version": MANIFEST_VERSION,
        "kind": kind,
        "format": format,
        "version": version,
        "id": uuid.uuid4().hex,
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "packages": {
            name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)
        },
        "run": run and _run_summary(run),
        "wrappers": run and run.get("wrappers", run["run"].get("wrappers")),
    }


def _run_summary(run: Mapping[str, Any]) -> dict[str, Any]:
    """Enough to find the run again. Exports travel, so paths and `env_kwargs` stay behind."""
    summary = {key: run.get(key) for key in ("algorithm", "env", "seed", "steps", "policy")}
    summary["name"] = _file_name(run.get("directory"))
    for kind in ("log", "demos", "text"):
        if data := run.get(kind):
            name = _file_name(data["reading"][data["setting"]])
            summary[kind] = {"name": name, "fingerprint": data["fingerprint"]}
    return _without_paths(summary | {"settings": run["settings"]})  # type: ignore[no-any-return]


def _without_paths(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_paths(item) for item in value]
    return _file_name(value) if isinstance(value, str) and os.path.isabs(value) else value


def _file_name(path: str | None) -> str | None:
    return path and Path(path).name


def describe_spaces(spaces: Spaces) -> Manifest:
    """The spaces and a log's features, as others may see them.

    Long vocabularies become digests, and of how the log was read, only its columns are left.
    """
    salt = secrets.token_hex(8)

    def shown(feature: Feature) -> dict[str, Any]:
        is_private = len(feature.categories or ()) > MAX_READABLE_CATEGORIES and not feature.salt
        return dataclasses.asdict(feature.hashed(salt) if is_private else feature)

    schema, described = log_schema(spaces), spaces.to_dict()
    features = [*map(shown, schema.features)]
    action_features = [*map(shown, schema.action_features or ())]
    if spaces.features:
        own = {"features": features, "action_features": schema.action_features and action_features}
        public = {"schema": spaces.features["schema"] | own, "reading": request_reading(spaces)}
        described["features"] = spaces.features | public
    return {"features": features, "action_features": action_features, "spaces": described}


def manifest_text(manifest: Manifest) -> str:
    return json.dumps(manifest, indent=1, default=str)


def write_saved_model_manifest(folder: Path, manifest: Manifest) -> None:
    path = folder / SAVED_MODEL_MANIFEST
    path.parent.mkdir()
    path.write_text(manifest_text(manifest), encoding="utf-8")


def parse_manifest(text: str, source: Path) -> Manifest:
    try:
        manifest: Manifest = json.loads(text)
        is_newer = manifest["manifest_version"] > MANIFEST_VERSION
    except (ValueError, KeyError, TypeError):
        raise StorageError(f"The manifest of {source} is damaged. Export it again.") from None
    if is_newer:
        raise UsageError(
            f"{source} has manifest version {manifest['manifest_version']}, and this tfrl reads "
            f"up to {MANIFEST_VERSION}. Upgrade tfrl."
        )
    return manifest
