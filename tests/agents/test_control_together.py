"""Limits, a teacher, a privileged critic, a memory and mixed actions in one compiled run."""

import pytest

from benchmarks.support_control import run_together, torso


@pytest.mark.parametrize(
    ("algorithm", "given", "lacks"),
    [("ppo", {"torso": torso}, set()), ("dqn", {}, {"critic_only"}), ("sac", {}, set())],
)
def test_it_resumes_exactly_and_its_export_plays_alike(algorithm, given, lacks, tmp_path):
    refusals = run_together(algorithm, tmp_path, **given)
    assert {feature for feature, why in refusals.items() if why} == lacks
