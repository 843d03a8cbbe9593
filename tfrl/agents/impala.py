"""IMPALA's learner."""

import tensorflow as tf

from tfrl.agents.a2c import A2C
from tfrl.agents.on_policy import Evaluation, discounts
from tfrl.configs.algorithms import IMPALAConfig
from tfrl.ops import returns
from tfrl.spaces.batch import Batch


class IMPALA(A2C):
    """A2C's loss on V-trace targets, which correct for batches from an older policy.

    Espeholt et al. 2018, arXiv:1802.01561.

    Examples:
        >>> agent = tfrl.IMPALA(tfrl.make_env("CartPole-v1").spaces, importance_clip=1.0)
    """

    config_class = IMPALAConfig  # type: ignore[assignment]
    config: IMPALAConfig  # type: ignore[assignment]
    # Remote workers need not wait for an update.
    tolerates_lag = True

    def targets(self, batch: Batch, now: Evaluation) -> tuple[tf.Tensor, tf.Tensor]:
        return returns.vtrace(
            batch.reward,
            now.value,
            self.next_values(batch, now),
            tf.exp(now.log_prob - batch.log_prob),
            *discounts(batch, self.config.gamma),
            self.config.gae_lambda,
            self.config.importance_clip,
            self.config.trace_clip,
        )
