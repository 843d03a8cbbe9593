"""What a run stored about its log, in formats 1 and 2."""

import copy
from typing import Any


def upgrade_datasets(description: dict[str, Any]) -> dict[str, Any]:
    """Drops `reader_version`, which chose between two sets of rules for reading.

    What a run's weights depend on is in its stored schema: the order of the features, their
    categories and the actions. Today's reading of the log is mapped onto that by name.
    """
    description = copy.deepcopy(description)
    kinds = [kind for kind in ("log", "demos", "prefill") if kind in description]
    readings = [description[kind]["reading"] for kind in kinds]
    fitted = description.get("spaces", {}).get("features") or {}
    for reading in (*readings, fitted.get("reading", {})):
        reading.pop("reader_version", None)
    return description
