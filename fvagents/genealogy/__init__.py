"""Genealogies: their queries and exports."""
