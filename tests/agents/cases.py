"""The algorithms under test, and one small recorded run of each."""

import copy
import functools
import shutil
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import tfrl
from tests.teaching.toys import last_allowed
from tests.toy_envs import Awkward
from tfrl.configs.registry import ALGORITHMS, DECODER_ALGORITHMS

_FOR_LOGS = ("bc", "cql", "td3_bc")
INTERACTIVE = [
    name
    for name, algorithm in ALGORITHMS.items()
    if name not in (*_FOR_LOGS, "dagger") and isinstance(algorithm.agent, str)
]
# Those that learn from the environment's reward.
ONLINE = [name for name in INTERACTIVE if name != "gail"]
_DEMOS = {
    "obs": np.random.default_rng(0).uniform(999, 1001, (12, 3)),
    "actions": np.arange(12) % 3 - 1,
    "episode_starts": np.arange(12) % 5 == 0,
}
NUM_ENVS, STEPS, UPDATES = 2, 240, 12
_WORDS = Path(__file__).parents[1] / "release/formats/1/words.tsv"
_RATES = {"learning_rate": 0.01, "final_learning_rate": 0.005}
# The replay is smaller than the run and sde_every fits no rollout, so resuming has much to lose.
_SMALL = {
    "hidden": (8,),
    "rollout_length": 10,
    "minibatch_size": 8,
    "epochs": 2,
    "critic_batch_size": 8,
    "critic_epochs": 2,
    "sequence_length": 5,
    "recurrent_size": 4,
    "sde_every": 7,
    "batch_size": 8,
    "buffer_size": 100,
    "learning_starts": 60,
    "train_every": 20,
    "gradient_steps": 3,
    "replay_ratio": 1.5,
    "target_update_every": 70,
    "epsilon_fraction": 1.0,
    # The middle checkpoint falls inside a round.
    "generator_updates": 4,
    "discriminator_updates": 2,
    "discriminator_hidden": (8,),
    **_RATES,
    "learning_rate_schedule": "linear",
    "normalize_observations": True,
    "normalize_rewards": True,
}


def fitting(algorithm, settings):
    """Those of `settings` that the algorithm has."""
    fields = ALGORITHMS[algorithm].config.fields()
    return {name: value for name, value in settings.items() if name in fields}


@functools.cache
def needs_box_actions(algorithm):
    try:
        ALGORITHMS[algorithm].agent_class()(tfrl.make_env(Awkward).spaces, hidden=())
    except tfrl.UsageError:
        return True
    return False


class Case(NamedTuple):
    """Runs on a next-step `VectorEnv`, or with evaluations on tfrl's own if `plain`."""

    algorithm: str
    options: tuple = ()
    box: bool = False
    plain: bool = False
    is_decoder = False

    @property
    def continuous(self):
        return self.box or needs_box_actions(self.algorithm)

    @property
    def demos(self):
        """The arguments that hand in demonstrations or a teacher, if the algorithm needs any."""
        if self.algorithm == "dagger":
            return {"teacher": last_allowed}
        return {} if self.algorithm in ONLINE else {"demos": _DEMOS}

    @property
    def settings(self):
        return fitting(self.algorithm, _SMALL) | dict(self.options) | self.demos

    def env(self):
        make = functools.partial(Awkward, self.continuous)
        if self.plain:
            return make
        return SyncVectorEnv([make] * NUM_ENVS, autoreset_mode=AutoresetMode.NEXT_STEP)

    def handed_in(self):
        """What resuming needs again."""
        return {"env": self.env(), **self.demos}

    def train(self, run_dir=None, callbacks=()):
        return tfrl.train(
            self.algorithm,
            self.env(),
            steps=STEPS,
            seed=3,
            run_dir=run_dir,
            callbacks=callbacks,
            progress=False,
            num_envs=NUM_ENVS,
            checkpoint_every=STEPS // 2,
            log_every=STEPS // 3,
            eval_every=STEPS // 3 if self.plain else 0,
            eval_episodes=2,
            **self.settings,
        )


