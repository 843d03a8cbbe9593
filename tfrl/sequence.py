"""Reinforcement learning for Keras decoders and language models; see docs/text.md."""

from tfrl.console import quiet_until_tensorflow_is_loaded

with quiet_until_tensorflow_is_loaded():
    from tfrl.api.text import finetune, load
    from tfrl.text.actor_critic import ActorCriticTrainer
    from tfrl.text.attention import AttentionDecoder
    from tfrl.text.edit_distance import EditDistance
    from tfrl.text.evaluation import evaluate
    from tfrl.text.generator import Generator
    from tfrl.text.likelihood import LikelihoodTrainer
    from tfrl.text.pairs import Pairs
    from tfrl.text.protocol import Decoder, Step
    from tfrl.text.reinforce import ReinforceTrainer
    from tfrl.text.rewards import Reward, bleu, per_token, rouge
    from tfrl.text.tokens import SpecialTokens
    from tfrl.text.transitions import make_transitions
    from tfrl.text.vocabulary import Vocabulary

__all__ = [
    "ActorCriticTrainer",
    "AttentionDecoder",
    "Decoder",
    "EditDistance",
    "Generator",
    "LikelihoodTrainer",
    "Pairs",
    "ReinforceTrainer",
    "Reward",
    "SpecialTokens",
    "Step",
    "Vocabulary",
    "bleu",
    "evaluate",
    "finetune",
    "load",
    "make_transitions",
    "per_token",
    "rouge",
]
