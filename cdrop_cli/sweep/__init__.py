"""Joins the engine to the store: runs are grouped into packs, and packs go to cores, GPUs or a cluster."""
