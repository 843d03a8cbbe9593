"""What tfrl computes from a stored run, seen through public names only.

The same functions record a release's values and check today's. Each returns
`{aspect: {label: array}}`, and resumes the folder that it is given.
"""

import collections
import gzip
import importlib.util
import json
import logging
from unittest import mock

import numpy as np
import pandas as pd

import tfrl
from tests.release.catalogue import (
    RUNS,
    STEPS_PER_BATCH,
    handed_in,
    home,
    own_algorithm_registered,
    stored,
)

# A slot's first effect can lag: TD3's targets and GAIL's discriminator move every second update.
UPDATES = 3
MAX_RECORDED_WEIGHTS = 500
_FIELDS = (
    *("observation", "action", "reward", "next_observation", "action_mask", "next_action_mask"),
    *("terminated", "truncated", "valid", "log_prob", "state"),
    *("discount", "weight"),
)


def observe_agent(version, name, folder, recorded=None):
    """With what was `recorded`, the updates learn from its batches instead of today's."""
    seen = collections.defaultdict(dict)
    is_online = "steps" in RUNS[name][2]
    description = json.loads((folder / "run.json").read_text())
    if is_online:
        length = {"steps": description["steps"] + (UPDATES + 1) * STEPS_PER_BATCH}
    else:
        length = {"updates": RUNS[name][2]["updates"] + UPDATES + 1}
    with own_algorithm_registered():
        for which in ("best", "last"):
            torso = handed_in(version, name)["torso"] if description["user_code"] else None
            agent = tfrl.load(folder, which=which, torso=torso)
            seen["loaded"] |= _prefixed(
                which, sampled_weights(agent.model.weights) | _behaviour(agent)
            )
        probe = _Probe(seen, is_online, recorded)
        options = {"callbacks": [probe], "progress": False, **length, **handed_in(version, name)}
        run = tfrl.train(run_dir=folder, resume=True, **options)
    seen["finished"] = progress(run.trainer) | sampled_weights(run.use_best().model.weights)
    return seen


def observe_decoder(version, folder):
    def weights(which):
        return sampled_weights(tfrl.sequence.load(folder, which=which)[0].decoder.weights)

    before = weights("last")
    loaded = _prefixed("best", weights("best")) | _prefixed("last", before)
    description = json.loads((folder / "run.json").read_text())
    updates = UPDATES + (
        description["steps"] if version > 1 else description["settings"]["updates"]
    )
    data = stored(version, "words.tsv")
    flags = [f"--run_dir={folder}", f"--data={data}", f"--validation_data={data}"]
    assert command("sequence", "train", "--resume", f"--updates={updates}", *flags) == 0
    return {
        "loaded": loaded,
        "weight_changes": _changes(before, weights("last")),
        "metrics": last_row(folder, "metrics"),
        "finished": last_row(folder, "evaluations") | _prefixed("best", weights("best")),
    }


def observe_seed(folder):
    weights = sampled_weights(tfrl.load(folder, which="last").model.weights)
    return {"finished": weights | last_row(folder, "evaluations")}


def last_row(folder, table):
    row = pd.read_csv(folder / f"{table}.csv").iloc[-1].dropna()
    return {name: value for name, value in row.items() if "second" not in name}


def command(name, *arguments):
    """Runs a command in this process, with fresh flags, and returns its exit status."""
    spec = importlib.util.find_spec(f"tfrl.cli.{name}")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    logger = logging.getLogger("tfrl")
    level = logger.level
    try:
        with mock.patch.multiple(logger, handlers=[], propagate=logger.propagate):
            module.main(list(arguments))
    except SystemExit as end:
        return end.code
    finally:
        logger.setLevel(level)


def record_path(version, name):
    return home(version) / "expected" / f"{name}.json.gz"


def write_record(version, name, seen):
    text = json.dumps(seen, default=lambda array: array.tolist())
    # Nine digits hold a float32 exactly.
    rounded = json.loads(text, parse_float=lambda number: float(f"{float(number):.9g}"))
    record_path(version, name).parent.mkdir(exist_ok=True)
    record_path(version, name).write_bytes(gzip.compress(json.dumps(rounded).encode(), mtime=0))


def read_record(version, name):
    return json.loads(gzip.decompress(record_path(version, name).read_bytes()))


