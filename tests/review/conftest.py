import numpy as np
import pytest

import tfrl
from tests.review.toys import RAMP

# Names that would do harm as markup, and one that Matplotlib would read as mathematics.
COST = '<img src="absent.png" onerror="document.title=1">'
CATEGORY = "</style><script>document.title=1</script>$\\frac$"
TINY = {"hidden": (8,), "progress": False}


@pytest.fixture(scope="session")
def control_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review") / "水塔 <b>"
    settings = {"num_envs": 2, "rollout_length": 10, "eval_every": 20, "eval_episodes": 3}
    settings |= {"env_kwargs": {"cost": COST, "secret": "hunter2"}}
    tfrl.train("a2c", RAMP, steps=40, run_dir=folder, **settings, **TINY)
    return folder


def shop_log(rows, seed):
    """Mail earns 1 in one country and loses 1 in the other. The logger tosses a coin."""
    rng = np.random.default_rng(seed)
    country, action = rng.choice(["日本", CATEGORY], rows), rng.choice(["mail", "wait"], rows)
    reward = np.where(country == "日本", 1.0, -1.0) * (action == "mail")
    age = np.where(rng.random(rows) < 0.1, np.nan, rng.uniform(20, 60, rows))
    table = {"country": country, "age": age, "action": action, "reward": reward}
    return table | {"propensity": np.full(rows, 0.5)}


@pytest.fixture(scope="session")
def log_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    pytest.importorskip("pandas").DataFrame(shop_log(1000, 0)).to_csv(folder / "a.csv", index=False)
    settings = {"updates": 200, "eval_every": 200, "learning_rate": 0.03}
    return tfrl.train("cql", data=folder / "a.csv", run_dir=folder / "shop", **settings, **TINY)
