"""Charts of whole episodes, step by step."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tfrl.review.charts import BASELINE, LIMIT, POLICY, Chart, as_picture, new_chart, shortened
from tfrl.review.findings import Findings
from tfrl.review.inputs import Input, Output, label_of
from tfrl.review.tape import Trace

_MAX_INPUTS, _MAX_OUTPUTS, _MAX_TICKS = 3, 3, 4


class Signal(NamedTuple):
    title: str
    read: Callable[[Trace], np.ndarray]
    source: Input | Output | None = None
    limit: float | None = None

    @property
    def is_choice(self) -> bool:
        return self.source is not None and self.source.labels is not None


def trace_charts(findings: Findings) -> list[list[Chart]]:
    """For each episode, the same charts on the same scales. A game of turns needs none."""
    episodes = findings.episodes
    columns: list[list[Chart]] = [[] for _ in episodes]
    for signal in _signals(findings) if episodes and not episodes[0].turns else ():
        # A log has one course of events, and only its actions have a rival.
        has_rival = findings.played or isinstance(signal.source, Output)
        pairs = [{BASELINE: x.other, POLICY: x.own if has_rival else None} for x in episodes]
        lines = [{colour: signal.read(x) for colour, x in pair.items() if x} for pair in pairs]
        values = np.concatenate([line for own in lines for line in own.values()])
        if not len(values := np.unique(values[~np.isnan(values)])):
            continue
        for column, own in zip(columns, lines, strict=True):
            axes = new_chart(4.6 if len(episodes) == 2 else 3.7, 1.05, left=0.7)
            _draw(axes, signal, own, values)
            column.append(Chart(signal.title, as_picture(axes)))
    return columns


def _signals(findings: Findings) -> Iterator[Signal]:
    explanation, kept = next(iter(findings.explanations.values())), findings.episodes[0].own.states
    inputs = [x for x in explanation.leading() if kept.arrays[x.array].size]
    for item in inputs[:_MAX_INPUTS]:
        yield Signal(item.name, functools.partial(_input, item), item)
    for output in explanation.probe.outputs[:_MAX_OUTPUTS]:
        title = "Action" if output.name == "action" else f"Action: {output.name}"
        yield Signal(title, functools.partial(_output, output), output)
    limits = findings.played[0].cost_limits if findings.played else {}
    for column, (name, limit) in enumerate([("Reward", None), *limits.items()]):
        yield Signal(f"{name} so far", functools.partial(_sum, column), limit=limit)


def _input(item: Input, trace: Trace) -> np.ndarray:
    return item.numbers(trace.states)


def _output(output: Output, trace: Trace) -> np.ndarray:
    return output.read(trace.action)


def _sum(column: int, trace: Trace) -> np.ndarray:
    return np.cumsum(trace.payments[:, column])


def _draw(axes: Axes, signal: Signal, lines: Mapping[str, np.ndarray], values: np.ndarray) -> None:
    """`lines` are by colour, and `values` are all that any episode's chart must hold, sorted."""
    ends = [values[0], values[-1], *([] if signal.limit is None else [signal.limit])]
    low, high = min(ends), max(ends)
    margin = (0.25 if signal.is_choice else 0.08) * (high - low) or 0.1 * abs(low) or 1
    for colour, line in lines.items():
        steps, heights = np.arange(len(line) + 1), np.append(line, line[-1])
        if signal.is_choice:
            # Strips just above and below each value, since two switching lines would be a blur.
            edges = np.flatnonzero(np.diff(line, prepend=np.nan, append=np.nan))
            shift = 0.3 * margin * (1 if colour == POLICY else -1) * (len(lines) > 1)
            axes.hlines(line[edges[:-1]] + shift, edges[:-1], edges[1:], colour, linewidth=4.5)
        else:
            is_held = isinstance(signal.source, Output) or len(values) <= 2 * _MAX_TICKS
            width = (1.5 if colour == POLICY else 1.1) * (1 if len(line) < 300 else 0.7)
            axes.plot(steps, heights, colour, lw=width, ds="steps-post" if is_held else "default")
    if signal.limit is not None:
        axes.axhline(signal.limit, color=LIMIT, linestyle="--", linewidth=1.1)
    axes.set(ylim=(low - margin, high + margin), xlim=(0, max(map(len, lines.values()))))
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    if signal.source and signal.is_choice and len(values) <= _MAX_TICKS:
        labels = [shortened(label_of(signal.source, value), 9) for value in values]
        axes.set_yticks(values, labels, parse_math=False)
