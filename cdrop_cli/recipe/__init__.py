"""From YAML and `--set` to a validated list of the runs that are asked for."""
