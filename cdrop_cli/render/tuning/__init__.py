"""What `cdrop tune` shows."""
