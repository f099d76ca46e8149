"""Scenarios, run folders, checkpoints and sweeps."""
