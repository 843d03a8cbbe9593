"""An algorithm's settings, in formats 1 and 2."""

from typing import Any


def upgrade_settings(description: dict[str, Any]) -> dict[str, Any]:
    return description
