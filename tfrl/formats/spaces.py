"""What a run stored about its environment and spaces, in formats 1 and 2."""

from typing import Any


def upgrade_environment(description: dict[str, Any]) -> dict[str, Any]:
    return description
