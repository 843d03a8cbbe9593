"""Scores a decoder's outputs against references."""

from typing import NamedTuple

import numpy as np

from tfrl.text.edit_distance import EditDistance
from tfrl.text.generator import Generator
from tfrl.text.pairs import Pairs
from tfrl.text.rewards import Reward, RewardFunction, as_reward, checked_increments
from tfrl.text.tokens import Padded


class Scores(NamedTuple):
    """One value for each pair, in the order of the pairs."""

    edits: np.ndarray
    reference_lengths: np.ndarray
    rewards: np.ndarray

    @property
    def error_rate(self) -> float:
        """Edits per reference token: the phoneme, character or word error rate."""
        return float(self.edits.sum() / max(self.reference_lengths.sum(), 1))

    @property
    def sequence_error_rate(self) -> float:
        """The share of outputs that differ from their reference."""
        return float(np.mean(self.edits > 0))

    def rates(self) -> dict[str, float]:
        return {"error_rate": self.error_rate, "sequence_error_rate": self.sequence_error_rate}


def evaluate(
    generator: Generator,
    pairs: Pairs,
    *,
    reward: Reward | RewardFunction | None = None,
    beam_width: int = 1,
    batch_size: int = 256,
) -> Scores:
    """Decodes every source, and compares the output with its target.

    Args:
        generator: What decodes.
        pairs: The sources and their targets.
        reward: As for the trainers. By default, minus the edit distance.
        beam_width: 1 decodes greedily.
        batch_size: Sources that are decoded at once.

    Returns:
        Each pair's `edits` and `rewards`, with `error_rate` and `sequence_error_rate`.

    Examples:
        >>> generator = sequence.Generator(sequence.AttentionDecoder(7, 7, hidden=8), max_length=4)
        >>> rate = sequence.evaluate(generator, sequence.Pairs([[4, 5]], [[5, 4]])).error_rate
    """
    scorer = as_reward(EditDistance() if reward is None else reward)
    edits, rewards = np.zeros(len(pairs), np.int64), np.zeros(len(pairs))
    for rows in pairs.in_length_order(batch_size):
        sources, references = pairs.take(rows)
        if beam_width == 1:
            outputs = Padded(*generator.greedy(sources.tokens)[:2])
        else:
            beams = generator.beam_search(sources.tokens, beam_width)
            outputs = Padded(beams.tokens[:, 0], beams.lengths[:, 0])
        edits[rows] = EditDistance().distances(outputs, references)
        rewards[rows] = checked_increments(scorer, outputs, references).sum(1)
    return Scores(edits, pairs.targets.lengths, rewards)
