"""Stored runs as rows, statistics and verdicts. Numbers only, and no torch."""
