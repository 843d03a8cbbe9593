"""Fine-tuning a pretrained language model on prompts."""

import functools
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.runs.tasks.base import Judge, Task
from tfrl.text.llm.chat import PromptFormat, find_template
from tfrl.text.llm.evaluation import sample_and_score, score_prompts
from tfrl.text.llm.learner import Batch, FinetuneLearner
from tfrl.text.llm.prompts import Row, digest, hold_out, read_prompts
from tfrl.text.llm.rewards import Rewards
from tfrl.text.llm.sampling import GREEDY
from tfrl.training.collector import Collector
from tfrl.training.evaluation import EvaluationResult

# So many batches are sorted by length together, since unequal prompts cost sampling steps.
_BATCHES_PER_POOL = 8
_log = logging.getLogger("tfrl")


class PromptTask(Task):
    @staticmethod
    def stored_spaces(description: Mapping[str, Any]) -> PromptFormat:
        return PromptFormat(**description["spaces"])

    def open(self, earlier: PromptFormat | None) -> PromptFormat:
        config, dataset = self.plan.settings, self.plan.datasets["text"]
        self._rewards = Rewards(self.plan.code.get("reward", config.reward), config.reward_weights)
        training, validation = read_prompts(dataset.source, config.encoding), []
        given = self.plan.code.get("validation_data", dataset.reading.validation_data)
        if given is not None:
            validation = read_prompts(given, config.encoding)
        elif self.plan.run.eval_every:
            training, validation = hold_out(training, config.held_out, config.max_held_out)
        self.identify("text", digest([training, validation]))
        self._training, self._validation = training, validation
        if not config.chat and isinstance(training[0]["prompt"], str):
            return PromptFormat()
        if earlier and earlier.chat_template and (dataset.fingerprint or not config.chat_template):
            return earlier
        return PromptFormat(find_template(config.chat_template, config.model))

    def collector(self, learner: FinetuneLearner[Any]) -> Collector:
        # Every prompt is encoded now, so that one that is too long is refused before training.
        prompts = [row["prompt"] for row in self._training + self._validation]
        lengths = np.array([len(ids) for ids in learner.model.encode(prompts)])
        counts = {"training": len(self._training), "validation": len(self._validation)}
        return PromptCollector(learner, self._rewards, self._training, lengths, counts)

    def judge(self, learner: FinetuneLearner[Any]) -> Judge:
        if not self.plan.run.eval_every:
            return Judge()
        rows = self._validation or self._training[: self.plan.settings.max_held_out]
        if not self._validation:
            _log.warning("There are too few prompts to hold any out, so training's are evaluated.")

        def evaluate() -> EvaluationResult:
            scored = score_prompts(learner.model, self._rewards, rows, self.evaluation_seed)
            own = scored.completions
            info = scored.info() | {
                "kl": (own.log_probs - learner.reference_log_probs(own)).sum(1),
                "entropy": own.entropies.sum(1) / own.lengths,
            }
            details = {"distinct_bigrams": scored.distinct_bigrams()}
            rewards = scored.scores.total
            message = "update %d: validation reward %.4f, KL %.3g"
            _log.info(message, learner.updates, rewards.mean(), info["kl"].mean())
            return EvaluationResult(rewards, own.lengths, details, info, scored.records())

        return Judge(evaluate, evaluate_first=True)


class PromptCollector(Collector):
    """Samples and scores a batch, which depends only on the seed, the update and the weights.

    `lengths` are those of the prompts in `rows`. `counts` says how many prompts each set has.
    """

    unit, num_envs, steps_per_batch = "updates", 1, 1

    def __init__(
        self,
        learner: FinetuneLearner[Any],
        rewards: Rewards,
        rows: list[Row],
        lengths: np.ndarray,
        counts: dict[str, int],
    ) -> None:
        self._learner, self._rewards, self._rows = learner, rewards, rows
        self._lengths, self.counts = lengths, counts
        self._order = functools.lru_cache(2)(self._shuffled)
        learner.prepare()

    def collect(self) -> Batch:
        learner, config = self._learner, self._learner.config
        k, width = config.samples, config.samples + learner.wants_greedy
        rng = np.random.default_rng([learner.seed, 1, learner.updates])
        noise = rng.random((config.batch_size, width, config.max_new_tokens))
        noise[:, k:] = GREEDY
        scored = sample_and_score(learner.model, self._rewards, self._next_rows(), noise)
        drawn = np.arange(len(scored.rows)).reshape(-1, width)[:, :k].ravel()
        rewards, lengths, info = scored.scores.total, scored.completions.lengths, scored.info()
        episodes = [
            (step, rewards[row], lengths[row], {k: float(x[row]) for k, x in info.items()})
            for step, row in enumerate(drawn, 1)
            if not np.isnan(rewards[row])
        ]
        self._add_episodes(learner.steps, episodes)
        greedy = rewards[k::width] if learner.wants_greedy else None
        return Batch(scored.completions.take(drawn), rewards[drawn].reshape(-1, k), greedy)

    def _next_rows(self) -> list[Row]:
        """A batch of like lengths, from a pool of the endless shuffled passes over the rows."""
        learner, size, count = self._learner, self._learner.config.batch_size, len(self._rows)
        batches = min(max(count // size, 1), _BATCHES_PER_POOL)
        pool, turn = divmod(learner.updates, batches)
        places = range(pool * batches * size, (pool + 1) * batches * size)
        pooled = [self._order(place // count)[place % count] for place in places]
        by_length = np.reshape(sorted(pooled, key=self._lengths.__getitem__), (batches, size))
        chosen = np.random.default_rng([learner.seed, 2, pool]).permutation(by_length)[turn]
        return [self._rows[index] for index in chosen]

    def _shuffled(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._learner.seed, 3, epoch]).permutation(len(self._rows))
