"""Latency and throughput of `tfrl serve --log` on loopback, while its version keeps changing.

python -m benchmarks.serving [--seconds=5] [--formats=litert,onnx,saved_model]
python -m benchmarks.serving --compare [--baseline=CHECKOUT] [--seconds=1]

Each connection sends its next request when the last is answered, from one client process. At the
end the server gets SIGKILL under load. The exit status is 1 if a request failed before that, if the
version never changed, or if an answered decision is not in the log.

With --compare, one LiteRT version is served in turns with a route that does nothing, and with the
server of another checkout. It then reports the median of five rounds.
"""

import argparse
import asyncio
import contextlib
import dataclasses
import http.client
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tfrl
from tfrl.logs.decision_files import DECISIONS_SUFFIX
from tfrl.serving import FORMATS

# Connections, and instances in a request.
LOADS = ((1, 1), (16, 1), (4, 64))
VERSIONS_IN_A_LOAD = 3
NUMBERS, COUNTRIES, ACTIONS = 8, 20, 10


@dataclasses.dataclass
class Tally:
    seconds: list[float] = dataclasses.field(default_factory=list)
    replies: list[bytes] = dataclasses.field(default_factory=list)
    failures: int = 0

    def decisions(self) -> list[dict[str, Any]]:
        return [row for reply in self.replies for row in json.loads(reply)["predictions"]]


def feature_rows(count: int) -> list[dict[str, Any]]:
    rng = np.random.default_rng(0)
    return [
        {f"x{index}": round(rng.normal(), 3) for index in range(NUMBERS)}
        | {"country": f"c{rng.integers(COUNTRIES)}", "device": rng.choice(["phone", "desktop"])}
        for _ in range(count)
    ]


def trained_agent() -> Any:
    rows = feature_rows(1000)
    log = [row | {"action": f"a{i % ACTIONS}", "reward": i % 2} for i, row in enumerate(rows)]
    options: dict[str, Any] = {"hidden": (64, 64), "eval_every": 0, "progress": False}
    return tfrl.train("dqn", data=log, updates=10, **options).agent


def staged_versions(agent: Any, format: str, folder: Path) -> Iterator[tuple[Path, str]]:
    """Exports, each with the name under which it is served. None is made while the clock runs."""
    path = tfrl.export(agent, folder, format=format, epsilon=0.1)
    for version in range(1, 2 + len(LOADS) * VERSIONS_IN_A_LOAD):
        staged = folder / f"staged{version}"
        if path.is_dir():
            yield shutil.copytree(path, staged), str(version)
        else:
            yield shutil.copy(path, staged), path.name
            tfrl.export(agent, folder, format=format, epsilon=0.1)


async def ask_until(end: float, url: Any, batch: int, tally: Tally) -> None:
    body = json.dumps({"instances": feature_rows(batch)})
    head = f"POST {url.path}:predict HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Length: {len(body)}"
    request = f"{head}\r\n\r\n{body}".encode()
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    try:
        while (started := time.perf_counter()) < end:
            writer.write(request)
            headers = await reader.readuntil(b"\r\n\r\n")
            (length,) = re.findall(rb"(?i)content-length: (\d+)", headers)
            reply = await reader.readexactly(int(length))
            tally.seconds.append(time.perf_counter() - started)
            if headers.startswith(b"HTTP/1.1 200"):
                tally.replies.append(reply)
            else:
                tally.failures += 1
    except (OSError, asyncio.IncompleteReadError):
        tally.failures += 1
    writer.close()


async def load(url: Any, connections: int, batch: int, seconds: float, events: list[Any]) -> Tally:
    """Calls the `events` at even intervals, while the connections send requests."""
    tally, end = Tally(), time.perf_counter() + seconds
    for index, event in enumerate(events):
        asyncio.get_running_loop().call_later((index + 0.2) * seconds / len(events), event)
    await asyncio.gather(*(ask_until(end, url, batch, tally) for _ in range(connections)))
    return tally


def logged_ids(log: Path) -> set[str]:
    files = log.glob(f"*{DECISIONS_SUFFIX}")
    return {json.loads(x)["id"] for file in files for x in file.read_bytes().split(b"\n")[1:-1]}


