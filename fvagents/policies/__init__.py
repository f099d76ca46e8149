"""The scheduler policies: who is replaced by whom, and how often."""
