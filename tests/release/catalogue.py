"""The stored runs: their settings, the user's code and data that they need, and where they lie."""

import contextlib
from pathlib import Path
from unittest import mock

import pandas as pd

import tfrl
from tests.release import own_code, own_environments
from tfrl.configs.registry import ALGORITHMS

FORMATS = Path(__file__).with_name("formats")
# The format versions that have stored runs.
VERSIONS = sorted(int(folder.name) for folder in FORMATS.iterdir() if folder.name.isdigit())
STEPS_PER_BATCH = 8

# Eager updates store what compiled ones do, and a few of them take less time than compiling.
SHARED = {"hidden": (4,), "run_eagerly": True, "progress": False, "eval_episodes": 1}
_ONLINE = {"steps": 16, "num_envs": 2, "eval_every": 16, "preset": "none"}
_ONLINE |= {"normalize_observations": True, "env_kwargs": {"max_episode_steps": 5}}
ROLLOUTS = _ONLINE | {"rollout_length": 4}
REPLAY = _ONLINE | {"buffer_size": 16, "batch_size": 4, "learning_starts": 4, "train_every": 8}
REPLAY |= {"gradient_steps": 1}
_GAIL = ROLLOUTS | {"discriminator_updates": 1, "discriminator_hidden": (4,)}
# Long and fast enough that rings wrap, and that no state is still near its first value.
_LONGER = {"steps": 48, "learning_rate": 0.02, "normalize_rewards": True}
# 20 steps of each environment: the checkpoint falls between two episodes.
_BETWEEN_EPISODES = _LONGER | {"steps": 40}
_OWN_ENV = _LONGER | {"env_kwargs": {}}
_LOGGED = {"updates": 3, "eval_every": 2, "batch_size": 4, "learning_rate": 0.02}
_MASKED = {"n_step": 3, "prioritized": True, "target_update_every": 40, "optimizer": "adamw"}
_MASKED |= {"optimizer_kwargs": {"weight_decay": 0.1}, "final_epsilon": 0.5}
# The kernel of 130 x 128 is too large to be grouped with the other weights.
_WIDE = {"hidden": (130, 128), "tau": 0.3, "learning_rate": 0.002, "eval_every": 0}
_PLANES = ROLLOUTS | {"cnn": "small", "hidden": (2,)}
_TRPO = {"critic_epochs": 1, "cg_steps": 2}

# Name: algorithm, environment id, settings. `handed_in` has the rest.
RUNS = {
    "actor_critic": ("ppo", "Pendulum-v1", ROLLOUTS | {"epochs": 1, "sde": True}),
    "recurrent": ("a2c", "CartPole-v1", ROLLOUTS | {"recurrent": "lstm", "recurrent_size": 2}),
    "trust_region": ("trpo", "CartPole-v1", ROLLOUTS | _TRPO),
    "q_critic": ("acer", "CartPole-v1", ROLLOUTS | {"buffer_size": 16}),
    "q": ("dqn", "CartPole-v1", REPLAY | {"prioritized": True, "dueling": True, "quantiles": 2}),
    "continuous": ("sac", "Pendulum-v1", REPLAY),
    "deterministic_in_graph": ("td3", "Pendulum-v1", REPLAY | {"env_backend": "graph"}),
    "parametric": ("parametric_dqn", "CartPole-v1", REPLAY),
    "imitation": ("gail", "CartPole-v1", _GAIL | {"epochs": 1}),
    "logged": ("cql", None, {"updates": 2, "eval_every": 2, "batch_size": 4}),
    "masked_replay": ("dqn", None, REPLAY | _OWN_ENV | _MASKED),
    "stacked_frames": ("dqn", None, REPLAY | _OWN_ENV | {"n_step": 2, "tau": 0.3}),
    "image_axes": ("a2c", None, _PLANES | {"env_kwargs": {"dtype": "uint8"}}),
    "float_image": ("a2c", None, _PLANES | {"env_kwargs": {"dtype": "float32"}}),
    "atari_limit": ("a2c", "ALE/Pong-v5", ROLLOUTS | {"env_kwargs": {"max_episode_steps": 36}}),
    "wide_async": ("dqn", "CartPole-v1", REPLAY | _LONGER | _WIDE | {"env_backend": "async"}),
    "script_env": (
        "acer",
        None,
        ROLLOUTS
        | _OWN_ENV
        | _BETWEEN_EPISODES
        | {"buffer_size": 24, "learning_starts": 8, "replay_ratio": 1, "tau": 0.3},
    ),
    "torso_function": ("ppo", "CartPole-v1", ROLLOUTS | _LONGER | {"epochs": 2}),
    "torso_instance": (
        "sac",
        "Pendulum-v1",
        REPLAY | _BETWEEN_EPISODES | {"optimizer": "nadam", "tau": 0.3},
    ),
    "own_algorithm": ("anchored", "CartPole-v1", ROLLOUTS | _LONGER),
    # Five rollouts: the checkpoint falls in the middle of a round.
    "imitation_by_trpo": (
        "gail",
        "CartPole-v1",
        _GAIL | _BETWEEN_EPISODES | _TRPO | {"generator": "trpo", "generator_updates": 2},
    ),
    # Two rollouts: the next round's discriminator learns from the one that the checkpoint holds.
    "imitation_between_rounds": (
        "gail",
        "CartPole-v1",
        _GAIL | {"epochs": 1, "generator_updates": 2},
    ),
    "cloned": ("bc", None, _LOGGED),
    "untidy_log": ("cql", None, _LOGGED | {"columns": "episode=user"}),
    # The release's default penalty and loss, on rewards that are neither scaled nor shrunk.
    "logged_candidates": ("parametric_dqn", None, _LOGGED),
    "logged_continuous": ("td3_bc", None, _LOGGED | {"tau": 0.3}),
}

