"""`cdrop tune`: searching for the best way to drop, and confirming it."""
