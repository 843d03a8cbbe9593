"""What later formats store and format 1 had no counterpart of: runs, exports and a server's log.

`python -m tests.release.later_kinds` writes what the current version lacks, after `stored.py`.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np

import tfrl
from tests.release import later_environments as tasks
from tests.release.catalogue import REPLAY, ROLLOUTS, SHARED, stored
from tests.release.observing import progress, record_path, sampled_weights, write_record
from tests.release.stored import trim
from tests.serving.servers import serving
from tfrl.formats import FORMAT_VERSION

_FAST = {"steps": 32, "learning_rate": 0.02}
_OWN = _FAST | {"env_kwargs": {}}
_GAME = ROLLOUTS | _OWN | {"epochs": 1, "minibatch_size": 16}
# Name: algorithm, environment, settings.
LATER_RUNS = {
    "renormalized": ("crossq", "Pendulum-v1", REPLAY | _FAST),
    "lambda_returns": ("pqn", "CartPole-v1", ROLLOUTS | _FAST | {"epochs": 1}),
    "discrete_critics": ("sac", "CartPole-v1", REPLAY | _FAST),
    "hindsight": ("dqn", tasks.Walk, REPLAY | _OWN | {"hindsight": True, "encode": "embed:2"}),
    "prefilled": ("td3", "Pendulum-v1", REPLAY | _FAST),
    "pointer": (
        "a2c",
        tasks.Jobs,
        ROLLOUTS
        | _OWN
        | {"encode": "pointer", "attention_layers": 1, "attention_size": 4}
        # A bias that all items share has no gradient, and RMSprop would magnify its rounding.
        | {"best_by": "min:last_cost", "optimizer": "sgd"},
    ),
    "team": ("ppo", tasks.Pennies, _GAME | {"policies": "separate", "central_critic": True}),
    "self_play": ("ppo", tasks.Pennies, _GAME | {"self_play": True, "pool_every": 16}),
}
# The checkpoint falls in the middle of a teacher's release.
_TAUGHT = {"teacher": tasks.float_switch, "hold_steps": 16, "release_steps": 24}
_LIMITED = _OWN | {"cost_limits": {"wear": 10}, "recurrent": "gru", "recurrent_size": 2}
_CONTROL = _LIMITED | _TAUGHT | {"critic_only": ["leak"], "previous_action": True}
_SEQUENCES = REPLAY | {"sequence_length": 2, "burn_in": 1}
SINCE_FORMAT_3 = {
    "controlled": ("ppo", tasks.Pump, ROLLOUTS | _CONTROL | {"epochs": 1}),
    "mixed_actions": ("sac", tasks.Pump, _SEQUENCES | _CONTROL),
    "branches": ("dqn", tasks.Valves, _SEQUENCES | _LIMITED | {"overlap": True}),
    "distilled": (
        "dagger",
        tasks.Pump,
        ROLLOUTS | _OWN | {"teacher": tasks.float_switch, "gradient_steps": 1, "buffer_size": 16},
    ),
    "implicit": ("iql", "CartPole-v1", REPLAY | _FAST),
    "bandit": ("bandit", "CartPole-v1", REPLAY | _FAST),
}
LATER_RUNS |= SINCE_FORMAT_3
EXPORT_FORMATS = ("saved_model", "litert", "onnx")
CUSTOMERS = [{"plan": "pro", "age": 3}, {"plan": "free", "age": 17}]


def observe_run(version, name, folder):
    """The stored weights, and what 16 further steps make of them."""
    loaded = _team_weights(tfrl.load(folder, which="last"))
    options = {"steps": 48, "progress": False, **_handed_in(version, name)}
    run = tfrl.train(run_dir=folder, resume=True, **options)
    last = _team_weights(run.agent)
    changes = {label: last[label] - loaded[label] for label in last}
    return {"loaded": loaded, "weight_changes": changes, "finished": progress(run.trainer)}


def _team_weights(agent):
    agents = getattr(agent, "agents", {"": agent}).values()
    return sampled_weights([weight for each in agents for weight in each.model.weights])


def _handed_in(version, name):
    if name == "prefilled":
        return {"prefill": tfrl.read_log(stored(version, "swings.parquet"))}
    _, env, settings = LATER_RUNS[name]
    return {"env": env} | {key: settings[key] for key in settings.keys() & {"teacher"}}


def _write_run(version, name):
    algorithm, env, settings = LATER_RUNS[name]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        options = {"env": env} | SHARED | settings | _handed_in(version, name)
        tfrl.train(algorithm, run_dir=name, **options)
        trim(Path(name))
        shutil.copytree(name, stored(version, name), dirs_exist_ok=True)
        write_record(version, name, observe_run(version, name, Path(name)))


def _write_exports_and_decisions(version):
    agent, out = tfrl.load(stored(version, "logged")), stored(version, "exports")
    for format in EXPORT_FORMATS:
        tfrl.export(agent, out / format, format=format, epsilon=0.5)
    live = tfrl.Policy.from_agent(agent).step(CUSTOMERS, deterministic=True)
    with serving(out / "litert", f"--log={stored(version, 'decisions')}", "--seed=0") as server:
        answers = server.predict(*CUSTOMERS * 4)
        for reward, answer in enumerate(answers):
            assert server.call(":reward", {"id": answer["id"], "reward": reward})[0] == 200
    served = {"propensity": [answer["propensity"] for answer in answers], "reward": np.arange(8)}
    decided = {"action": live.action, "value": live.value}
    write_record(version, "exports", {"loaded": decided, "served": served})


if __name__ == "__main__":
    for name in LATER_RUNS:
        if not record_path(FORMAT_VERSION, name).exists():
            _write_run(FORMAT_VERSION, name)
    if not record_path(FORMAT_VERSION, "exports").exists():
        _write_exports_and_decisions(FORMAT_VERSION)