# Name: the run that it starts from, and its flags.
DECODERS = {
    "decoder": (
        None,
        "--source_unit=character --hidden=4 --embedding=2 --max_length=3 --updates=60 "
        "--learning_rate=0.05 --batch_size=4",
    ),
    "decoder_actor_critic": (
        "decoder",
        "--algo=actor_critic --kl_weight=0.5 --temperature=2 --updates=4 --batch_size=4 "
        "--samples=2 --learning_rate=0.02 --final_learning_rate=0.01 --critic_warmup=1 "
        "--critic_hidden=4 --critic_learning_rate=0.02 --critic_batch_size=16 --buffer_size=64 "
        "--tau=0.3",
    ),
}


def home(version):
    """Where a version's files are written. `formats/1` takes no more."""
    return FORMATS / ("1-more" if version == 1 else str(version))


def stored(version, name):
    first = FORMATS / str(version) / name
    return first if first.exists() else home(version) / name


def handed_in(version, name):
    """The code and data that a run needs to resume: objects, so that no path is stored."""
    match name:
        case "imitation" | "imitation_by_trpo" | "imitation_between_rounds" | "cloned":
            return {"demos": tfrl.read_demonstrations(stored(version, "episodes.parquet"))}
        case "logged" | "logged_candidates":
            return {"data": pd.read_csv(stored(version, "offers.csv"))}
        case "untidy_log":
            return {"data": untidy_rows(), "accept_changed_data": version == 1}
        case "logged_continuous":
            return {"data": tfrl.read_log(stored(version, "swings.parquet"))}
        case "masked_replay":
            return {"env": own_environments.Corridor}
        case "stacked_frames":
            return {"env": own_environments.stacked_screens}
        case "image_axes" | "float_image":
            return {"env": own_environments.Planes}
        case "atari_limit":
            return {"wrappers": ["tests.release.own_environments:frame_counter"]}
        case "script_env":
            return {"env": own_code.corridor_of_a_script()}
        case "torso_function":
            return {"torso": own_code.torso}
        case "torso_instance":
            return {"torso": own_code.torso()}
    return {}


def untidy_rows():
    """Release 0.1 sorted these features, dropped the action "none" and missed the truncations."""
    return [
        {
            "user": index // 3,
            "state": {"z": index, "a": None if index == 4 else index % 5},
            "action": "none" if index % 6 == 5 else str(10 + index % 2 * 10),
            "reward": index % 4,
            "truncateds": index % 6 == 2,
        }
        for index in range(36)
    ]


@contextlib.contextmanager
def own_algorithm_registered():
    with mock.patch.dict(ALGORITHMS):
        tfrl.register_algorithm("anchored", own_code.Anchored)
        yield
