"""A progress bar on a terminal, and plain lines anywhere else."""

import datetime
import sys
import time
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from tfrl.configs.limits import cost_limits_of
from tfrl.training.callbacks import Callback
from tfrl.training.cost_report import CostReport

if TYPE_CHECKING:
    from tfrl.training.trainer import Trainer

_SECONDS_PER_FRAME, _SECONDS_PER_LINE = 0.2, 5.0


class ProgressBar(Callback):
    """Shows steps, speed, returns and the time left on standard error."""

    changes_weights, pause_every = False, None

    def on_train_begin(self, trainer: "Trainer[Any]") -> None:
        self._bar: Progress | None = None
        self._first: tuple[float, int] | None = None
        self._due = time.monotonic() + _SECONDS_PER_LINE
        if sys.stderr.isatty():
            columns = BarColumn(bar_width=16), TextColumn("{task.description}", markup=False)
            self._bar = Progress(*columns, console=Console(stderr=True), auto_refresh=False)
            self._task = self._bar.add_task("compiling", total=trainer.target)
            self._bar.start()
            self._due = 0.0

    def on_update(self, trainer: "Trainer[Any]", metrics: dict[str, float]) -> None:
        now = time.monotonic()
        # The first update compiles, so speed is counted from its end.
        self._first = self._first or (now, trainer.position)
        if now >= self._due:
            self._due = now + (_SECONDS_PER_FRAME if self._bar else _SECONDS_PER_LINE)
            self._show(trainer)

    def on_train_end(self, trainer: "Trainer[Any]") -> None:
        if self._first:
            self._show(trainer)
        if self._bar:
            self._bar.stop()

    def _show(self, trainer: "Trainer[Any]") -> None:
        steps, unit = trainer.position, trainer.collector.unit
        parts = [f"{steps:,}/{trainer.target:,} {unit}"]
        if (recent := trainer.episodes.recent_return()) is not None:
            parts.append(f"return {_short(recent)}")
        if trainer.last_score is not None:
            name = f"{trainer.criterion.name} ".removeprefix("return ")
            parts.append(f"eval {name}{_short(trainer.last_score)}")
            costs = CostReport.of_columns(
                cost_limits_of(trainer.agent), trainer.evaluation_means[-1]
            )
            parts += [f"{key} {_short(costs.means[key])}/{x:g}" for key, x in costs.limits.items()]
        if self._first and steps > self._first[1]:
            speed = (steps - self._first[1]) / (time.monotonic() - self._first[0])
            left = datetime.timedelta(seconds=round(max(trainer.target - steps, 0) / speed))
            pace = f"{speed:,.0f}" if speed >= 10 else f"{speed:.2g}"
            parts += [f"{pace} {unit}/s", f"{left} left"]
        if self._bar:
            self._bar.update(
                self._task, completed=steps, description="  ".join(parts), refresh=True
            )
        else:
            print("  ".join(parts), file=sys.stderr, flush=True)


def _short(score: float) -> str:
    """At least three significant digits, whatever the scale of the rewards."""
    return f"{score:.1f}" if abs(score) >= 10 else f"{score:#.3g}"
