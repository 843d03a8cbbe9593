"""Trying a finished policy: baselines, `explain`, `robustness` and `report`."""
