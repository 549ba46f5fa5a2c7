"""Runs and their identities, how they are packed, and which of them the output folder still needs."""
