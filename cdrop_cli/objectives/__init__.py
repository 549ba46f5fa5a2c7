"""What an example is, its loss, its score, and which way is better."""
