"""A pack's weights: one fp32 row per run for the optimizer, and working copies for the arithmetic."""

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
    masters: list[Tensor]
    gradients: list[Tensor]


def _memory_order(parameter: Tensor, matrix: bool) -> list[int]:
    """The order in which a weight's gradient comes out, so that storing it is a straight copy."""
    return {2: [1, 0], 4: [0, 2, 3, 1]}.get(parameter.ndim if matrix else 0, list(range(parameter.ndim)))


class Weights:
    def __init__(self, models: Sequence[nn.Module], training: Training) -> None:
        first, device = models[0], training.device
        self._dtype = training.dtype
        self._matrices = {
            id(parameter)
            for module in first.modules()
            if isinstance(module, _MATRIX_LAYERS)
            for parameter in module.parameters(recurse=False)
        }
        self._trained = {name: parameter for name, parameter in first.named_parameters() if parameter.requires_grad}
        self.master = torch.empty(len(models), sum(map(Tensor.numel, self._trained.values())), device=device)
        self.gradient = torch.zeros_like(self.master)

        everything = [dict(model.named_parameters()) | dict(model.named_buffers()) for model in models]
        for name, view in self._views(self.master).items():
            for row, tensors in zip(view, everything, strict=True):
                row.copy_(tensors[name].detach())
        self.buffers = {
            name: torch.stack([tensors[name].detach() for tensors in everything]).to(device)
            for name in everything[0]
            if name not in self._trained
        }
        first_names = {id(tensor): name for name, tensor in everything[0].items()}
        self._saved_as = {name: first_names[id(tensor)] for name, tensor in first.state_dict(keep_vars=True).items()}
        self.lanes: list[Lane] = []

    def _views(self, rows: Tensor) -> dict[str, Tensor]:
        """Each parameter as runs × its own shape."""
        views = {}
        blocks = rows.split([parameter.numel() for parameter in self._trained.values()], dim=1)
        for (name, parameter), block in zip(self._trained.items(), blocks, strict=True):
            order = _memory_order(parameter, id(parameter) in self._matrices)
            stored = block.view(len(rows), *(parameter.shape[axis] for axis in order))
            views[name] = stored.permute(0, *(1 + order.index(axis) for axis in range(parameter.ndim)))
        return views

    def arrange(self, stacked: bool) -> None:
        """Make the working copies. Only dense and convolutional layers compute in the lower precision."""
        masters, gradients = self._views(self.master), self._views(self.gradient)
        dtypes = [self._dtype if id(tensor) in self._matrices else torch.float32 for tensor in self._trained.values()]
        self.lanes = []
        for runs in [slice(None)] if stacked else range(len(self.master)):
            own = [view[runs] for view in masters.values()]
            leaves = [
                view.to(dtype, copy=stacked).detach().requires_grad_() for view, dtype in zip(own, dtypes, strict=True)
            ]
            tensors = dict(zip(masters, leaves, strict=True)) | {
                name: rows[runs] for name, rows in self.buffers.items()
            }
            self.lanes.append(Lane(runs, tensors, leaves, own, [view[runs] for view in gradients.values()]))

    @torch.no_grad()
    def refresh(self) -> None:
        """Bring the working copies up to date. One that shares its master's memory is skipped by `copy_` itself."""
        for lane in self.lanes:
            torch._foreach_copy_(lane.leaves, lane.masters)

    def of_run(self, run: int) -> dict[str, Tensor]:
        """Live views of everything that belongs to one run."""
        return {"master": self.master[run]} | {f"buffer.{name}": rows[run] for name, rows in self.buffers.items()}

    def state_dict(self, held: dict[str, Tensor]) -> dict[str, Tensor]:
        """The model's own `state_dict`, from what `of_run` gave."""
        named = {name: view[0] for name, view in self._views(held["master"][None]).items()}
        named |= {name: held[f"buffer.{name}"] for name in self.buffers}
        return {
            saved: named[name].cpu().clone(memory_format=torch.contiguous_format)
            for saved, name in self._saved_as.items()
        }
