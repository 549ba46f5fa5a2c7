"""A lane's weights: fp32 masters for the optimizer, and working copies for the arithmetic."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from cdrop_cli.engine.spec import Training

_MATRIX_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def _stack(tensors: Sequence[Tensor], order: Sequence[int], device: torch.device) -> Tensor:
    """Runs × the tensors' shape, with each run's axes stored in `order`."""
    stacked = torch.stack([tensor.detach().permute(tuple(order)).to(device) for tensor in tensors])
    stored = stacked.reshape(-1).view(stacked.shape)  # flat first, so that axes of size 1 get plain strides too
    return stored.permute(0, *(1 + order.index(axis) for axis in range(len(order))))


class Weights:
    """Every tensor here has a first axis of runs."""

    def __init__(self, models: Sequence[nn.Module], training: Training, stacked: bool) -> None:
        first = models[0]
        named = [dict(model.named_parameters()) | dict(model.named_buffers()) for model in models]
        matrices = {
            id(parameter)
            for module in first.modules()
            if isinstance(module, _MATRIX_LAYERS)
            for parameter in module.parameters(recurse=False)
        }
        # Each weight is stored the way its gradient comes out.
        orders = {2: [1, 0] if stacked else [0, 1], 4: [0, 2, 3, 1] if training.channels_last else [0, 1, 2, 3]}
        self.all: dict[str, Tensor] = {}
        """Parameters and buffers."""
        self.masters: dict[str, Tensor] = {}
        """Those of them that are trained."""
        self.narrow: dict[str, Tensor] = {}
        """Working copies of the masters that compute in a lower precision: those of dense and convolutional layers."""
        for name, tensor in named[0].items():
            is_matrix = id(tensor) in matrices
            order = orders[tensor.ndim] if is_matrix and tensor.ndim in orders else list(range(tensor.ndim))
            self.all[name] = _stack([tensors[name] for tensors in named], order, training.device)
            if tensor.requires_grad:
                self.masters[name] = self.all[name]
                if is_matrix and training.dtype != torch.float32:
                    self.narrow[name] = self.all[name].to(training.dtype)
        names = {id(tensor): name for name, tensor in named[0].items()}
        self._saved_as = {key: names[id(tensor)] for key, tensor in first.state_dict(keep_vars=True).items()}

    def refresh(self) -> None:
        """Bring the working copies up to date, after the masters were written from outside."""
        for name, working in self.narrow.items():
            working.copy_(self.masters[name])

    def state_dict(self, held: Mapping[str, Tensor], run: int) -> dict[str, Tensor]:
        """One run's `state_dict`, from `all` or from a copy of it."""
        copies = {key: held[name][run].cpu() for key, name in self._saved_as.items()}
        return {key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in copies.items()}
