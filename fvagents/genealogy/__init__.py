"""Genealogies: their recording, queries and exports. The engine imports `recording`, so nothing is imported here."""
