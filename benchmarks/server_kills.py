"""Kills the learner and the server of `tfrl serve --learn` at random moments under load.

python -m benchmarks.server_kills [--kills=100] [--seed=0]

Clients on loopback play episodes of one to four steps, and repeat a request until it is answered.
Each step has a number of its own as its observation, and its reward follows from that and from the
decision's id. A third of the kills each take the learner, the server, or both, with SIGKILL.

In the end the run's replay must hold each step whose reward was acknowledged exactly once, with
its action, reward and next observation. The exit status is 1 if it does not.
"""

import argparse
import collections
import contextlib
import http.client
import itertools
import json
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import gymnasium
import numpy as np
import psutil

import tfrl
from tfrl.logs.decision_files import DECISIONS_SUFFIX

CLIENTS, CAPACITY, PATIENCE_SECONDS = 4, 200_000, 600
# Short intervals, so that many kills meet a checkpoint or an export.
SETTINGS = {"hidden": (8,), "batch_size": 8, "learning_starts": 16, "checkpoint_seconds": 0.3}
SETTINGS |= {"train_every": 16, "gradient_steps": 1, "n_step": 1, "buffer_size": CAPACITY}


class Service:
    """The server, always on the same port, and its learner."""

    def __init__(self, run_dir: Path, output: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._run_dir, self._output = run_dir, output
        self.start()

    def start(self) -> None:
        command = [sys.executable, "-m", "tfrl", "serve", self._run_dir, "--learn", "--name=m"]
        command += [f"--port={self.port}", "--poll_seconds=0.1", "--publish_seconds=2"]
        with self._output.open("a") as output:
            self.server = psutil.Popen(command, stdout=subprocess.PIPE, stderr=output)
        with self.server.stdout:
            if not self.server.stdout.readline():
                raise SystemExit(f"The server did not start:\n{self._output.read_text()[-2000:]}")

    def call(self, route: str, body: dict) -> dict:
        """Repeats the request until a server answers it."""
        for _ in waiting("an answer"):
            connection = http.client.HTTPConnection("127.0.0.1", self.port)
            with contextlib.closing(connection):
                try:
                    connection.request("POST", f"/v1/models/m:{route}", json.dumps(body))
                    reply = json.load(connection.getresponse())
                except (OSError, http.client.HTTPException):
                    continue
            if "error" in reply or "refused" in reply:
                raise RuntimeError(reply)
            return reply

    def wait_until_learning(self) -> None:
        """Until a learner has written a checkpoint."""
        newest = max((self._run_dir / "checkpoints").glob("[!.]*"), default=None)
        for _ in waiting("a checkpoint"):
            if max((self._run_dir / "checkpoints").glob("[!.]*"), default=None) != newest:
                return

    def kill(self, victims: str) -> None:
        for _ in waiting("a learner"):
            learners = [x for x in self.server.children() if x.status() != psutil.STATUS_ZOMBIE]
            if learners:
                break
        if victims != "the learner":
            self.server.kill()
        if victims != "the server":
            learners[0].kill()
        if victims != "the learner":
            self.server.wait()
            self.start()


def waiting(what: str) -> Iterator[None]:
    end = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < end:
        yield
        time.sleep(0.05)
    raise TimeoutError(f"Waited too long for {what}.")


class Clients:
    """Notes what the server has acknowledged. While `rush` is set, no client pauses."""

    def __init__(self, service: Service) -> None:
        self.decisions, self.steps, self.errors = set(), [], []
        self._service, self._numbers, self._stop = service, itertools.count(), threading.Event()
        self.rush = threading.Event()
        self._threads = [
            threading.Thread(target=self._play, args=[seed], daemon=True) for seed in range(CLIENTS)
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def episode(self, length: int, rng: random.Random) -> list[tuple]:
        """Its rewards come after its end, in any order, and some of them twice."""
        numbers, steps, reports = [next(self._numbers) for _ in range(length + 1)], [], []
        for number, following in itertools.pairwise(numbers):
            instance = {"observation": [number], "episode_id": numbers[0]}
            (decision,) = self._service.call("predict", {"instances": [instance]})["predictions"]
            self.decisions.add(decision["id"])
            reward = zlib.crc32(decision["id"].encode()) % 1024 / 1024
            steps.append((number, decision["action"], reward, following))
            report = {"id": decision["id"], "reward": reward}
            if following == numbers[-1]:
                report |= {"truncated": True, "next_observation": [following]}
            reports += [report] * rng.choice([1, 1, 2])
        for report in rng.sample(reports, len(reports)):
            self._service.call("reward", report)
        return steps

    def _play(self, seed: int) -> None:
        rng = random.Random(seed)
        try:
            while not self._stop.is_set():
                self.rush.wait(rng.expovariate(2))
                self.steps += self.episode(rng.randint(1, 4), rng)
        except Exception as error:
            self.errors.append(error)


def learned_steps(run_dir: Path) -> collections.Counter:
    """The replay's steps, once all of the journal has been learned from."""
    reached = int(max((run_dir / "checkpoints").glob("[0-9]*.npz")).stem)
    tfrl.Online(run_dir=run_dir).close()
    # A decision whose answer was lost never gets a reward, and its episode waits for that.
    with tfrl.Online(run_dir=run_dir, reward_timeout=1) as learner:
        time.sleep(2)
        # Only whole batches are learned, so further steps push the last ones through.
        for number in range(2 * SETTINGS["train_every"]):
            learner.tell(learner.ask([CAPACITY * 10 + number]).id, 0.0)
    print(f"The server's learners had reached step {reached:,}. In the end: {learner.counts()}.")
    replay = learner.agent.replay.state_dict()
    names = ("current/observation", "action", "reward", "next/observation")
    return collections.Counter(zip(*(replay[name].ravel().tolist() for name in names), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, kills = random.Random(arguments.seed), collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        run_dir = Path(folder, "run")
        spaces = gymnasium.spaces.Box(0, np.inf, (1,)), gymnasium.spaces.Discrete(4)
        tfrl.Online("dqn", *spaces, run_dir=run_dir, missing_reward="unknown", **SETTINGS).close()
        service = Service(run_dir, Path(folder, "output"))
        try:
            clients = Clients(service)
            for _ in range(arguments.kills):
                # Most kills are to meet a learner at work. The others meet one that is starting.
                if is_working := rng.random() < 0.6:
                    service.wait_until_learning()
                time.sleep(rng.uniform(0, 1))
                clients.rush.set()
                time.sleep(rng.uniform(0.05, 0.4))
                victims = rng.choice(["the learner", "the server", "both"])
                service.kill(victims)
                clients.rush.clear()
                kills[victims, "at work" if is_working else "starting"] += 1
            service.wait_until_learning()
            clients.stop()
        finally:
            service.server.terminate()
            service.server.wait()
        files = (run_dir / "journal").glob(f"*{DECISIONS_SUFFIX}")
        logged = {
            json.loads(x)["id"] for file in files for x in file.read_bytes().split(b"\n")[1:-1]
        }
        learned = learned_steps(run_dir)
    faults = {
        "failed requests": len(clients.errors),
        "decisions lost": len(clients.decisions - logged),
        "steps not learned as they were": sum(step not in learned for step in clients.steps),
        "steps learned twice": learned.total() - len({step[0] for step in learned}),
    }
    for (victims, moment), count in sorted(kills.items()):
        print(f"Killed {victims} {count} times with the learner {moment}.")
    print(
        f"{len(clients.steps):,} steps were acknowledged; {len(logged - clients.decisions)} "
        "more decisions were logged but not answered."
    )
    print(*(f"{count} {fault}" for fault, count in faults.items()), *clients.errors, sep="; ")
    sys.exit(any(faults.values()))


if __name__ == "__main__":
    main()
