"""A server that starts from a rule, learns from its rewards, and tries each version before use.

python examples/learning_server.py [--out=FOLDER]

Simulated rooms stand in for a building, and reach `tfrl serve --learn` over HTTP on loopback. A
thermostat heats them until a learned version has shown that it does better. Then the heaters begin
to report their power wrongly, which ruins what is learned, and a trial keeps that version out of
service. It needs the extra `serve`.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
import urllib.parse
from pathlib import Path

import gymnasium
import numpy as np

import tfrl

# A room's temperature less the wanted one, and the temperature outside; the heater's power.
OBSERVATION = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
ACTION = gymnasium.spaces.Box(0, 1, (1,))
ROOMS, HOURS, MOST_DAYS = 32, 8, 100
TEACHER = "learning_server:thermostat"


def thermostat(observation):
    return [1.0 if observation[0] < 0 else 0.0]


class Client:
    """All that a building needs in order to use the server: JSON over HTTP."""

    def __init__(self, url, token):
        self.url, self.headers = urllib.parse.urlsplit(url), {"Authorization": f"Bearer {token}"}

    def send(self, path, body=None):
        with contextlib.closing(http.client.HTTPConnection(self.url.netloc)) as connection:
            method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, path, content, self.headers)
            return connection.getresponse().read().decode()

    def call(self, route, body=None):
        reply = json.loads(self.send(self.url.path + route, body))
        if "error" in reply or "refused" in reply:
            raise RuntimeError(reply)
        return reply

    def wait_for_learner(self, steps):
        for _ in range(1500):
            time.sleep(0.2)
            if float(re.findall(r"\ntfrl_learner_steps (.+)", self.send("/metrics"))[0]) >= steps:
                return
        raise TimeoutError(f"The learner did not reach step {steps}.")


@contextlib.contextmanager
def serving(run_dir: Path):
    command = [sys.executable, "-m", "tfrl", "serve", run_dir.absolute(), "--learn", "--port=0"]
    command += ["--trial_share=0.3", f"--teacher={TEACHER}"]
    command += ["--publish_seconds=2", "--poll_seconds=0.2"]
    token = secrets.token_hex(32)
    options = {"env": os.environ | {"TFRL_SERVE_TOKEN": token}, "cwd": Path(__file__).parent}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as server:
        try:
            if not (announcement := server.stdout.readline()):
                raise SystemExit("The server did not start.")
            print(announcement, end="")
            yield Client(announcement.split()[-1], token)
        finally:
            server.terminate()


def heat_for_a_day(client: Client, day: int, is_miswired: bool) -> dict[int, float]:
    """A day is an episode for each room. Returns the mean return of each version that played."""
    rng, returns = np.random.default_rng(day), np.zeros(ROOMS)
    error, outside = rng.uniform(-1, 1, ROOMS), rng.uniform(-5, 10, ROOMS)
    for hour in range(1, HOURS + 1):
        instances = [
            {"episode_id": f"day{day}-room{room}", "observation": [error[room], outside[room]]}
            for room in range(ROOMS)
        ]
        decisions = client.call(":predict", {"instances": instances})["predictions"]
        power = np.array([decision["action"][0] for decision in decisions])
        error = error + 4 * power - 0.1 * (20 + error - outside) + rng.normal(0, 0.1, ROOMS)
        rewards = -np.abs(error)
        reports = [
            {"id": own["id"], "reward": r} for own, r in zip(decisions, rewards, strict=True)
        ]
        for room, report in enumerate(reports):
            report["action"] = [1 - power[room] if is_miswired else power[room]]
            if hour == HOURS:
                report |= {"truncated": True, "next_observation": [error[room], outside[room]]}
        client.call(":reward", {"rewards": reports})
        returns += rewards
    versions = np.array([decision["version"] for decision in decisions])
    return {int(version): returns[versions == version].mean() for version in np.unique(versions)}


def heat_until(outcome: str, client: Client, days, *, is_miswired: bool = False) -> dict:
    """Goes on until a trial that has not begun yet has this `outcome`, and returns its result."""
    status = client.call("/trial")
    seen = max(own["version"] for own in [*status["history"], status["trial"]] if own)
    for day in itertools.islice(days, MOST_DAYS):
        earned = heat_for_a_day(client, day, is_miswired)
        if day % 5 == 0:
            print(f"Day {day}:", ", ".join(f"version {v} earns {x:.1f}" for v, x in earned.items()))
        # A real day would leave the learner time enough.
        client.wait_for_learner(steps=(day - 7) * ROOMS * HOURS)
        for past in client.call("/trial")["history"]:
            if past["version"] > seen and past["outcome"] == outcome:
                return past
    raise SystemExit(f"No version was {outcome} in {MOST_DAYS} days.")


def main(out: Path) -> None:
    run_dir, days = out / "heating", itertools.count()
    settings = {"hidden": (32, 32), "gamma": 0.5, "buffer_size": 2000, "seed": 0}
    settings |= {"teacher": thermostat, "hold_steps": 1000, "release_steps": 1000}
    tfrl.Online("sac", OBSERVATION, ACTION, run_dir=run_dir, **settings).close()
    with serving(run_dir) as client:
        better = heat_until("promoted", client, days)
        print(f"Version {better['version']} replaces the thermostat: {better['reason']}.")
        print("From now on, each heater reports the opposite of its power.")
        worse = heat_until("rolled back", client, days, is_miswired=True)
        print(f"Version {worse['version']} is rolled back: {worse['reason']}.")
        print(f"Version {client.call('/trial')['current']} stays in service.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="keeps the run and its journal here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.out or Path(scratch))
