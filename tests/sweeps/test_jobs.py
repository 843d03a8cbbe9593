import functools
import pickle
import subprocess
import sys
import time

import psutil
import pytest

from tfrl.configs.registry import find_algorithm
from tfrl.sweeps.jobs import Job, run_locally

HANGING = """
import os, pathlib, time
pathlib.Path("starting").write_text(str(os.getpid()))
os.rename("starting", "pid")
time.sleep(600)
"""
PARENT = """
import functools, importlib, pickle
from tfrl.sweeps.jobs import Job, run_locally
list(run_locally([Job(pickle.dumps(functools.partial(importlib.import_module, "hanging")))], 1))
"""


def test_each_job_has_its_own_status_and_adds_to_its_own_log(tmp_path):
    calls = [pickle.dumps(functools.partial(find_algorithm, name)) for name in ["pop", "ppo"] * 2]
    jobs = [Job(call, tmp_path / f"{i}.log") for i, call in enumerate(calls)]
    jobs[0].log.write_text("Earlier.\n")
    assert sorted(run_locally(jobs, 3)) == [(0, 2), (1, 0), (2, 2), (3, 0)]
    assert ["Unknown" in job.log.read_text() for job in jobs] == [True, False] * 2
    assert jobs[0].log.read_text().startswith("Earlier.\nerror: ")


def test_a_job_ends_when_its_parent_is_killed(tmp_path, monkeypatch):
    (tmp_path / "hanging.py").write_text(HANGING)
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    with subprocess.Popen([sys.executable, "-c", PARENT], cwd=tmp_path) as parent:
        while parent.poll() is None and not (tmp_path / "pid").exists():
            time.sleep(0.05)
        child = psutil.Process(int((tmp_path / "pid").read_text()))
        parent.kill()
    for _ in range(600):
        try:
            if child.status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:
            return
        time.sleep(0.1)
    child.kill()
    pytest.fail("The job outlived its parent.")
