"""Reads logs and says why a run failed."""
