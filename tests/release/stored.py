"""Writes tiny runs as a release stores them, and records what that release computes from them.

`python -m tests.release.stored` writes whatever the current format version lacks; for version 1,
see `first_release.py`. Nothing under `formats/` is written again: it stands for users' disks.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import pandas as pd

import tfrl
from tests.release.catalogue import (
    DECODERS,
    RUNS,
    SHARED,
    handed_in,
    home,
    own_algorithm_registered,
    stored,
)
from tests.release.observing import (
    command,
    observe_agent,
    observe_decoder,
    observe_seed,
    record_path,
    write_record,
)

WORDS = ["ab", "ba", "a", "bb"]
SEARCHED_RATES = (0.011, 0.019)
_SWEEP_FLAGS = (
    "--algo=a2c --env=Pendulum-v1 --preset=none --steps=16 --num_envs=2 --rollout_length=4 "
    "--hidden=4 --run_eagerly --eval_every=16 --eval_episodes=1 "
    '--env_kwargs={"max_episode_steps":5}'
)
# The log of episodes that a run's agent plays, and the options of its environment.
_LOGS = {
    "recurrent": ("episodes.parquet", {}),
    "continuous": ("swings.parquet", {"max_episode_steps": 5}),
}


def write_missing(version):
    """Writes with the tfrl that is imported, which must be one that stores `version`."""
    home(version).mkdir(exist_ok=True)
    _write_inputs(version)
    for name in (*RUNS, *DECODERS, "seeds", "study"):
        if not stored(version, name).exists():
            # Relative paths in a scratch folder: a failure leaves nothing, and no path is stored.
            with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                _write(version, name)
                trim(Path(name))
                shutil.move(name, home(version))
        if name in _LOGS and not stored(version, _LOGS[name][0]).exists():
            file, options = _LOGS[name]
            agent, log = tfrl.load(stored(version, name)), home(version) / file
            tfrl.evaluate(agent, RUNS[name][1], episodes=2, env_kwargs=options, log=log)
        if name in (*RUNS, *DECODERS) and not record_path(version, name).exists():
            _record(version, name)


def _write_inputs(version):
    if not (path := stored(version, "offers.csv")).exists():
        plan, action = ["free", "pro"] * 10, ["ad", "ad", "tip", "tip"] * 5
        columns = {"plan": plan, "age": range(20), "action": action, "reward": [0, 1] * 10}
        pd.DataFrame(columns | {"propensity": 0.5}).to_csv(path, index=False)
    if not (path := stored(version, "words.tsv")).exists():
        path.write_text("".join(f"{word}\t{' '.join(word.upper())}\n" for word in WORDS))


def _write(version, name):
    if name in RUNS:
        algorithm, env, settings = RUNS[name]
        options = {"env": env} | SHARED | settings | handed_in(version, name)
        with own_algorithm_registered():
            tfrl.train(algorithm, run_dir=name, **options)
    elif name in DECODERS:
        _write_decoder(version, name)
    elif name == "seeds":
        _write_seeds(version)
    else:
        low, high = SEARCHED_RATES
        Path("space.toml").write_text(f"learning_rate = {{low = {low}, high = {high}}}\n")
        flags = ["--study_dir=study", "--trials=2", "--space=space.toml", *_SWEEP_FLAGS.split()]
        assert command("tune", *flags) == 0


def _write_decoder(version, name):
    parent, own_flags = DECODERS[name]
    shutil.copy(stored(version, "words.tsv"), ".")
    flags = [f"--run_dir={name}", "--data=words.tsv", "--validation_data=words.tsv"]
    if parent:
        flags.append(f"--init_from={shutil.copytree(stored(version, parent), parent)}")
    assert command("sequence", "train", *flags, *own_flags.split()) == 0
    description = Path(name, "run.json")
    description.write_text(description.read_text().replace(f"{Path.cwd()}/", ""))


def _write_seeds(version):
    """As if killed before seed 1 began. What that seed would have learned is recorded."""
    assert command("train", "--run_dir=seeds", "--seeds=0,1", *_SWEEP_FLAGS.split()) == 0
    write_record(version, "seeds", observe_seed(Path("seeds/seed-1")))
    shutil.rmtree("seeds/seed-1")
    for name in ("summary.json", "curves.png", "seed-0.log", "seed-1.log"):
        Path("seeds", name).unlink()


def _record(version, name):
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(stored(version, name), Path(scratch, name))
        seen = (
            observe_agent(version, name, copy) if name in RUNS else observe_decoder(version, copy)
        )
    write_record(version, name, seen)


def trim(folder):
    """Removes views of the tables, locks, and every checkpoint but the newest."""
    for name in ("tensorboard", ".running"):
        for path in list(folder.rglob(name)):
            shutil.rmtree(path)
    older = [path for kept in folder.rglob("checkpoints") for path in sorted(kept.iterdir())[:-1]]
    for path in (*older, *folder.rglob("curve.png"), *folder.rglob("*.lock")):
        path.unlink()


if __name__ == "__main__":
    # Not at the top: earlier releases, which also import this module, keep it elsewhere.
    from tfrl.formats import FORMAT_VERSION

    write_missing(FORMAT_VERSION)
