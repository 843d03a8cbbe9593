"""What format 3 stores for a policy in service: a run of `Online`, a trial, and an int8 export.

`python -m tests.release.service_kinds` writes what the current version lacks, after `stored.py`.
"""

import asyncio
import contextlib
import gc
import shutil
import tempfile
from pathlib import Path

import numpy as np
from gymnasium import spaces

import tfrl
from tests.release.catalogue import stored
from tests.release.observing import record_path, sampled_weights, write_record
from tests.release.stored import trim
from tfrl.configs.online import OnlineConfig
from tfrl.formats import FORMAT_VERSION
from tfrl.logs.decision_files import DecisionWriter
from tfrl.server.traffic import Traffic

SPACES = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)
_SETTINGS = {"hidden": (4,), "run_eagerly": True, "seed": 0, "learning_rate": 0.02}
_SETTINGS |= {"train_every": 8, "gradient_steps": 1, "batch_size": 4, "learning_starts": 0}
_SETTINGS |= {"buffer_size": 64}
# Long enough that no stored decision has timed out when a later release opens it.
_PATIENT = dict.fromkeys(("reward_timeout", "episode_timeout"), 1e10)


def shown(step):
    return np.float32([np.sin(step), np.cos(3 * step)])


def _operate(learner, steps):
    """Episodes of five steps, in which the operator's action is taken whatever was decided."""
    for step in steps:
        decision = learner.ask(shown(step), episode_id=str(step // 5))
        end = {"terminated": True, "next_observation": shown(step + 1)} if step % 5 == 4 else {}
        learner.tell(decision.id, float(step % 3), action=step % 2, **end)


def observe_online(folder):
    """The stored weights and counts, and what the open episode and four more make of them."""
    with tfrl.Online(run_dir=folder) as learner:
        before, counts = sampled_weights(learner.agent.model.weights), learner.counts()
        _operate(learner, range(22, 45))
    after = sampled_weights(learner.agent.model.weights)
    return {
        "loaded": before | counts,
        "weight_changes": {label: after[label] - before[label] for label in after},
        "finished": learner.counts() | {"returns": np.array(learner.episodes.returns)},
    }


def _write_online(version):
    with tfrl.Online("dqn", *SPACES, run_dir="online", **_SETTINGS, **_PATIENT) as learner:
        _operate(learner, range(22))
    trim(Path("online"))
    shutil.copytree("online", stored(version, "online"))
    write_record(version, "online", observe_online(Path("online")))


def _traffic(folder):
    log, config = DecisionWriter(folder / "log"), OnlineConfig(**_PATIENT)
    return Traffic(folder / "model.tflite", log, config, seed=0, trial_share=0.5)


def _standing(traffic):
    asyncio.run(traffic.keep_up())
    trial = traffic.trials.summary()["trial"] or {}
    return {name: trial.get(name) for name in ("version", "episodes", "unsettled")}


def observe_trial(folder):
    """How the trial stands, and what its int8 version decides."""
    policy = tfrl.Policy.load(folder / "model.tflite")
    step = policy.step([shown(step) for step in range(4)], deterministic=True)
    return {"loaded": _standing(_traffic(folder)) | {"action": step.action}}


def _write_trial(version):
    folder, agent = Path("trial"), tfrl.load(stored(version, "online"), which="last")
    tfrl.export(agent, folder / "model.tflite", format="litert")
    traffic = _traffic(folder)
    tfrl.export(agent, folder / "model.tflite", format="litert", quantize="int8")
    _standing(traffic), _standing(traffic)
    asked = [{"observation": shown(step).tolist(), "episode_id": step} for step in range(12)]
    ids = traffic.predict("serving_default", asked, None)["id"]
    traffic.report([{"id": own, "reward": 1.0, "terminated": True} for own in ids[:9]])
    standing = _standing(traffic)
    del traffic
    gc.collect()  # Which frees the folder's lock.
    trim(folder)
    shutil.copytree(folder, stored(version, "trial"))
    seen = observe_trial(folder)
    assert standing.items() <= seen["loaded"].items() and standing["unsettled"] == 3
    write_record(version, "trial", seen)


if __name__ == "__main__":
    for name, write in {"online": _write_online, "trial": _write_trial}.items():
        if not record_path(FORMAT_VERSION, name).exists():
            with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                write(FORMAT_VERSION)
