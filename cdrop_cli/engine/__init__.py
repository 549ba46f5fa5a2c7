"""Trains one pack of runs on one device. It knows nothing of files."""
