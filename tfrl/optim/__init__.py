"""Optimisers, rates, target networks, the loss scale and the effects of layers."""
