"""Faster ways to run a lane: CUDA graphs, streams and compiled steps. Each falls back to the one before it."""
