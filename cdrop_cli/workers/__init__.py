"""Training packs: the job, and the processes and clusters that run it."""
