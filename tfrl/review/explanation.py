"""Which inputs drive a policy's action, measured by swapping them between visited states.

An input's effect is `E[d(a(s), a(s'))]`, where `s'` is `s` with that input taken from another
visited state. For a number of the action, `d` is the squared change as a share of its range; for a
choice, 1 if it changes. With independent inputs that is proportional to Sobol's total effect.
"""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tfrl.errors import UsageError
from tfrl.review.inputs import Input, States, find
from tfrl.review.probe import Probe, Response
from tfrl.review.progress import Show
from tfrl.review.ties import tied_groups

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# An input with a smaller share hardly matters.
MINOR = 0.02
# Fewer states are each swapped several times.
_MIN_SWAPS = 1000
# Ties are looked for around so many of the inputs with the largest effects.
_MAX_LEADS = 32
_MAX_PRINTED = 20


class Explanation:
    """What `explain` found. It prints as a table.

    Attributes:
        importance: Each input's share of what changes the action, from the largest down. The
            shares sum to 1, or are all 0 if nothing changes it.
        by_action: The same for each part of the action alone.
        inseparable: Groups of inputs that move together in these states, with each group's share.
            That share is measured on combinations that occur. Its split in `importance` is not.
        ranges: The 5th and 95th percentiles of each input that is a number, in its own units.
        states: How many states it was measured on.
    """

    def __init__(self, probe: Probe, seed: int, show: Show) -> None:
        self.probe, self.states, self._seed = probe, probe.states.count, seed
        if not probe.is_repeatable():
            raise UsageError(
                "The policy gives different actions in the same state, so no input can be said to "
                "drive them. A rule with a memory needs to be an object with a reset() method."
            )
        rows = np.arange(max(self.states, _MIN_SWAPS)) % self.states
        self._swapped, self._actions = probe.states.take(rows), probe.actions[rows]
        inputs = probe.inputs
        effects = np.zeros((len(inputs), len(probe.outputs)))
        for index, item in enumerate(inputs):
            show("Weighing the inputs", index / len(inputs))
            effects[index] = self._effect([item])
        groups = _groups(inputs, probe.states, effects.sum(axis=1))
        for group in groups:
            # Swapped alone, such an input makes states that never occur, and their effect may be
            # far larger than any in play. So the group's own effect is shared out.
            together, alone = self._effect([inputs[i] for i in group]), effects[group]
            effects[group] = together * _shares(np.where(alone.any(axis=0), alone, 1))
        names = [item.name for item in inputs]
        self.importance = _ranked(names, effects.sum(axis=1))
        outputs = zip(probe.outputs, effects.T, strict=True)
        self.by_action = {output.name: _ranked(names, own) for output, own in outputs}
        tied = [
            sorted((names[i] for i in group), key=list(self.importance).index) for group in groups
        ]
        totals = {tuple(group): sum(map(self.importance.__getitem__, group)) for group in tied}
        self.inseparable = dict(sorted(totals.items(), key=lambda pair: -pair[1]))
        self.ranges = {x.name: span for x in inputs if (span := _usual_range(x, probe.states))}

    def response(self, *inputs: str) -> Response:
        """The action as a function of one input or two, by their names."""
        return self.probe.response(inputs)

    def plot(self, *inputs: str, action: str | None = None) -> "Figure":
        """Draws `response`. By default, for the part of the action that they move most."""
        from tfrl.review.charts import response_figure

        response = self.response(*inputs)
        output = find(self.probe.outputs, action or self.most_moved_by(*inputs), "action")
        return response_figure(response, output.name)

    def leading(self) -> list[Input]:
        """The inputs that a curve can follow, by effect. A group's second comes after others."""
        followers = {name for group in self.inseparable for name in group[1:]}
        inputs = [x for x in self.probe.inputs if x.is_single and self.importance[x.name]]
        share = self.importance
        return sorted(
            inputs, key=lambda x: (share[x.name] < MINOR, x.name in followers, -share[x.name])
        )

    def most_moved_by(self, *inputs: str) -> str:
        """The part of the action in which these inputs have the largest share."""
        return max(self.by_action, key=lambda part: sum(self.by_action[part][x] for x in inputs))

    def __repr__(self) -> str:
        shown = list(self.importance.items())[:_MAX_PRINTED]
        width = max(len(name) for name in ("Input", *dict(shown)))
        lines = [f"{'Input':<{width}}  Share  Usual range, in {self.states:,} states"]
        for name, share in shown:
            span = "{:.4g} to {:.4g}".format(*self.ranges[name]) if name in self.ranges else ""
            lines.append(f"{name:<{width}}  {share:>5.0%}  {span}".rstrip())
        if rest := list(self.importance.values())[_MAX_PRINTED:]:
            lines.append(f"{len(rest):,} more have {sum(rest):.0%} between them.")
        for group, share in self.inseparable.items():
            lines += textwrap.wrap(
                f"{', '.join(group[:-1])} and {group[-1]} move together, so these states cannot "
                f"separate them. Together they have {share:.0%}.",
                100,
            )
        return "\n".join(lines)

    def _effect(self, together: Sequence[Input]) -> np.ndarray:
        """On each part of the action, when these inputs come from one and the same other state."""
        states = self._swapped
        donors = np.random.default_rng(self._seed).permutation(len(together[0].read(states)))
        for item in together:
            states = item.replaced(states, item.read(self._swapped)[donors])
        changes, effects = self.probe.act(states) - self._actions, []
        for output, change, usual in zip(
            self.probe.outputs, changes.T, self._actions.T, strict=True
        ):
            span = output.span or np.ptp(usual) or 1.0
            effects.append(np.mean((change / span) ** 2 if output.labels is None else change != 0))
        return np.array(effects)


def _groups(inputs: list[Input], states: States, effects: np.ndarray) -> list[list[int]]:
    """Ties among the inputs of which a state has one each, and among each set's features."""
    groups = []
    for items in dict.fromkeys(x.items for x in inputs):
        among = np.flatnonzero([x.items == items and not x.is_whole for x in inputs])
        leads = [i for i in np.argsort(-effects[among])[:_MAX_LEADS] if effects[among[i]]]
        if len(among) > 1 and leads:
            values = np.stack([inputs[i].numbers(states) for i in among], axis=1)
            kinds = [inputs[i].labels is not None for i in among]
            groups += [among[group].tolist() for group in tied_groups(values, kinds, leads)]
    return groups


def _shares(effects: np.ndarray) -> np.ndarray:
    total = effects.sum(axis=0)
    return effects / np.where(total, total, 1)  # type: ignore[no-any-return]


def _ranked(names: list[str], effects: np.ndarray) -> dict[str, float]:
    shares = _shares(effects)
    return {names[i]: float(shares[i]) for i in np.argsort(-shares, kind="stable")}


def _usual_range(item: Input, states: States) -> tuple[float, float] | None:
    if item.is_whole or item.labels is not None or np.isnan(values := item.numbers(states)).all():
        return None
    low, high = np.nanquantile(values, [0.05, 0.95], method="nearest").tolist()
    return low, high
