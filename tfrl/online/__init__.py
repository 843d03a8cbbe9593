"""Learning from a system that asks for decisions, and reports their outcomes later."""
