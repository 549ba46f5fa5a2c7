"""Schedules, models and data sets by name: the hooks, the built-ins, and finding plugins."""
