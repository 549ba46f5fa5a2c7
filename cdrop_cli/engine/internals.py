"""Everything that the engine takes from outside torch's public interface. It trains, more slowly, without any of it."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx

Kernel = Callable[..., None]


def fused_kernels() -> dict[str, Kernel] | None:
    """Those behind torch.optim's `fused=True`, which takes a second to import and cannot update part of a tensor."""
    try:
        return {name: getattr(torch, f"_fused_{name}_") for name in ("sgd", "adam", "adamw")}
    except AttributeError:
        return None


def cpu_has_bf16() -> bool:
    """Natively, and within what oneDNN is allowed to use: emulated bf16 is 25 to 500 times slower than fp32."""
    try:
        allowed = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        if hasattr(torch.cpu, "get_capabilities"):
            return allowed and any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16")))
        return allowed and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
    except AttributeError:
        return False


def tree_leaves(tree: Any) -> list[Any]:
    from torch.utils import _pytree

    return _pytree.tree_leaves(tree)


def map_tensors(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    from torch.utils import _pytree

    return _pytree.tree_map_only(Tensor, function, tree)


def compile_into(path: Path, graph: fx.GraphModule, inputs: Sequence[Tensor]) -> None:
    """Unlike `torch.compile`, this gives a file that another process loads without tracing anything."""
    from torch._inductor import standalone_compile

    artifact = standalone_compile(graph, list(inputs), dynamic_shapes="from_example_inputs")
    artifact(*inputs)  # the first call picks each kernel's launch sizes, which Inductor then remembers
    artifact.save(path=str(path), format="binary")


def load_compiled(path: Path) -> Callable[..., Any]:
    from torch._inductor import CompiledArtifact  # type: ignore[attr-defined]

    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it warns of a missing GPU
    return CompiledArtifact.load(path=str(path), format="binary")
