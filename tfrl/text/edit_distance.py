"""Edit distance as a reward, for a whole batch at once. No TensorFlow."""

import numpy as np

from tfrl.text.rewards import fold_last_column
from tfrl.text.tokens import Padded


class EditDistance:
    """Minus the Levenshtein distance to the reference, charged to the tokens that cause it.

    With D[t, j] the distance between the first t output and first j reference tokens, the best
    completion of a prefix ends at distance m_t = min_j D[t, j] (Sabour et al. 2019, "Optimal
    Completion Distillation for Sequence Learning"). Token t earns m_{t-1} - m_t, which is 0 or -1,
    and the end pays for what is still missing.

    Examples:
        >>> decoder = sequence.AttentionDecoder(7, 7, hidden=8)
        >>> trainer = sequence.ReinforceTrainer(decoder, sequence.EditDistance(), max_length=4)
    """

    def distances(self, outputs: Padded, references: Padded) -> np.ndarray:
        """The distance of each row, `[rows]`."""
        table = _table(outputs, references)
        return table[outputs.lengths, references.lengths, np.arange(len(outputs.lengths))]

    def increments(self, outputs: Padded, references: Padded) -> np.ndarray:
        """The reward of each token, `[rows, time]`."""
        table = _table(outputs, references)
        best, if_stopped = table.min(1).T, _distance_to_whole(table, references)
        rewards = np.zeros(best.shape, np.float32)
        rewards[:, :-1] = -np.diff(best)
        past_end = np.arange(best.shape[1]) - outputs.lengths[:, None]
        rewards = np.where(past_end < 0, rewards, (past_end == 0) * (best - if_stopped))
        return fold_last_column(rewards.astype(np.float32))

    def true_q(
        self, outputs: Padded, references: Padded, vocabulary_size: int, stop: int
    ) -> np.ndarray:
        """The best return after each possible next token, `[rows, time, vocabulary]`.

        It is undiscounted, and takes it that the length limit leaves room for the completion.
        """
        table = _table(outputs, references)[:-1]
        best = table.min(1)
        q = np.full((*outputs.tokens.shape, vocabulary_size), -1.0, np.float32)
        width = references.tokens.shape[1]
        usable = (np.arange(width) < references.lengths[:, None]) & (
            references.tokens < vocabulary_size
        )
        time, column, row = np.nonzero((table[:, :-1] == best[:, None]) & usable.T)
        q[row, time, references.tokens[row, column]] = 0.0
        q[..., stop] = best.T - _distance_to_whole(table, references)
        return q


def _table(outputs: Padded, references: Padded) -> np.ndarray:
    """D as `[time + 1, reference + 1, rows]`; columns past a reference's end are never minimal."""
    wanted = references.tokens.T
    columns = np.arange(len(wanted) + 1, dtype=np.int32)[:, None]
    table = np.empty((outputs.tokens.shape[1] + 1, len(columns), wanted.shape[1]), np.int32)
    table[0] = columns
    for time, token in enumerate(outputs.tokens.T):
        above = table[time]
        costs = above + 1
        costs[1:] = np.minimum(costs[1:], above[:-1] + (wanted != token))
        # D[t, j] = min over i <= j of costs[i] + (j - i) is a running minimum.
        table[time + 1] = np.minimum.accumulate(costs - columns) + columns
    return np.where(columns <= references.lengths, table, np.iinfo(np.int32).max)


def _distance_to_whole(table: np.ndarray, references: Padded) -> np.ndarray:
    """The distance from each prefix to the whole reference, `[rows, prefixes]`."""
    return table[:, references.lengths, np.arange(table.shape[2])].T
