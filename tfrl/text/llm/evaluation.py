"""Samples completions for rows of prompts, and scores them."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.errors import UsageError
from tfrl.text.llm.model import Completions, LanguageModel
from tfrl.text.llm.prompts import Row
from tfrl.text.llm.rewards import Rewards, Scores


class Scored(NamedTuple):
    """Completions, each with its row, its text and its rewards."""

    rows: list[Row]
    completions: Completions
    texts: list[str]
    scores: Scores
    truncated: np.ndarray

    def info(self) -> dict[str, np.ndarray]:
        """Further numbers for each completion: whether the limit cut it off, and each reward."""
        parts = self.scores.parts if len(self.scores.parts) > 1 else {}
        return {"truncated": self.truncated} | {f"reward_{name}": x for name, x in parts.items()}

    def take(self, index: np.ndarray) -> "Scored":
        parts = {name: part[index] for name, part in self.scores.parts.items()}
        rows, texts = [self.rows[x] for x in index], [self.texts[x] for x in index]
        scores = Scores(self.scores.total[index], parts)
        return Scored(rows, self.completions.take(index), texts, scores, self.truncated[index])

    def records(self) -> list[dict[str, Any]]:
        """For a file of samples."""
        triples = zip(self.rows, self.texts, self.scores.total.tolist(), strict=True)
        return [{"prompt": row["prompt"], "completion": x, "reward": r} for row, x, r in triples]

    def distinct_bigrams(self) -> float:
        """The share of distinct pairs among neighbouring words. It falls as texts grow alike."""
        pairs = [pair for text in self.texts for pair in itertools.pairwise(text.split())]
        return len(set(pairs)) / max(len(pairs), 1)


def sample_and_score(
    model: LanguageModel, rewards: Rewards, rows: Sequence[Row], noise: np.ndarray
) -> Scored:
    """`noise [rows, k, new tokens]` draws `k` completions for each row."""
    completions = model.sample(model.encode([row["prompt"] for row in rows]), noise)
    repeated, texts = [row for row in rows for _ in noise[0]], model.decode(completions)
    ids = [x[:n].tolist() for x, n in zip(completions.tokens, completions.lengths, strict=True)]
    truncated = np.array([own[-1] not in model.stop_ids for own in ids], float)
    return Scored(repeated, completions, texts, rewards(repeated, texts, ids), truncated)


def score_prompts(model: LanguageModel, rewards: Rewards, rows: Sequence[Row], seed: int) -> Scored:
    """Samples as training does, and keeps the completions that some reward scored.

    With one `seed`, results differ only through the weights.
    """
    shape = len(rows), model.config.samples, model.config.max_new_tokens
    scored = sample_and_score(model, rewards, rows, np.random.default_rng(seed).random(shape))
    kept = np.flatnonzero(~np.isnan(scored.scores.total))
    if not len(kept):
        raise UsageError(
            f"Every reward gave None for all {len(scored.rows)} completions of the evaluation, "
            "so there is nothing to judge the model by. Return numbers for some of its prompts."
        )
    return scored.take(kept)


def summarize(
    model: LanguageModel, rewards: Rewards, rows: Sequence[Row], seed: int
) -> dict[str, float]:
    """The means of `score_prompts`, by their names in a run's evaluations."""
    scored = score_prompts(model, rewards, rows, seed)
    each = {"return": scored.scores.total, "length": scored.completions.lengths} | scored.info()
    means = {f"mean_{k}": float(np.nanmean(x)) for k, x in each.items() if not np.isnan(x).all()}
    return means | {"distinct_bigrams": scored.distinct_bigrams(), "prompts": len(rows)}
