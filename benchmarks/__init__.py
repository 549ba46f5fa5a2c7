"""cdrop beside plain and tuned PyTorch. Run `python -m benchmarks --help`."""
