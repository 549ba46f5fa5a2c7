"""What every other package stands on: errors, durations, options, digests and atomic files."""
