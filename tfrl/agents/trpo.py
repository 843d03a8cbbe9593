"""Trust region policy optimisation."""

import keras
import tensorflow as tf

from tfrl.agents.on_policy import OnPolicyAgent
from tfrl.configs.algorithms import TRPOConfig
from tfrl.models.heads import Policy
from tfrl.ops import losses, trust_region
from tfrl.ops.control import Metrics, fold, merge_leading, minibatch_indices, repeat
from tfrl.optim.layer_effects import regularization
from tfrl.optim.rates import CRITIC_RATE
from tfrl.optim.roles import policy_weights
from tfrl.programs.compiled import Knobs
from tfrl.programs.tracing import with_values
from tfrl.spaces.batch import Batch


class TRPO(OnPolicyAgent[TRPOConfig]):
    """Maximises `E[r A]` subject to `E[KL(pi_old || pi)] <= max_kl`, then fits the critic.

    The step is `sqrt(2 max_kl / x.Fx) x` for `F x = g`, shrunk until it improves and keeps the
    bound. The critic trains only weights that the policy does not use, or it would break the
    bound. Schulman et al. 2015, arXiv:1502.05477.

    Examples:
        >>> agent = tfrl.TRPO(tfrl.make_env("CartPole-v1").spaces, max_kl=0.02)
    """

    config_class = TRPOConfig
    takes_memory = False

    def setup(self, num_envs: int) -> None:
        self.policy_weights = policy_weights(self.model)
        in_policy = set(map(id, self.policy_weights))
        others = [
            weight for weight in self.model.trainable_variables if id(weight) not in in_policy
        ]
        self.optimizer = self.make_optimizer(others, "the critic's loss", rate=CRITIC_RATE)
        self._layer_loss = self.optimization.effects.loss_for(self.policy_weights)
        self._owners = self.optimization.guard.enrol("the policy's objective", self.policy_weights)

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        old = self.evaluate(batch)
        advantage = self.advantages(batch, old)
        weight = tf.cast(batch.valid, tf.float32)
        metrics = self.critic_metrics(old.value, old.value + advantage, weight)
        extras = {"advantage": advantage, "target": old.value + advantage, "weight": weight}
        steps = batch.replace(extras=extras).map(merge_leading)
        return metrics | self._policy_step(steps) | self._fit_critic(steps, knobs, seed)

    def policy_at(self, parameters: tf.Tensor, steps: Batch) -> Policy:
        """The policy on flat steps `[B]` with the flat vector `parameters` as its weights."""
        weights = self.policy_weights
        with with_values(weights, trust_region.unflatten(parameters, weights)):
            return self.model.policy_and_critic(steps.observation, steps.action_mask)[0]

    def fisher_product(self, start: tf.Tensor, steps: Batch, vector: tf.Tensor) -> tf.Tensor:
        """`F v`, undamped, for the policy at the parameters `start`."""
        old, weight = self.policy_at(start, steps), tf.cast(steps.valid, tf.float32)
        fixed = tf.identity(start)
        return trust_region.hessian_vector_product(
            lambda point: losses.weighted_mean(old.kl(self.policy_at(point, steps)), weight),
            fixed,
            vector,
        )

    def _policy_step(self, steps: Batch) -> Metrics:
        config, weight, advantage = self.config, steps.extras["weight"], steps.extras["advantage"]
        if config.normalize_advantages:
            advantage = losses.standardize(advantage, weight)
        action = self.spaces.action_layout.flatten(steps.action)

        def objective(policy: Policy, parameters: tf.Tensor) -> tf.Tensor:
            ratio = tf.exp((policy.log_prob(action) - steps.log_prob) * weight)
            gain = ratio * advantage + config.entropy_coef * policy.entropy()
            return losses.weighted_mean(gain, weight) - self._layers_losses(parameters, steps)

        start = trust_region.flatten(self.policy_weights)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(start)
            old = self.policy_at(start, steps)
            before = objective(old, start)
        gradient = tape.gradient(before, start)
        parts = trust_region.unflatten(gradient, self.policy_weights)
        squares = tf.stack([tf.reduce_sum(tf.square(part)) for part in parts])
        norm, safe = self.optimization.guard.check(squares, self._owners)

        direction, curvature = trust_region.conjugate_gradient(
            lambda v: self.fisher_product(start, steps, v) + config.cg_damping * v,
            gradient,
            config.cg_steps,
        )
        full_step = direction * tf.sqrt(2 * config.max_kl / curvature)
        usable = safe & (curvature > 0) & tf.reduce_all(tf.math.is_finite(full_step))
        full_step = tf.where(usable, full_step, 0.0)

        def measure(fraction: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            point = self._constrained(start + fraction * full_step)
            new = self.policy_at(point, steps)
            improvement = tf.where(usable, objective(new, point) - before, 0.0)
            return improvement, losses.weighted_mean(old.kl(new), weight)

        fraction, improvement, kl = trust_region.line_search(
            measure, config.max_kl, config.line_search_shrink, config.line_search_steps
        )
        if self._layer_loss is not None:  # The critic's steps log what a pass adds.
            self._layer_loss.record(regularization(self._layer_loss.regularized))
            if auxiliary := self._layer_loss.auxiliary:
                auxiliary.total()
        for variable, value in self._as_weights(self._constrained(start + fraction * full_step)):
            variable.assign(value)
        return {
            "policy_loss": -before - improvement,
            "entropy_loss": -losses.weighted_mean(old.entropy(), weight),
            "grad_norm": norm,
            "kl": kl,
            "expected_improvement": fraction * tf.reduce_sum(gradient * full_step),
            "improvement": improvement,
            "line_search_failed": fraction == 0,
        }

    def _as_weights(self, parameters: tf.Tensor) -> list[tuple[keras.Variable, tf.Tensor]]:
        weights = self.policy_weights
        pairs = zip(weights, trust_region.unflatten(parameters, weights), strict=True)
        return [(weight, tf.cast(value, weight.dtype)) for weight, value in pairs]

    def _constrained(self, parameters: tf.Tensor) -> tf.Tensor:
        """With the weights' constraints applied, as Keras does after a step."""
        if not any(w.constraint for w in self.policy_weights):
            return parameters
        pairs = self._as_weights(parameters)
        return trust_region.flatten([w.constraint(x) if w.constraint else x for w, x in pairs])

    def _layers_losses(self, parameters: tf.Tensor, steps: Batch) -> tf.Tensor | float:
        if self._layer_loss is None:
            return 0.0
        values = self._as_weights(parameters)
        added = self.optimization.effects.losses_of(
            lambda: self.model(steps.observation, training=True), values
        )
        if auxiliary := self._layer_loss.auxiliary:
            with with_values(self.policy_weights, [value for _, value in values]):
                added.append(auxiliary.total(counts=False))
        return regularization(self._layer_loss.regularized, values) + sum(added)

    def _fit_critic(self, steps: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        def epoch(number: tf.Tensor) -> Metrics:
            indices, counted = minibatch_indices(
                steps.reward.shape[0], self.config.critic_batch_size, fold(seed, number)
            )

            def step(row: tf.Tensor) -> Metrics:
                own = steps.map(lambda part: tf.gather(part, indices[row]))
                weight = own.extras["weight"] * counted[row]
                with tf.GradientTape() as tape:
                    _, value, _ = self.model.policy_and_critic(own.observation)
                    loss = losses.weighted_mean(tf.square(value - own.extras["target"]), weight)
                with self.minibatch(own.replace(valid=weight > 0).map(lambda part: part[None])):
                    norm = self.optimizer.minimize(tape, loss, knobs)
                return {"value_loss": loss, "critic_grad_norm": norm}

            return repeat(step, indices.shape[0])

        return repeat(epoch, self.config.critic_epochs)
