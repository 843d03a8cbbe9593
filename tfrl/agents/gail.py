"""Generative adversarial imitation learning."""

from typing import Any

import tensorflow as tf

from tfrl.agents.ppo import PPO
from tfrl.agents.trpo import TRPO
from tfrl.configs.imitation import GAILConfig
from tfrl.logs.demonstrations import read_demonstrations
from tfrl.ops.control import Metrics
from tfrl.programs.compiled import Knobs
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces
from tfrl.transforms.adversarial import AdversarialReward
from tfrl.transforms.base import as_transforms


class GAIL(PPO, TRPO):  # type: ignore[misc]
    """PPO or TRPO on the reward `r = -log(1 - D)`; D is the chance that a step is the expert's.

    D minimises `-E_expert[log D] - E_policy[log(1 - D)] + gradient_penalty E[|grad logit D|^2]`,
    the last between the two's steps. Ho and Ermon 2016, arXiv:1606.03476.

    A terminated episode goes on for ever in an absorbing state, which D judges like any other: its
    last step earns `r + gamma / (1 - gamma) r(absorbing)`. So neither living nor ending pays in
    itself. Kostrikov et al. 2019, arXiv:1809.02925.

    Args:
        spaces: `env.spaces`.
        demos: Whatever `read_demonstrations` takes or returns. Only training needs it.
        **options: As for `Agent`.

    Examples:
        >>> agent = tfrl.GAIL(tfrl.make_env("CartPole-v1").spaces, demos="log.csv")
    """

    config_class = GAILConfig
    config: GAILConfig

    def __init__(
        self, spaces: Spaces, *, demos: Any = None, transforms: Any = (), **options: Any
    ) -> None:
        self._reward = AdversarialReward(None if demos is None else read_demonstrations(demos))
        super().__init__(spaces, transforms=[self._reward, *as_transforms(transforms)], **options)

    @property
    def discriminator(self) -> Any:
        return self._reward.discriminator

    def check_spaces(self) -> None:
        self.spaces.require_no_sets("GAIL's discriminator")

    @property
    def takes_memory(self) -> bool:  # type: ignore[override]
        return self._generator().takes_memory  # type: ignore[no-any-return]

    def setup(self, num_envs: int) -> None:
        self._generator().setup(self, num_envs)

    def schedules(self, before: int, after: int) -> dict[str, float]:
        return self._generator().schedules(self, before, after)  # type: ignore[no-any-return]

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        return self._generator().update(self, batch, knobs, seed)  # type: ignore[no-any-return]

    def _generator(self) -> Any:
        """The base whose methods train the policy."""
        return TRPO if self.config.generator == "trpo" else PPO
