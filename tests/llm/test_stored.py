"""A fine-tuning run goes on as it did in the release that stored it.

`python -m tests.llm.test_stored` writes that of the current format version.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tfrl
from tests.llm import tiny
from tfrl.formats import FORMAT_VERSION

FORMATS = Path(__file__).parents[1] / "release" / "formats"


def train(folder, **settings):
    given = {"run_dir": folder, "progress": False, **settings}
    return tfrl.sequence.finetune(tiny.gpt2(), tiny.PROMPTS, tiny.share_of_c, **given)


def adapters(model):
    return np.concatenate([weight.numpy() for weight in model.trainable_weights], axis=None)


def observe(folder):
    loaded = tfrl.sequence.load(folder, which="last", model=tiny.gpt2())[0].causal_lm
    return adapters(loaded), adapters(train(folder, resume=True, updates=4).model)


@pytest.mark.parametrize("version", sorted(x.parent.name for x in FORMATS.glob("*/fine_tuned")))
def test_adapters_load_and_take_the_same_steps(version, tmp_path):
    home = FORMATS / version
    before, after = observe(shutil.copytree(home / "fine_tuned", tmp_path / "run"))
    recorded = np.load(home / "expected" / "fine_tuned.npy")
    np.testing.assert_array_equal(before, recorded[0])
    assert np.abs(recorded[1] - before).max() > 0.005
    np.testing.assert_allclose(after, recorded[1], atol=5e-4)


if __name__ == "__main__":
    home = FORMATS / str(FORMAT_VERSION)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        train("run", updates=2, lora_rank=2, learning_rate=0.01, max_new_tokens=6)
        views = shutil.ignore_patterns("tensorboard", "*.png", ".running")
        shutil.copytree("run", home / "fine_tuned", ignore=views)
        np.save(home / "expected" / "fine_tuned.npy", observe("run"))