def tolerance(aspect, expected):
    """Leaves room for another processor's rounding, and no more."""
    if aspect == "weight_changes":
        # A step is far smaller than its weight, so it is judged by the array's largest step.
        return {"rtol": 0, "atol": 1e-6 + 2e-3 * np.abs(expected).max(initial=0)}
    if aspect in ("loaded", "restored"):
        return {"rtol": 1e-5, "atol": 1e-6}
    return {"rtol": 2e-4, "atol": 2e-5}


def assert_as_recorded(seen, recorded, aspect):
    """Elementwise. Today's code may report more than the release did."""
    assert recorded[aspect]
    for label, values in recorded[aspect].items():
        actual, expected = np.asarray(seen[aspect][label], float), np.asarray(values, float)
        assert actual.shape == expected.shape, label
        np.testing.assert_allclose(actual, expected, err_msg=label, **tolerance(aspect, expected))


class _Probe(tfrl.Callback):
    """Looks at the restored state, then collects and updates by hand before training goes on."""

    def __init__(self, seen, is_online, recorded):
        self._seen, self._is_online, self._recorded = seen, is_online, recorded

    def on_train_begin(self, trainer):
        seen, agent = self._seen, trainer.agent
        before = sampled_weights(agent.model.weights)
        seen["restored"] = progress(trainer) | before
        self._sample_replay(agent, "restored")
        for number in range(UPDATES):
            batch, update = trainer.collect(), f"update {number}"
            # How a log's minibatch is laid out is internal. Its effect on the weights is not.
            if self._is_online:
                seen["batches"] |= _prefixed(update, _fields(batch))
                batch = self._as_recorded(batch, update)
            seen["metrics"] |= _prefixed(update, agent.train_on_batch(batch))
            after = sampled_weights(agent.model.weights)
            seen["weight_changes"] |= _prefixed(update, _changes(before, after))
            before = after
            if number == 0:
                # New steps join the stored ones: this shows the ring's place and open episodes.
                self._sample_replay(agent, update)

    def _sample_replay(self, agent, moment):
        if self._is_online and hasattr(agent.config, "buffer_size"):
            seed = np.array([1, 2])
            if isinstance(agent, tfrl.ACER):
                sample = agent.replay.sample_sequences(512, 1, seed=seed)
            else:
                sample = agent.replay.sample(64, seed=seed)
            self._seen["replay"] |= _prefixed(moment, _fields(sample))

    def _as_recorded(self, batch, update):
        if self._recorded is None:
            return batch
        arrays = self._recorded["batches"]
        return batch.replace(
            **{
                field: np.asarray(arrays.get(f"{update}: {field}", value), value.dtype)
                for field, value in _fields(batch).items()
            }
        )


def _fields(steps):
    """The arrays of a batch, or of a replay's sample."""
    values = {field: getattr(steps, field, None) for field in _FIELDS}
    return {field: np.array(value) for field, value in values.items() if value is not None}


def progress(trainer):
    return {
        "steps": trainer.agent.steps,
        "updates": trainer.agent.updates,
        "episode returns": np.array(trainer.episodes.returns),
        "episode lengths": np.array(trainer.episodes.lengths),
        "evaluations": np.array(trainer.evaluations),
        "best step": trainer.best_step,
        "best score": [] if trainer.best_score is None else [trainer.best_score],
    }


def _behaviour(agent):
    """The deterministic actions and values on fixed observations."""
    space = agent.spaces.observation
    pattern = np.arange(3 * np.prod(space.shape)).reshape(3, *space.shape) % 5
    observations = (50 * pattern).astype(np.uint8) if space.dtype == np.uint8 else pattern % 2 * 1.0
    masks = {"action_mask": ~np.eye(3, dtype=bool)} if agent.spaces.masked else {}
    step = agent.model.step(observations, deterministic=True, **masks)
    return {"action": np.array(step.action), "value": np.array(step.value)}


def sampled_weights(variables):
    """Each weight's elements; of a large one, evenly spaced elements."""
    weights = {}
    for index, variable in enumerate(variables):
        values = np.array(variable.numpy(), float).ravel()
        if variable.name == "count":  # Its sign tells which release stored a normaliser.
            values = np.abs(values)
        stride = values.size // MAX_RECORDED_WEIGHTS + 1
        weights[f"weight {index} {tuple(variable.shape)}"] = values[::stride]
    return weights


def _changes(before, after):
    return {label: after[label] - before[label] for label in before}


def _prefixed(prefix, values):
    return {f"{prefix}: {label}": value for label, value in values.items()}
