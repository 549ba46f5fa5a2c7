"""Training on a Dask cluster: the command's side, its line to the scheduler, and the workers' side."""
