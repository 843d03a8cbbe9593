"""A report's charts. They are small enough for a phone, and the page gives them their titles."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from tfrl.analysis import curves
from tfrl.analysis.curves import Curve
from tfrl.analysis.figures import InlineFigure, use_fonts_for_names
from tfrl.review.probe import Response

POLICY, BASELINE, LIMIT = "#1f62c4", "#c47f17", "#b3261e"
_INK, _RULE = "#4a5462", "#e3e7ec"
# Paul Tol's muted scheme, which stays distinct to the colour-blind. Grey is for the rest.
_CHOICES = ("#88ccee", "#332288", "#ddcc77", "#117733", "#cc6677", "#44aa99", "#aa4499", "#bbbbbb")
_OTHERS = "others"
_MAX_POINTS, _MAX_BARS, _MAX_LABEL = 600, 4, 14


class Chart(NamedTuple):
    """`across` says what the horizontal axis counts, and `legend` has a colour for each label."""

    title: str
    picture: str
    across: str = ""
    legend: Mapping[str, str] = {}


def new_chart(width: float, height: float, left: float = 0.55) -> Axes:
    """In inches. Fixed margins line charts up, and cost far less than a layout engine."""
    figure = Figure(figsize=(width, height))
    axes = figure.add_axes(
        (left / width, 0.25 / height, 1 - (left + 0.18) / width, 1 - 0.34 / height)
    )
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color("#aab2bd")
    axes.tick_params(colors=_INK, labelsize=8.5, length=0, pad=4)
    axes.grid(axis="y", color=_RULE, linewidth=0.7)
    axes.set_axisbelow(True)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(3 if height < 1.5 else 5, steps=[1, 2, 2.5, 5, 10]))
    return axes


def as_picture(axes: Axes) -> str:
    """A data address of SVG, whose text the browser draws with its own fonts."""
    for axis in (axes.xaxis, axes.yaxis):
        if type(axis.get_major_formatter()) is matplotlib.ticker.ScalarFormatter:
            axis.set_major_formatter(_tick_format(*axis.get_view_interval()))
    picture = io.BytesIO()
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "tfrl"}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        axes.figure.savefig(picture, format="svg", metadata=metadata)  # type: ignore[union-attr]
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()


def spread_chart(own: np.ndarray, other: np.ndarray, limit: float | None = None) -> Axes:
    """A dot for each episode of the policy, and below them the baseline's, with their means."""
    axes, rng = new_chart(4.2, 1.25, left=0.18), np.random.default_rng(0)
    for height, values, colour in ((1, own, POLICY), (0, other, BASELINE)):
        shown = (
            np.quantile(values, np.linspace(0, 1, _MAX_POINTS))
            if len(values) > _MAX_POINTS
            else values
        )
        axes.scatter(
            shown, height + rng.uniform(-0.27, 0.27, len(shown)), 13, colour, alpha=0.4, lw=0
        )
        axes.plot([values.mean()] * 2, [height - 0.42, height + 0.42], color=colour, linewidth=2.5)
    if limit is not None:
        axes.axvline(limit, color=LIMIT, linestyle="--", linewidth=1.2)
    axes.set(yticks=[], ylim=(-0.55, 1.55))
    return axes


def histogram_chart(own: np.ndarray, other: np.ndarray) -> Axes:
    axes = new_chart(3.7, 1.9)
    edges = np.histogram_bin_edges(np.concatenate([own, other]), 24)
    for values, colour in ((other, BASELINE), (own, POLICY)):
        shares = np.histogram(values, edges)[0] / len(values)
        axes.stairs(shares, edges, color=colour, fill=True, alpha=0.5)
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    return axes


def learning_chart(
    training: Curve,
    evaluation: Curve,
    step: float | None,
    levels: Mapping[str, float],
    width: float,
) -> Axes:
    """`step` is that of the policy in the report. `levels` are horizontal lines, by colour."""
    axes = new_chart(width, 2.1, left=0.62)
    axes.plot(
        *curves.thinned(training, _MAX_POINTS),
        color="#9dbbe8",
        linewidth=1.3,
        marker="o" * (len(training.x) == 1),
    )
    axes.plot(*evaluation, color=POLICY, linewidth=1.6, marker="o", markersize=3)
    for colour, level in levels.items():
        axes.axhline(level, color=colour, linestyle="--", linewidth=1.2)
    if step is not None and step in evaluation.x:
        height = evaluation.y[evaluation.x == step][-1]
        axes.plot(step, height, "o", markersize=10, color=POLICY, markerfacecolor="none")
    axes.set_xlim(left=0)
    if (limit := levels.get(LIMIT, 0)) > 0 and axes.get_ylim()[1] > 6 * limit:
        # Early costs are often so large that a linear axis would hide the limit.
        highest = axes.dataLim.y1
        axes.set_yscale("symlog", linthresh=2 * limit, linscale=1)
        powers = limit * 10.0 ** np.arange(np.log10(highest / limit) + 1e-9)
        axes.set_yticks([0, *powers], [f"{x:,g}" for x in (0, *powers)])
        axes.set_ylim(top=1.2 * highest)
        axes.minorticks_off()
    return axes


