"""The table and the chart of the newest result of each speed case."""

import json
import statistics
from pathlib import Path
from typing import Any

from benchmarks.speed_cases import CASES

NAMES = {"tfrl": "tfrl", "sb3": "SB3", "sbx": "SBX", "rejax": "rejax"}
HEADER = (
    "| Case | tfrl, steps/s | Peers, steps/s | Ratio | Target | Result | First update, s |"
    " Environment + products, µs a step | Share of that bound |\n"
    "|---|--:|---|--:|--:|---|---|--:|--:|"
)
Result = dict[str, Any]


def read(path: Path) -> dict[str, Result]:
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def medians(result: Result) -> dict[str, float]:
    return {library: statistics.median(rates) for library, rates in result["rates"].items()}


def ratio(result: Result) -> float | None:
    """tfrl's speed over the faster peer's."""
    rates = medians(result)
    ours = rates.pop("tfrl")
    return ours / max(rates.values()) if rates else None


def row(name: str, result: Result) -> str:
    rates, gain, target = medians(result), ratio(result), CASES[name].target
    ours, bound = rates.pop("tfrl"), result["bound"]
    cells = [
        name,
        f"{ours:,.0f}",
        ", ".join(f"{NAMES[library]} {rate:,.0f}" for library, rate in rates.items()) or "-",
        "-" if gain is None else f"{gain:.2f}x",
        f"{target}x",
        "-" if gain is None else "reached" if gain >= target else "**missed**",
        " / ".join(f"{seconds:.1f}" for seconds in result["first_update_seconds"].values()),
        " + ".join(f"{seconds * 1e6:,.1f}" for seconds in bound.values()),
        f"{ours * sum(bound.values()):.0%}",
    ]
    return f"| {' | '.join(cells)} |"


def draw_chart(results: dict[str, Result], path: Path) -> None:
    from matplotlib.figure import Figure

    gains = {name: gain for name in CASES if name in results and (gain := ratio(results[name]))}
    figure = Figure(figsize=(6.4, 0.9 + 0.26 * len(gains)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(gains), list(gains.values()), color="#2a6fb0")
    labels = []
    for name, gain in gains.items():
        peers = {key: rate for key, rate in medians(results[name]).items() if key != "tfrl"}
        labels.append(f"{gain:.2f}x {NAMES[max(peers, key=peers.__getitem__)]}")
    axes.bar_label(bars, labels, padding=3, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.2, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Training speed, as a multiple of the fastest peer's")
    figure.savefig(path, dpi=110)
