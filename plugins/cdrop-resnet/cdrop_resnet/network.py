"""A small residual network: an ordinary module with batch norm and ordinary dropout layers."""

from collections import OrderedDict

from torch import Tensor, nn

from cdrop_cli import Task


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = _convolution(inputs, outputs, 3, stride)
        self.dropout = nn.Dropout(0.1)
        self.second = _convolution(outputs, outputs, 3)
        self.shortcut = nn.Identity() if inputs == outputs and stride == 1 else _convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.shortcut(x) + self.second(self.dropout(self.first(x).relu()))).relu()


def resnet(task: Task, width: int = 16, blocks: int = 1) -> nn.Module:
    """Three stages of residual blocks, with dropout in `blocks.*` and in the `head`."""
    layers, channels = [], width
    for stage in range(3):
        for block in range(blocks):
            layers.append(Block(channels, width << stage, stride=2 if stage and not block else 1))
            channels = width << stage
    stem = nn.Sequential(_convolution(task.shape[0], width, 3), nn.ReLU())
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(channels, task.classes))
    return nn.Sequential(OrderedDict(stem=stem, blocks=nn.Sequential(*layers), head=head))