CASES = {name: Case(name) for name in INTERACTIVE} | {
    "dqn-prioritized": Case("dqn", (("prioritized", True), ("dropout", 0.2), ("quantiles", 3))),
    "ppo-lstm": Case("ppo", (("recurrent", "lstm"), ("recompute_advantages", True))),
    "ppo-sde": Case("ppo", (("sde", True),), box=True, plain=True),
    "dagger": Case("dagger"),
    "sac-box": Case("sac", box=True),
    "pqn-gru": Case("pqn", (("recurrent", "gru"),)),
    "ddpg-ou": Case("ddpg", (("noise", "ou"),), plain=True),
}


class DataCase(NamedTuple):
    """Learns from a log or from text, in as many updates as a `Case` makes."""

    algorithm: str
    settings: dict

    @property
    def is_decoder(self):
        return self.algorithm in DECODER_ALGORITHMS

    def handed_in(self):
        """What resuming needs again. The text is a file, which the run finds by itself."""
        if self.is_decoder:
            return {}
        rng = np.random.default_rng(0)
        features = dict(zip("abc", rng.uniform(999, 1001, (3, 60)), strict=True))
        action = rng.uniform(-1, 1, 60) if self.algorithm == "td3_bc" else np.arange(60) % 3
        columns = {"episode": np.arange(60) // 3, "action": action, "reward": rng.random(60)}
        return {"data": tfrl.read_log(features | columns)}

    def train(self, run_dir, callbacks):
        options = {"checkpoint_every": UPDATES // 2, "eval_every": UPDATES // 2, "log_every": 4}
        options |= {"seed": 3, "progress": False, "callbacks": callbacks, **self.settings}
        options |= self.handed_in() or {"data": _WORDS, "validation_data": _WORDS}
        return tfrl.train(self.algorithm, run_dir=run_dir, updates=UPDATES, **options)


_FROM_A_LOG = ("hidden", "batch_size", "learning_rate_schedule", *_RATES)
_DECODER = {"source_unit": "character", "hidden": 4, "embedding": 2, "max_length": 3}
_DECODER |= {"batch_size": 4, "dropout": 0.2, **_RATES}
_CRITIC = {"critic_hidden": (4,), "critic_warmup": 0, "critic_batch_size": 8, "buffer_size": 64}
DATA_CASES = {name: DataCase(name, {k: _SMALL[k] for k in _FROM_A_LOG}) for name in _FOR_LOGS} | {
    "likelihood": DataCase("likelihood", _DECODER | {"sampling_probability": 0.5}),
    "reinforce": DataCase("reinforce", _DECODER | {"kl_weight": 0.1}),
    "actor_critic": DataCase("actor_critic", _DECODER | _CRITIC),
}


class Recording(tfrl.Callback):
    """Trains a case and keeps what it saw.

    Attributes:
        traces: How often Python ran the update.
        killed: A copy of the run as a kill would leave it, soon after the middle checkpoint.
    """

    def __init__(self, case, folder: Path):
        self.case, self.folder, self.killed = case, folder / "whole", folder / "killed"
        self.batches, self.metrics, self.traces = [], [], 0
        run = case.train(self.folder, [self])
        self.agent, self.trainer = run.agent, run.trainer
        del self.agent.train_on_batch
        if isinstance(case, Case):
            envs = self.trainer.collector.envs
            self.logs = [list(env.log) for env in (envs if case.plain else envs.env).envs]
            # With overlap, the environments have also made a batch that waits for the next update.
            if ahead := self.trainer.collector.state_dict().get("ahead"):
                waiting = ahead["columns"]["valid"].sum(0)
                self.logs = [log[:-count] for log, count in zip(self.logs, waiting, strict=True)]

    def on_train_begin(self, trainer):
        agent = trainer.agent
        train_on_batch = agent.train_on_batch

        def keep(batch):
            self.batches.append(copy.deepcopy(batch))
            return train_on_batch(batch)

        agent.train_on_batch = keep
        # Each kind of learner asks its guard for a report once in an update.
        guard = getattr(agent, "optimization", agent).guard
        self._report = guard.report = mock.Mock(wraps=guard.report)

    def on_update(self, trainer, metrics):
        self.metrics.append(dict(metrics))
        self.traces = self._report.call_count
        if trainer.agent.updates == UPDATES // 2 + 3:
            shutil.copytree(self.folder, self.killed)
