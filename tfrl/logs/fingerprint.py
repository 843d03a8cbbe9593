"""Tells one log from another."""

import hashlib

import numpy as np

from tfrl.logs.log import Log


def fingerprint(log: Log) -> str:
    """A digest of the log's content, by which a resumed run knows that it is unchanged."""
    digest = hashlib.sha256(repr(log.schema.action_names).encode())
    steps = (log.state_index, log.next_state_index, log.action, log.reward, log.terminated)
    for array in (log.states.astype(np.float32, copy=False), *steps, log.possible):
        if array is not None:
            digest.update(np.ascontiguousarray(array).ravel().view(np.uint8).data)
    return digest.hexdigest()
