"""DAgger: cloning a teacher in the states that the student reaches."""

import tensorflow as tf

from tfrl.agents.bc import BC
from tfrl.configs.imitation import DAggerConfig
from tfrl.errors import UsageError
from tfrl.ops.control import Metrics, fold, repeat
from tfrl.programs.compiled import Knobs
from tfrl.spaces.batch import Batch
from tfrl.teaching.guidance import Guidance
from tfrl.teaching.lessons import Lessons


class _Handover(Guidance):
    """The teacher hands over as usual, but labels to the end. Nothing is held."""

    def setup(self, num_envs: int) -> None:
        self._agent.add_state("guidance", self)

    def for_algorithm(self, batch: Batch) -> Batch:
        return batch

    def needs_labels(self, steps: int) -> bool:
        return True


class DAgger(BC):
    """The student acts, the teacher says what it would have done, and the student learns that.

    It descends `-log pi(a_teacher|s)`, with a fixed deviation for a Box, on all steps so far. At
    first the teacher takes the steps itself. Ross et al. 2011, arXiv:1011.0686, algorithm 3.1.

    It learns from no reward. Its model is PPO's and TRPO's, and its value is zero.

    Examples:
        >>> run = tfrl.train("dagger", "CartPole-v1", teacher=lambda x: int(x[3] > 0), steps=512)
    """

    config_class = DAggerConfig  # type: ignore[assignment]
    config: DAggerConfig  # type: ignore[assignment]
    guidance_class, replays, takes_memory = _Handover, True, True

    def setup(self, num_envs: int) -> None:
        if self.guidance.teacher is None:
            raise UsageError("DAgger needs a teacher: a function, a Policy or an agent.")
        self.lessons = Lessons(self.model, self.config.buffer_size, num_envs)
        self.add_state("lessons", self.lessons.replay)
        self.setup_optimizer(self.lessons.weights())

    def rollout_length(self, num_envs: int) -> int:
        return self.config.rollout_length

    def schedules(self, before: int, after: int) -> dict[str, float]:
        own = {"teacher_share": self.guidance.teacher_share(before)}
        return super().schedules(before, after) | own

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        self.lessons.push(batch)

        def step(number: tf.Tensor) -> Metrics:
            own = fold(seed, number)
            steps, metrics = self.transformed(self.lessons.sample(self.config.batch_size, own), own)
            with self.minibatch(steps):
                with tf.GradientTape() as tape:
                    loss = self.lessons.loss(steps)
                norm = self.optimizer.minimize(tape, loss, knobs)
            return metrics | {"imitation_loss": loss, "grad_norm": norm}

        has_steps = self.lessons.replay.size() > 0
        return repeat(step, tf.where(has_steps, self.config.gradient_steps, 0))
