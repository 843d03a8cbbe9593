"""What a run stored about its log, in formats 1 and 2."""

import copy
import re
from typing import Any

_MASK_ELEMENT = re.compile(r"(?i)action[\s_-]*mask[\W_]?\d")


def upgrade_datasets(description: dict[str, Any]) -> dict[str, Any]:
    """Drops `reader_version`, and writes out what those releases assumed about a log.

    The order of the features, their categories and the actions are in the stored schema, onto
    which today's reading of the log is mapped by name.
    """
    description = copy.deepcopy(description)
    fitted = description.get("spaces", {}).get("features") or {}
    for kind in description.keys() & {"log", "demos", "prefill"}:
        description[kind]["reading"].pop("reader_version", None)
        description[kind]["reading"]["action_scale"] = "units"
    fitted.get("reading", {}).pop("reader_version", None)
    names = [feature["name"] for feature in fitted.get("schema", {}).get("features", ())]
    if any(map(_MASK_ELEMENT.search, names)):
        _keep_mask_as_features(description, fitted)
    return description


def _keep_mask_as_features(description: dict[str, Any], fitted: dict[str, Any]) -> None:
    """The network has inputs for a mask inside the state. An empty role keeps it there."""
    if "reading" in fitted:
        fitted["reading"]["columns"].setdefault("action_mask", [])
    elif "log" in description:  # Format 1 has only the arguments that were given.
        given = description["log"]["reading"]
        if "action_mask=" not in (given["columns"] or ""):
            given["columns"] = f"{given['columns'] or ''},action_mask=".lstrip(",")
