import pytest
import torch
from torch import nn
from torch.nn import functional as F

from cdrop_cli import Dropout, Task
from cdrop_cli.models.layers import ACTIVATIONS
from cdrop_cli.models.networks import MODELS

EMNIST, SVHN = Task((1, 28, 28), 47), Task((3, 32, 32), 10)


def size(model):
    return sum(parameter.numel() for parameter in model.parameters())


def widths(model):
    return [len(layer.weight) for layer in model if isinstance(layer, nn.Linear | nn.Conv2d)]


def test_parameter_counts_of_the_emnist_study():
    assert size(MODELS["small-cnn"](EMNIST, maps=[10, 10])) == 10_337
    assert size(MODELS["mlp"](EMNIST, depth=5, width=1000)) == 4_836_047


def test_sizes_and_size_rules():
    with torch.device("meta"):
        assert widths(MODELS["cnn1"](SVHN)) == [32, 48, 2048, 1024, 10]
        assert widths(MODELS["cnn2"](SVHN)) == [96, 128, 256, 2048, 2048, 10]
        assert widths(MODELS["cnn2"](SVHN, size_rule="n-theta")) == [128, 171, 341, 4096, 4096, 10]


def test_dropout_is_where_the_paper_has_it():
    sites = [(layer.group, round(1 - layer.p, 2)) for layer in MODELS["cnn1"](SVHN) if isinstance(layer, Dropout)]
    assert sites == [("input", 0.9), ("conv", 0.75), ("conv", 0.75), ("fc", 0.5), ("fc", 0.5)]


@pytest.mark.parametrize("side", [9, 28])
def test_pooling_halves_any_side(side):
    assert MODELS["cnn2"](Task((1, side, side), 5))(torch.zeros(2, 1, side, side)).shape == (2, 5)


@pytest.mark.parametrize(
    ("init", "variance", "bound"),
    [
        ("he-normal", 2 / 784, None),
        ("fan-in-normal", 1 / 784, None),
        ("fan-in-uniform", 1 / 784, (3 / 784) ** 0.5),
        ("glorot-normal", 2 / 1284, None),
        ("glorot-uniform", 2 / 1284, (6 / 1284) ** 0.5),
        ("truncated-normal", 0.7737e-4, 0.02),
    ],
)
def test_initial_variance(init, variance, bound):
    torch.manual_seed(0)
    layer = next(layer for layer in MODELS["mlp"](EMNIST, 1, 500, init=init) if isinstance(layer, nn.Linear))
    weight = layer.weight.detach()
    assert weight.var() == pytest.approx(variance, rel=0.01) and abs(weight.mean()) < 3e-4
    assert weight.abs().max() == pytest.approx(bound, rel=0.001) if bound else weight.abs().max() > 4 * variance**0.5
    assert (layer.bias == (0.01 if init == "truncated-normal" else 0)).all()


@pytest.mark.parametrize(
    ("name", "torchs"), [("relu", F.relu), ("leaky-relu", F.leaky_relu), ("elu", F.elu), ("selu", F.selu)]
)
def test_activations_and_their_gradients_are_torchs(name, torchs):
    x = torch.tensor([-200, -3, -0.01, 0, 0.01, 2, 200], requires_grad=True)
    ours, theirs = ACTIVATIONS[name]()(x), torchs(x)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (ours, theirs)))


@pytest.mark.parametrize(
    ("place", "order"), [("before", [nn.BatchNorm1d, nn.ReLU]), ("after", [nn.ReLU, nn.BatchNorm1d])]
)
def test_batch_norm_sits_before_or_after_the_activation_and_dropout_follows(place, order):
    layers = list(MODELS["mlp"](EMNIST, 1, 8, batch_norm=place))[3:6]
    assert list(map(type, layers)) == [*order, Dropout]
    assert layers[order.index(nn.BatchNorm1d)].momentum == 0.01
