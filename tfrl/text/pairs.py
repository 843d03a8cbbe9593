"""Encoded source and target pairs, served in batches of like length. No TensorFlow."""

from collections.abc import Iterator, Sequence

import numpy as np

from tfrl.errors import UsageError
from tfrl.text.tokens import Padded, pad_rows


class Pairs:
    """Training data for a decoder.

    Args:
        sources: A list of ids for each example.
        targets: The same for what it should decode, without a stop token.
        pad: The id with which a batch is padded to its own longest row.

    Examples:
        >>> pairs = sequence.Pairs([[4, 5, 6], [6, 4]], [[6, 5, 4], [4, 6]])
        >>> inputs, references = next(pairs.batches(2))
    """

    def __init__(
        self, sources: Sequence[Sequence[int]], targets: Sequence[Sequence[int]], *, pad: int = 0
    ) -> None:
        if len(sources) != len(targets) or not len(sources):
            raise UsageError(
                f"Expected as many sources as targets, and one at least; got {len(sources)} "
                f"and {len(targets)}."
            )
        self.sources, self.targets = pad_rows(sources, pad), pad_rows(targets, pad)

    def __len__(self) -> int:
        return len(self.sources.lengths)

    def take(self, rows: np.ndarray) -> tuple[Padded, Padded]:
        """The sources and targets of `rows`, without columns that are all padding."""
        sources, targets = (
            Padded(side.tokens[rows, : side.lengths[rows].max(initial=1)], side.lengths[rows])
            for side in (self.sources, self.targets)
        )
        return sources, targets

    def in_length_order(self, batch_size: int) -> list[np.ndarray]:
        """The row numbers of batches that cover every pair once, shortest sources first."""
        order = np.argsort(self.sources.lengths, kind="stable")
        return [order[at : at + batch_size] for at in range(0, len(order), batch_size)]

    def batches(
        self, batch_size: int, *, seed: int = 0, skip: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Endless shuffled epochs of (sources, targets), from batch number `skip` on."""
        count = -(-len(self) // batch_size)
        epoch, skip = divmod(skip, count)
        while True:
            generator = np.random.default_rng([seed, epoch])
            # The jitter mixes neighbouring lengths, and draws new batches each epoch.
            order = np.argsort(self.sources.lengths + 2 * generator.random(len(self)))
            groups = np.array_split(order, count)
            for index in generator.permutation(count)[skip:]:
                sources, targets = self.take(groups[index])
                yield sources.tokens, targets.tokens
            epoch, skip = epoch + 1, 0
