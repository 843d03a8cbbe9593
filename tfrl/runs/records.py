"""The JSON file that says what a folder holds: a run, many seeds or a study. No TensorFlow."""

import functools
import json
import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import tfrl
from tfrl.decoding import decode
from tfrl.errors import StorageError, UsageError
from tfrl.files import write_text
from tfrl.formats import FORMAT_VERSION

_LIBRARIES = ("tensorflow", "keras", "numpy", "gymnasium", "ai-edge-litert")


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    """Stores `record`, with the format and library versions."""
    stamped = {**record, "format_version": FORMAT_VERSION, "versions": _versions()}
    write_text(path, json.dumps(stamped, indent=2) + "\n")


def read_record(path: Path, *, unversioned: bool = False) -> dict[str, Any]:
    """What `write_record` stored. With `unversioned`, one without a version is of format 1."""
    try:
        record = dict(json.loads(decode(path.read_bytes(), str(path))))
        record = ({"format_version": 1} if unversioned else {}) | record
        is_newer = record["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise StorageError(f"{path} is damaged or unreadable ({error}).") from None
    if is_newer:
        raise UsageError(
            f"{path.parent} has format version {record['format_version']}, but tfrl "
            f"{tfrl.__version__} reads up to version {FORMAT_VERSION}. Upgrade tfrl."
        )
    return record


def require_empty(folder: Path, argument: str) -> None:
    """Refuses a folder with anything but hidden files in it. The user gave it as `argument`."""
    try:
        is_used = folder.is_file() or any(p.name[0] != "." for p in folder.iterdir())
    except FileNotFoundError:
        return
    except OSError as error:
        raise StorageError(f"Cannot use {folder} as {argument}: {error.strerror}.") from None
    if is_used:
        raise UsageError(f"{folder} exists and is not empty. Choose another {argument}.")


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"tfrl": tfrl.__version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        if found := list(metadata.distributions(name=library)):
            versions[library] = found[0].version
    return versions