def draw_response(axes: Axes, response: Response, action: str) -> dict[str, str]:
    """Returns the colour of each value of a choice, for a legend."""
    shares = _commonest(response.shares.get(action, {}))
    colours = dict(zip(shares, _CHOICES, strict=False))
    places = [
        _places(axis, x) for axis, x in zip((axes.xaxis, axes.yaxis), response.values, strict=False)
    ]
    if len(places) == 2:
        _draw_map(axes, places, response, action, shares)
    elif shares:
        if _is_few(response.values[0]):
            bottoms = np.cumsum([np.zeros(len(places[0])), *shares.values()], axis=0)
            for (label, own), bottom in zip(shares.items(), bottoms, strict=False):
                axes.bar(places[0], own, 0.7, bottom, color=colours[label])
        else:
            axes.stackplot(places[0], *shares.values(), colors=list(colours.values()), linewidth=0)
            axes.margins(x=0)
        axes.set_ylim(0, 1)
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    else:
        mean, low, high = (x[action] for x in (response.mean, response.low, response.high))
        if _is_few(response.values[0]):
            axes.vlines(places[0], low, high, POLICY, alpha=0.25, linewidth=9)
            axes.plot(places[0], mean, "o", color=POLICY)
            axes.set_xlim(-0.5, len(mean) - 0.5)
        else:
            axes.fill_between(places[0], low, high, color=POLICY, alpha=0.15, linewidth=0)
            axes.plot(places[0], mean, color=POLICY, linewidth=2)
            axes.margins(x=0)
    return colours


def response_figure(response: Response, action: str) -> Figure:
    """`draw_response` with its own labels and legend."""
    figure = InlineFigure(figsize=(6.4, 4), layout="constrained")
    axes = figure.add_subplot()
    colours, is_map = draw_response(axes, response, action), len(response.inputs) == 2
    axes.set_xlabel(response.inputs[0], parse_math=False)
    upright = response.inputs[1] if is_map else "share of states" if colours else action
    axes.set_ylabel(upright, parse_math=False)
    axes.set_title(f"{action}; pale where never visited" if is_map else action, parse_math=False)
    if colours:
        handles = [Patch(color=colour) for colour in colours.values()]
        for text in figure.legend(handles, list(colours), loc="outside right upper").get_texts():
            text.set_parse_math(False)
    use_fonts_for_names(figure)
    return figure


def _draw_map(
    axes: Axes,
    places: list[np.ndarray],
    response: Response,
    action: str,
    shares: Mapping[str, np.ndarray],
) -> None:
    """The mean of a number, or the commonest value of a choice."""
    style: Any = {"cmap": ListedColormap(_CHOICES), "vmin": -0.5, "vmax": len(_CHOICES) - 0.5}
    values = np.argmax(list(shares.values()), axis=0) if shares else response.mean[action]
    style = {"shading": "nearest", "rasterized": True} | (style if shares else {"cmap": "viridis"})
    mesh = axes.pcolormesh(*places, values.T, **style)
    unvisited = np.ma.masked_where(response.visits > 0, response.visits)
    veil = ListedColormap(["#ffffffb8"])
    axes.pcolormesh(*places, unvisited.T, shading="nearest", cmap=veil, rasterized=True)
    axes.grid(False)
    if not shares:
        bar = axes.figure.colorbar(mesh, ax=axes, pad=0.03, fraction=0.14, anchor=(0, 0.5))
        bar.ax.tick_params(colors=_INK, labelsize=8.5, length=0)
        bar.outline.set_visible(False)  # type: ignore[operator]


def _commonest(shares: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """With the last values joined, if there are more of them than colours."""
    if len(shares) < len(_CHOICES):
        return dict(shares)
    own = dict(list(shares.items())[: len(_CHOICES) - 1])
    return own | {_OTHERS: 1 - np.sum(list(own.values()), axis=0)}


def _is_few(values: np.ndarray) -> bool:
    return values.dtype.kind == "U" or len(values) <= _MAX_BARS


def _places(axis: Any, values: np.ndarray) -> np.ndarray:
    """Where the values go on `axis`. A few of them, or text, stand at equal distances."""
    if not _is_few(values):
        return values
    texts: Sequence[str] = (
        values.tolist() if values.dtype.kind == "U" else [f"{x:.4g}" for x in values]
    )
    room = _MAX_LABEL if axis.axis_name == "x" and len(values) <= 3 else max(40 // len(values), 3)
    axis.set_ticks(range(len(values)), [shortened(text, room) for text in texts], parse_math=False)
    return np.arange(len(values))


def shortened(text: str, room: int) -> str:
    printable = "".join(x if x.isprintable() else " " for x in text)
    return printable if len(printable) <= room else printable[: room - 1] + "…"


def _tick_format(low: float, high: float) -> Any:
    """Ticks that carry their whole value, since a separate offset or power is easily missed."""
    largest = max(abs(low), abs(high))
    is_narrow = high - low < 1e-3 * largest
    if not is_narrow and not 1e-3 <= largest < 1e4:
        return EngFormatter(sep="")
    return lambda value, _: f"{value + 0.0:.{10 if is_narrow else 6}g}".replace(
        "-", "\N{MINUS SIGN}"
    )
