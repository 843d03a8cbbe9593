"""The model of a run on text, with what it needs to read and write that text."""

import dataclasses
from collections.abc import Callable
from typing import Any

from tfrl.configs.sequence import AttentionConfig, DecoderConfig, TextTaskConfig
from tfrl.errors import import_user_code
from tfrl.files import PathLike
from tfrl.text import corpus, rewards
from tfrl.text.attention import AttentionDecoder
from tfrl.text.edit_distance import EditDistance
from tfrl.text.evaluation import Scores, evaluate
from tfrl.text.generator import Generator
from tfrl.text.rewards import Reward, RewardFunction
from tfrl.text.vocabulary import Vocabulary


class TextModel:
    """An `AttentionDecoder` between two vocabularies."""

    def __init__(self, vocabularies: corpus.Vocabularies, config: DecoderConfig, seed: int) -> None:
        self.vocabularies, self.text = vocabularies, config
        sizes = {name: getattr(config, name) for name in AttentionConfig.fields()}
        # Its layers' seeds are a hundred times this one, and must fit 31 bits.
        self.decoder = AttentionDecoder(*map(len, vocabularies), seed=seed % 2**24, **sizes)
        # One more step, for the stop token.
        self.generator = Generator(self.decoder, max_length=config.max_length + 1)

    def scores(
        self, data: corpus.Corpus, reward: Any, config: TextTaskConfig, *, beam_width: int = 1
    ) -> Scores:
        """Those of each pair in `data`, with `reward` as `make_reward` takes it."""
        scorer = make_reward(reward, config, data.target_vocabulary)
        return evaluate(self.generator, data.pairs, reward=scorer, beam_width=beam_width)

    def score(
        self, data: corpus.Corpus, config: TextTaskConfig, *, beam_width: int = 1
    ) -> dict[str, float]:
        """The mean reward, as `mean_return`, and the error rates on `data`."""
        scores = self.scores(data, config.reward, config, beam_width=beam_width)
        return {"mean_return": float(scores.rewards.mean()), **scores.rates()}

    def read(self, path: PathLike, *, encoding: str | None = None) -> corpus.Corpus:
        """A file of pairs to score."""
        rows = corpus.read_rows(path, dataclasses.replace(self.text, encoding=encoding))
        return corpus.encode(rows, self.vocabularies, str(path), scoring=True)


def make_reward(
    reward: str | Callable[[str, str], Any], config: TextTaskConfig, vocabulary: Vocabulary
) -> Reward | RewardFunction:
    """A reward on ids, from a name, a `module:function`, or a function of two texts."""
    if reward == "edit_distance":
        return EditDistance()
    if reward == "bleu":
        score = rewards.bleu(vocabulary.spaced)
    elif isinstance(reward, str) and ":" not in reward:
        score = rewards.rouge(vocabulary.spaced, kind=reward)
    else:
        function = import_user_code(reward, "reward") if isinstance(reward, str) else reward

        def score(output: list[int], reference: list[int]) -> Any:
            return function(vocabulary.decode(output), vocabulary.decode(reference))

    return rewards.per_token(score) if config.reward_per_token else score
