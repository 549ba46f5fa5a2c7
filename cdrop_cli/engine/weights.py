"""A pack's weights: fp32 masters for the optimizer, and working copies for the arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cdrop_cli.engine.spec import Training

_MATRIX_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


@dataclass(frozen=True)
class Lane:
    """What one forward pass computes: every run of a stacked pack, or one run of an unstacked one."""

    runs: int | slice
    tensors: dict[str, Tensor]
    """Stand-ins for the model's parameters and buffers."""
    leaves: list[Tensor]
    """Those of them that are trained."""


def in_memory_order(tensor: Tensor, like: Tensor) -> Tensor:
    """`tensor` flattened in the order in which `like` lies in memory: a view, if it lies the same way."""
    return tensor.permute(sorted(range(like.ndim), key=like.stride().__getitem__, reverse=True)).reshape(-1)


def _stack(tensors: Sequence[Tensor], order: Sequence[int], device: torch.device) -> Tensor:
    """Runs × the tensors' shape, with each run's axes stored in `order`."""
    stacked = torch.stack([tensor.detach().permute(tuple(order)) for tensor in tensors])
    stored = stacked.reshape(-1).to(device).view(stacked.shape)  # flat, so that axes of size 1 get plain strides too
    return stored.permute(0, *(1 + order.index(axis) for axis in range(len(order))))


class Weights:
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
        self.masters: dict[str, Tensor] = {}
        self.working: dict[str, Tensor] = {}
        for name, tensor in named[0].items():
            is_matrix = id(tensor) in matrices
            order = orders[tensor.ndim] if is_matrix and tensor.ndim in orders else list(range(tensor.ndim))
            self.all[name] = _stack([tensors[name] for tensors in named], order, training.device)
            if tensor.requires_grad:
                self.masters[name] = self.all[name]
                # Only dense and convolutional layers compute in the lower precision. In fp32 this is the master.
                self.working[name] = self.all[name].to(training.dtype if is_matrix else torch.float32)

        self.lanes = []
        for runs in [slice(0, len(models))] if stacked else range(len(models)):
            leaves = {name: rows[runs].detach().requires_grad_() for name, rows in self.working.items()}
            tensors = {name: rows[runs] for name, rows in self.all.items()} | leaves
            self.lanes.append(Lane(runs, tensors, list(leaves.values())))
        names = {id(tensor): name for name, tensor in named[0].items()}
        self._saved_as = {key: names[id(tensor)] for key, tensor in first.state_dict(keep_vars=True).items()}

    def refresh(self) -> None:
        """Bring the working copies up to date, after the masters were written from outside."""
        for name, working in self.working.items():
            working.copy_(self.masters[name])

    def of_run(self, run: int) -> dict[str, Tensor]:
        """Live views of one run's parameters and buffers."""
        return {f"model.{name}": rows[run] for name, rows in self.all.items()}

    def state_dict(self, held: dict[str, Tensor]) -> dict[str, Tensor]:
        """The model's own `state_dict`, from what `of_run` gave."""
        copies = {key: held[f"model.{name}"].cpu() for key, name in self._saved_as.items()}
        return {key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in copies.items()}
