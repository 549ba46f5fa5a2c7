"""A decoder-only transformer that predicts each next token."""

from math import sqrt
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from cdrop_cli.base.errors import InputError
from cdrop_cli.dropout.layer import Dropout
from cdrop_cli.models.task import Task
from cdrop_cli.models.transformer import TransformerBlock

_RETAIN = {"input": 0.9, "attention": 0.9, "fc": 0.9, "path": 1.0}
_INITIAL_SPREAD = 0.02


class Gpt(nn.Module):
    """GPT-2's layout and initial weights. The output layer is the table of embeddings."""

    def __init__(self, task: Task, depth: int, width: int, heads: int) -> None:
        super().__init__()
        retain = _RETAIN | dict(task.retain)
        self.tokens, self.positions = nn.Embedding(task.vocabulary, width), nn.Embedding(task.shape[0], width)
        self.dropout = Dropout("input", retain["input"])
        blocks = (TransformerBlock(width, heads, 4 * width, retain, causal=True) for _ in range(depth))
        self.blocks, self.norm = nn.Sequential(*blocks), nn.LayerNorm(width)
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Linear | nn.Embedding):
                ends_a_branch = name.endswith((".out", ".feed_forward.3"))
                nn.init.normal_(layer.weight, std=_INITIAL_SPREAD / (sqrt(2 * depth) if ends_a_branch else 1))
            if isinstance(layer, nn.Linear):
                nn.init.zeros_(layer.bias)

    def forward(self, tokens: Tensor) -> Tensor:
        """From batch × length, up to the context, to batch × length × vocabulary."""
        x = self.dropout(self.tokens(tokens) + self.positions.weight[: tokens.shape[1]])
        return F.linear(self.norm(self.blocks(x)), self.tokens.weight)


def gpt(
    task: Task,
    depth: Annotated[int, Field(ge=1, le=100)] = 4,
    width: Annotated[int, Field(ge=1, le=100_000)] = 128,
    heads: Annotated[int, Field(ge=1)] = 4,
) -> nn.Module:
    """A small GPT for text: `depth` causal transformer blocks of `width` features."""
    if not task.vocabulary:
        raise InputError("model gpt reads text, and this data set is not text")
    if width % heads:
        raise InputError(f"model gpt: width {width} is not a multiple of {heads} heads")
    return Gpt(task, depth, width, heads)
