"""Learning from a file of text pairs."""

import hashlib
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.runs.tasks.base import Judge, Task
from tfrl.text import corpus
from tfrl.text.corpus import Vocabularies
from tfrl.text.pairs import Pairs
from tfrl.text.text_model import OfTextModel
from tfrl.training.collector import Collector
from tfrl.training.evaluation import EvaluationResult


class TextTask(Task):
    @staticmethod
    def stored_spaces(description: Mapping[str, Any]) -> Vocabularies:
        return Vocabularies.from_dict(description["spaces"])

    def open(self, earlier: Vocabularies | None) -> Vocabularies:
        config, files = self.plan.settings, self.plan.datasets["text"].reading
        training = corpus.read_rows(files.data, config)
        if files.validation_data is None:
            training, validation = corpus.hold_out(training, config.held_out)
        else:
            validation = corpus.read_rows(files.validation_data, config)
        texts = (text for rows in (training, validation) for text in rows.sources + rows.targets)
        self.identify("text", hashlib.sha256("\n".join(texts).encode()).hexdigest())
        known = earlier or Vocabularies.from_rows(training, config)
        self._training = corpus.encode(training, known, "training", scoring=False)
        self._validation = corpus.encode(validation, known, "validation", scoring=True)
        return known

    def collector(self, learner: OfTextModel) -> Collector:
        counts = {"training": self._training.counts, "validation": self._validation.counts}
        return PairCollector(learner, self._training.pairs, counts)

    def judge(self, learner: OfTextModel) -> Judge:
        def evaluate() -> EvaluationResult:
            scores = learner.model.scores(self._validation, learner.given_reward, learner.config)
            result = EvaluationResult(scores.rewards, scores.reference_lengths, scores.rates())
            message = "update %d: validation reward %.4f, error rate %.2f%%"
            percent = 100 * scores.error_rate
            logging.getLogger("tfrl").info(message, learner.updates, result.mean, percent)
            return result

        # The starting weights compete for best: RL can make a good model worse.
        return Judge(
            evaluate if self.plan.run.eval_every else None, _beats_best, evaluate_first=True
        )


def _beats_best(result: EvaluationResult, best_score: float | None) -> bool:
    return best_score is None or result.mean > best_score


class PairCollector(Collector):
    """Shuffled batches of pairs. Which one comes depends only on the seed and the update count.

    `counts` says how many rows of each file were used, and how many were left out.
    """

    unit, num_envs, steps_per_batch = "updates", 1, 1

    def __init__(self, learner: OfTextModel, pairs: Pairs, counts: dict[str, Any]) -> None:
        self._learner, self._pairs, self.counts = learner, pairs, counts
        learner.prepare(pairs.take(np.arange(1))[0].tokens)
        self.load_state_dict({})

    def collect(self) -> tuple[np.ndarray, np.ndarray]:
        return next(self._batches)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        learner = self._learner
        size = learner.config.batch_size
        self._batches = self._pairs.batches(size, seed=learner.seed, skip=learner.updates)
