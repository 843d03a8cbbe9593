"""Rewards for decoded sequences: any Python function, ROUGE and BLEU. No TensorFlow."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tfrl.errors import UsageError, import_extra
from tfrl.text.tokens import Padded

# (output ids, reference ids), neither with its stop token -> a score, or one increment per token
RewardFunction = Callable[[list[int], list[int]], Any]
ToText = Callable[[Sequence[int]], str]


@runtime_checkable
class Reward(Protocol):
    """A reward computed for a whole batch.

    One that can score every next token also has `true_q(outputs, references, vocabulary_size,
    stop)`, which returns `[rows, time, vocabulary]`.

    Examples:
        >>> class Brevity:
        ...     def increments(self, outputs, references):
        ...         return -1.0 * (np.arange(outputs.tokens.shape[1]) < outputs.lengths[:, None])
    """

    def increments(self, outputs: Padded, references: Padded) -> np.ndarray:
        """The reward of each token, with the shape of `outputs.tokens`; zero after the end.

        A row ends at index `length`, its stop token, or at the last column if it is full.
        """


class _FunctionReward:
    def __init__(self, function: RewardFunction) -> None:
        self.function = function

    def increments(self, outputs: Padded, references: Padded) -> np.ndarray:
        rows, width = outputs.tokens.shape
        result = np.zeros((rows, width + 1), np.float32)
        for row, output, reference in zip(result, outputs.lists(), references.lists(), strict=True):
            length = len(output)
            value = self.function(output, reference)
            values = np.asarray(value)
            if values.dtype.kind not in "biuf" or values.shape not in (
                (),
                (length,),
                (length + 1,),
            ):
                raise UsageError(
                    "A reward function must return a number, or one number per token with an "
                    f"optional last one for stopping. For {length} tokens it returned {value!r}."
                )
            row[length if values.ndim == 0 else slice(len(values))] = values
        return fold_last_column(result)


def as_reward(reward: Reward | RewardFunction) -> Reward:
    if isinstance(reward, type) or not (isinstance(reward, Reward) or callable(reward)):
        raise UsageError(
            "reward must be a function of (output, reference) or an object with `increments`, "
            f"such as EditDistance(); got {reward!r}."
        )
    return reward if isinstance(reward, Reward) else _FunctionReward(reward)


def checked_increments(reward: Reward, outputs: Padded, references: Padded) -> np.ndarray:
    """`reward.increments`, refused unless it is finite and has the right shape."""
    values = np.asarray(reward.increments(outputs, references), np.float32)
    if values.shape != outputs.tokens.shape:
        raise UsageError(f"Rewards must have shape {outputs.tokens.shape}, got {values.shape}.")
    values = np.where(np.arange(values.shape[1]) <= outputs.lengths[:, None], values, 0)
    if not np.isfinite(values).all():
        row = int(np.isfinite(values).all(1).argmin())
        raise UsageError(f"The reward is not finite for the output {outputs.lists()[row]}.")
    return values


def fold_last_column(rewards: np.ndarray) -> np.ndarray:
    """`[rows, time + 1]` to `[rows, time]`: a row cut by the limit is paid at its last token."""
    rewards[:, -2] += rewards[:, -1]
    return rewards[:, :-1]


def per_token(score: RewardFunction) -> RewardFunction:
    """Pays each token the change that it makes to `score`; the increments sum to the score.

    r_t = score(y_1..t) - score(y_1..t-1) (Bahdanau et al. 2017, "An Actor-Critic Algorithm for
    Sequence Prediction").

    Args:
        score: A function of `(output, reference)` that returns one number.

    Returns:
        A function of the same that returns a number for each token.

    Examples:
        >>> reward = sequence.per_token(lambda output, reference: len({*output} & {*reference}))
    """

    @functools.wraps(score)
    def increments(output: list[int], reference: list[int]) -> np.ndarray:
        ends = range(1, len(output) + 1) if output else [0]
        return np.diff([score(output[:end], reference) for end in ends], prepend=0.0)

    return increments


class _Words:
    """rouge-score's own tokeniser drops every character outside a-z and 0-9."""

    def tokenize(self, text: str) -> list[str]:
        return text.split()


def rouge(to_text: ToText, *, kind: str = "rougeL") -> RewardFunction:
    """The ROUGE F-measure, 0 to 1, over the whitespace-separated words of `to_text(ids)`.

    Args:
        to_text: Turns a list of ids into text, as `Vocabulary.spaced` does.
        kind: "rouge1", "rouge2" or "rougeL".

    Returns:
        A function of `(output, reference)`.

    Examples:
        >>> sequence.rouge(lambda ids: " ".join(map(str, ids)))([4, 5], [4, 6])
        0.5
    """
    if kind not in ("rougeL", *(f"rouge{n}" for n in range(1, 10))):
        raise UsageError(f"kind must be rouge1 to rouge9 or rougeL, got {kind!r}.")
    scorer = import_extra("rouge_score.rouge_scorer", "text").RougeScorer(
        [kind], tokenizer=_Words()
    )

    def score(output: list[int], reference: list[int]) -> float:
        return scorer.score(to_text(reference), to_text(output))[kind].fmeasure

    return score


def bleu(to_text: ToText) -> RewardFunction:
    """Smoothed sentence BLEU, 0 to 1, over the whitespace-separated words of `to_text(ids)`.

    Args:
        to_text: Turns a list of ids into text, as `Vocabulary.spaced` does.

    Returns:
        A function of `(output, reference)`.

    Examples:
        >>> round(sequence.bleu(lambda ids: " ".join(map(str, ids)))([4, 5, 6], [4, 5, 6]), 3)
        1.0
    """
    metric = import_extra("sacrebleu", "text").BLEU(tokenize="none", effective_order=True)

    def score(output: list[int], reference: list[int]) -> float:
        return metric.sentence_score(to_text(output), [to_text(reference)]).score / 100

    return score
