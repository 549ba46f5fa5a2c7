"""The built-in networks, each an ordinary `nn.Module`."""
