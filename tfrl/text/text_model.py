"""The model of a run on files of text, its reward, and the trainers that make it."""

import dataclasses
from collections.abc import Callable
from typing import Any

from tfrl.configs import sequence as configs
from tfrl.configs.registry import reward_name
from tfrl.configs.sequence import AttentionConfig, DecoderConfig, TextTaskConfig
from tfrl.errors import import_user_code
from tfrl.files import PathLike
from tfrl.text import corpus, rewards
from tfrl.text.actor_critic import ActorCriticTrainer
from tfrl.text.attention import AttentionDecoder
from tfrl.text.corpus import Vocabularies
from tfrl.text.edit_distance import EditDistance
from tfrl.text.evaluation import Scores, evaluate
from tfrl.text.generator import Generator
from tfrl.text.learner import TextLearner
from tfrl.text.likelihood import LikelihoodTrainer
from tfrl.text.policy_gradient import PolicyGradientTrainer
from tfrl.text.reinforce import ReinforceTrainer
from tfrl.text.rewards import Reward, RewardFunction
from tfrl.text.trainer import SequenceTrainer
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


class OfTextModel(SequenceTrainer[Any]):
    """Has a trainer make its own `TextModel` from a run's settings. A step is one training pair.

    Args:
        spaces: The vocabularies, which are to a decoder what spaces are to an agent.
        reward: The name of a reward, or a function of the output and the reference as text.
        **settings: Any field of `config_class`.
    """

    def __init__(
        self, spaces: Vocabularies, *, seed: int, reward: str | Callable[..., Any], **settings: Any
    ) -> None:
        TextLearner.__init__(self, seed, settings | {"reward": reward_name(reward)})
        self.spaces, self.given_reward = spaces, reward
        self.model = TextModel(spaces, self.config, seed)
        self._take_decoder(self.model.generator)

    def prepare(self, sources: Any) -> None:
        """Makes what only training needs. Loading a run therefore imports no reward."""
        if isinstance(self, PolicyGradientTrainer):
            self._take_reward(make_reward(self.given_reward, self.config, self.spaces.target))
        self.build(sources)

    def train_on_batch(self, batch: tuple[Any, Any]) -> dict[str, float]:  # type: ignore[override]
        return super().train_on_batch(*batch)


class LikelihoodLearner(OfTextModel, LikelihoodTrainer):  # type: ignore[misc]
    config_class = configs.LikelihoodDecoderConfig


class ReinforceLearner(OfTextModel, ReinforceTrainer):  # type: ignore[misc]
    config_class = configs.ReinforceDecoderConfig


class ActorCriticLearner(OfTextModel, ActorCriticTrainer):  # type: ignore[misc]
    config_class = configs.ActorCriticDecoderConfig
