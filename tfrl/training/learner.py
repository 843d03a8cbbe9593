"""What a `Trainer` needs of the thing that learns. Its loop is, in short:

while learner.steps < total:
    metrics = learner.train_on_batch(collector.collect())
"""

from collections.abc import Mapping
from typing import Any, Protocol

from tfrl.state import State, Stateful


class Learner(Stateful, Protocol):
    """An agent, or a decoder with its trainer. `steps` and `updates` count all that it has done."""

    steps: int
    updates: int
    parts: dict[str, Stateful]

    def train_on_batch(self, batch: Any) -> dict[str, float]:
        """One update from a batch of its collector; returns the metrics."""

    def plan_schedules(self, total: int) -> None:
        """Hears how long the run will be, in its collector's unit."""

    def has_diverged(self) -> bool:
        """Whether its weights give outputs that are not finite. Asked only after an error."""

    def policy_state(self) -> State:
        """A copy of the weights that acting needs, by name."""

    def load_policy_state(self, state: Mapping[str, Any]) -> None: ...
