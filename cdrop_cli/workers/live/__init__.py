"""Curves while runs train, for plugins and for TensorBoard. It all happens in the command's own process."""
