"""Simulation held to exact laws: the cases of `fvagents verify` and of the test suite. Nothing else imports this."""
