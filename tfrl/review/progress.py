"""Progress of work in named parts: a bar on a terminal, and plain lines anywhere else."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_SECONDS_PER_FRAME, _SECONDS_PER_LINE = 0.2, 5.0

# Takes the name of the present part, and the share of it that is done.
Show = Callable[[str, float], None]


@contextlib.contextmanager
def showing(enabled: bool) -> Iterator[Show]:
    """Work that ends within a moment shows nothing."""
    is_bar = enabled and sys.stderr.isatty()
    pause = _SECONDS_PER_FRAME if is_bar else _SECONDS_PER_LINE
    due = time.monotonic() + pause
    columns = BarColumn(bar_width=16), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True)
    task = bar.add_task("", total=1)

    def show(part: str, share: float) -> None:
        nonlocal due
        if enabled and time.monotonic() >= due:
            due = time.monotonic() + pause
            if is_bar:
                bar.update(task, completed=share, description=part, refresh=True)
            else:
                print(f"{part}: {share:.0%}", file=sys.stderr, flush=True)

    with bar if is_bar else contextlib.nullcontext():
        yield show
