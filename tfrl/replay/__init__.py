"""Where the minibatches of an off-policy agent come from: a replay, a log, or both."""
