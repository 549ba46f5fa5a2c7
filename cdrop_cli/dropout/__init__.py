"""Dropout whose rate is a tensor, for cdrop's engine and for anyone's training loop."""