def measure(agent: Any, format: str, seconds: float, folder: Path) -> bool:
    """Prints a row for each load, and returns whether nothing failed or was lost."""
    staged = list(staged_versions(agent, format, folder / "staging"))
    served, log = folder / "offers", folder / "log"
    served.mkdir()

    def publish() -> None:
        source, name = staged.pop(0)
        os.replace(source, served / name)

    publish()
    command = [sys.executable, "-m", "tfrl", "serve", str(served), f"--log={log}", "--port=0"]
    command.append("--poll_seconds=0.1")
    answered, is_sound = set(), True
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = urllib.parse.urlsplit(server.stdout.readline().split()[-1])
            for connections, batch in LOADS:
                events = [publish] * VERSIONS_IN_A_LOAD
                tally = asyncio.run(load(url, connections, batch, seconds, events))
                decisions = tally.decisions()
                answered |= {decision["id"] for decision in decisions}
                versions = len({decision["version"] for decision in decisions})
                median, tail, worst = np.percentile(tally.seconds, [50, 99, 100]) * 1000
                print(
                    f"| `{format}` | {connections} | {batch} | {len(decisions) / seconds:,.0f} | "
                    f"{median:.2f} | {tail:.1f} | {worst:.0f} | {versions} | {tally.failures} |"
                )
                is_sound &= not tally.failures
            is_sound &= decisions[-1]["version"] > 1
            last = asyncio.run(load(url, 16, 1, 2.0, [server.kill]))
            answered |= {decision["id"] for decision in last.decisions()}
        finally:
            server.kill()
    lost, read = len(answered - logged_ids(log)), len(tfrl.read_log(log))
    print(
        f"{format}: {len(answered):,} answered, {read:,} read from the log, {lost} lost.",
        file=sys.stderr,
    )
    return is_sound and not lost and read >= len(answered)


def blocking_rate(url: Any, seconds: float) -> float:
    """Requests a second from the standard library's client, which encodes and decodes each."""
    request, count = {"instances": feature_rows(1)}, 0
    with contextlib.closing(http.client.HTTPConnection(url.netloc)) as connection:
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            connection.request("POST", f"{url.path}:predict", json.dumps(request))
            count += "predictions" in json.load(connection.getresponse())
    return count / seconds


def rates(url: Any, seconds: float, loads: Any) -> list[float]:
    """Decisions a second from the blocking client, and then under each of the `loads`."""
    found = [blocking_rate(url, seconds)]
    for connections, batch in loads:
        tally = asyncio.run(load(url, connections, batch, seconds, []))
        if tally.failures:
            raise SystemExit(f"{tally.failures} requests failed.")
        found.append(len(tally.replies) * batch / seconds)
    return found


def compare(export: Path, baseline: Path | None, seconds: float, folder: Path) -> None:
    serve = [sys.executable, "-m", "tfrl", "serve", export, "--port=0"]
    empty = [sys.executable, "-m", "benchmarks.empty_route"]
    servers = {
        "tfrl": ([*serve, f"--log={folder / 'log'}"], None, LOADS),
        "The baseline": ([*serve, f"--log={folder / 'other'}"], baseline, LOADS),
        "An empty route of Starlette": ([*empty, "starlette"], None, LOADS[:1]),
        "An empty ASGI function": ([*empty, "asgi"], None, LOADS[:1]),
    }
    if baseline is None:
        del servers["The baseline"]
    with contextlib.ExitStack() as stack:
        urls = {}
        for name, (command, checkout, _) in servers.items():
            server = subprocess.Popen(command, cwd=checkout, stdout=subprocess.PIPE, text=True)
            stack.callback(stack.enter_context(server).kill)
            urls[name] = urllib.parse.urlsplit(server.stdout.readline().split()[-1])
        rounds = [{x: rates(urls[x], seconds, servers[x][2]) for x in urls} for _ in range(5)]
    print("| Server | `http.client` | 1 connection | 16 | Batches of 64 |\n|---|" + "--:|" * 4)
    for name in servers:
        medians = np.median([own[name] for own in rounds], axis=0)
        print(f"| {name} |", *(f"{rate:,.0f} |" for rate in medians))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=5.0, help="the length of each load")
    parser.add_argument("--formats", default=",".join(reversed(FORMATS)))
    parser.add_argument("--compare", action="store_true", help="with an empty route")
    parser.add_argument("--baseline", type=Path, help="another checkout, for --compare")
    arguments = parser.parse_args()
    agent, results = trained_agent(), []
    if arguments.compare:
        with tempfile.TemporaryDirectory() as folder:
            export = tfrl.export(agent, folder, format="litert", epsilon=0.1)
            return compare(export, arguments.baseline, arguments.seconds, Path(folder))
    print(
        "| Format | Connections | Batch | Decisions/s | Median, ms | 99%, ms | Longest, ms "
        "| Versions | Failed |\n|---|" + "--:|" * 8
    )
    for format in arguments.formats.split(","):
        with tempfile.TemporaryDirectory() as folder:
            results.append(measure(agent, format, arguments.seconds, Path(folder)))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
