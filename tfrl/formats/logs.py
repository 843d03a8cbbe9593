"""What a run stored about its log, in formats 1 and 2."""

from typing import Any


def upgrade_datasets(description: dict[str, Any]) -> dict[str, Any]:
    return description
