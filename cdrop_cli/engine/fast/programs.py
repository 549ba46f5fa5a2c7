"""A lane's functions as graphs of torch operations: tracing them, compiling them to files, and binding them again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx

from cdrop_cli.base.atomic import replacing
from cdrop_cli.base.digests import digest
from cdrop_cli.engine.fast.lowering import Lowered
from cdrop_cli.engine.internals import compile_into, load_compiled, map_tensors, tree_leaves
from cdrop_cli.engine.lane import Lane, Routine

Flat = Callable[..., Any]
"""Takes a program's tensors in order, and returns a list of its outputs."""


def tensors_in(*arguments: Any) -> list[Tensor]:
    """Each once: a compiler must know that an fp32 weight and its master are one tensor."""
    return list({id(leaf): leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)}.values())


@dataclass(frozen=True)
class Program:
    """A function, with arguments to trace it on."""

    function: Callable[..., Tensor | None]
    arguments: tuple[Any, ...]

    @property
    def tensors(self) -> list[Tensor]:
        return tensors_in(*self.arguments)

    def trace(self) -> fx.GraphModule:
        """This runs the function. `make_fx` sees through vmap, autocast, autograd and the masks fed to the model."""
        from torch.fx.experimental.proxy_tensor import make_fx

        places = {id(tensor): place for place, tensor in enumerate(self.tensors)}

        def flat(*tensors: Tensor) -> list[Tensor]:
            output = self.function(*map_tensors(lambda tensor: tensors[places[id(tensor)]], self.arguments))
            return [] if output is None else [output]

        return make_fx(flat)(*self.tensors)


def _lowered(function: Callable[..., Tensor | None], *arguments: Any) -> Tensor | None:
    with Lowered():
        return function(*arguments)


def programs_of(lane: Lane) -> dict[str, Program]:
    """The step, and the answer for a chunk of each split, written for a compiler."""
    step = replace(lane.step, for_compiler=True)
    programs = {"step": Program(partial(_lowered, step.train), (lane.state, lane.sources))}
    for split, chunks in lane.chunks.items():
        programs[split] = Program(partial(_lowered, step.answer), (lane.state.weights, chunks[0].stored))
    return programs


def signatures(lane: Lane) -> dict[str, str]:
    """For each program, what tells it from that of another lane with the same model and data."""
    layouts = {
        name: [(tensor.shape, tensor.stride(), str(tensor.dtype)) for tensor in program.tensors]
        for name, program in programs_of(lane).items()
    }
    of_step = [[call.site for call in lane.masks.calls], lane.step.clips, bool(lane.optimizers.means)]
    return {name: digest(layout, of_step if name == "step" else None) for name, layout in layouts.items()}


def _lift_constants(graph: fx.GraphModule) -> list[Tensor]:
    """Make the first inputs of the tensors that the function closes over, which a compiled file does not hold."""
    first, constants, targets = next(iter(graph.graph.nodes)), list[Tensor](), set()
    for node in graph.graph.find_nodes(op="get_attr"):
        with graph.graph.inserting_before(first):
            node.replace_all_uses_with(graph.graph.placeholder(f"constant_{len(constants)}"))
        constants.append(getattr(graph, node.target).clone())
        targets.add(node.target)
        graph.graph.erase_node(node)
    for target in targets:
        delattr(graph, target)
    graph.recompile()
    return constants


def compile_program(lane: Lane, name: str, path: Path) -> None:
    program = programs_of(lane)[name]
    with lane.leaving_no_trace(), torch.no_grad():
        graph = program.trace()
        constants = _lift_constants(graph)
        with replacing(path.with_suffix(".constants")) as file:
            torch.save(constants, file)
        compile_into(path, graph, [*constants, *program.tensors])


def load_program(path: Path) -> Flat:
    return partial(load_compiled(path), *torch.load(path.with_suffix(".constants"), weights_only=True))


def bound(lane: Lane, flat: Mapping[str, Flat]) -> Routine:
    """The lane's routine by these stand-ins for its programs."""
    weights = tensors_in(lane.state.weights)

    def answer(split: str, stored: Tensor) -> Tensor:
        return flat[split](*weights, stored)[0]

    train = partial(flat["step"], *tensors_in(lane.state, lane.sources))
    return lane.routine_of(train, {split: partial(answer, split) for split in lane.chunks})
