"""Data sets as uint8 arrays, and their splits."""
