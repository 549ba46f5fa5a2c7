"""Small packs, and the plain PyTorch loop that they are held to."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from cdrop_cli import Dropout, Horizon, Task
from cdrop_cli.data.dataset import Examples
from cdrop_cli.data.prepare import Splits
from cdrop_cli.dropout.schedules import SCHEDULES, tabulate
from cdrop_cli.dropout.sites import find_sites
from cdrop_cli.engine.fast.speeding import capture
from cdrop_cli.engine.pack import Pack
from cdrop_cli.engine.spec import Member, Training
from cdrop_cli.engine.survey import first_survey
from cdrop_cli.models.networks import MODELS
from cdrop_cli.objectives.images import ImageClassification
from cdrop_cli.recipe.schema import Adam, AdamW, RmsProp, Sgd
from tests.made_up import noise

STEPS = 20
TASK = Task((3, 16, 16), 4, {"input": 0.9, "conv": 0.75, "fc": 0.6})
ADAM = Adam(name="adam", lr=1e-3)
OPTIMIZERS = [
    Sgd(name="sgd", lr=0.01),
    Sgd(name="sgd", lr=0.01, momentum=0.9, weight_decay=0.1),
    RmsProp(name="rmsprop", lr=1e-4, decay=0.9),
    Adam(name="adam", lr=1e-3, betas=(0.8, 0.9), weight_decay=0.1),
    AdamW(name="adamw", weight_decay=0.5),
    Sgd(name="sgd", lr=0.1, clip=0.5),
]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def examples(count, seed):
    return Examples(np.maximum(noise(count, 16, 16, 3, seed=seed), 1), np.arange(count) % 4)


class Centre(nn.Module):
    """Ahead of batch norm, the bias of a unit that is always on has a gradient of pure rounding error, which Adam
    scales up to whole steps. With centred inputs there is no such unit."""

    def forward(self, x):
        return x - 0.5


DATA = Splits(
    examples(150, 0), examples(21, 1), examples(37, 2), ImageClassification((16, 16, 3), "abcd"), np.arange(37)
)
NETWORKS = {
    "mlp": lambda: MODELS["mlp"](TASK, 2, 200),
    "mlp-batch-norm": lambda: nn.Sequential(Centre(), *MODELS["mlp"](TASK, 2, 24, "elu", batch_norm="after")),
    "cnn": lambda: MODELS["small-cnn"](TASK, [6, 5], "selu"),
}
VIT_RETAIN = {"input": 0.9, "attention": 0.75, "fc": 0.8, "path": 0.7}


def vit():
    return MODELS["vit"](Task(TASK.shape, TASK.classes, VIT_RETAIN), depth=2, width=16, heads=2)


def targets_of(model):
    """The built rates. Only a model with a `forward` of its own can hold sites that are not layers."""
    called = () if isinstance(model, nn.Sequential) else first_survey(copy.deepcopy(model), DATA.objective).sites
    return {site.name: site.retain for site in (*find_sites(model), *called)}


def member(make, seed=0, schedule="curriculum", optimizer=ADAM, steps=STEPS):
    torch.manual_seed(seed)
    model = make()
    strength = tabulate(SCHEDULES[schedule](), schedule, Horizon(steps), steps).astype(np.float32)
    return Member(model, seed, strength, targets_of(model), optimizer)


def pack_of(members, stacked=False, device="cpu", data=DATA, **options):
    pack = Pack(
        members, data, Training(Horizon(len(members[0].strength)), 32, torch.device(device), **options), stacked
    )
    capture(pack)
    return pack


def trained(pack, steps=None):
    pack.step(steps or pack.training.horizon.steps)
    pack.wait()
    return pack


def weights(pack, run=0):
    lane, row = pack.place_of(run)
    lane.wait()
    return lane.weights.state_dict(lane.weights.all, row)


def measured(pack, split, run=0):
    """A run's scores and losses on each example."""
    lane, row = pack.place_of(run)
    return lane.measure(split)[:, row].cpu()


def batch_of(lane):
    """The next step's inputs and targets."""
    return lane.step.batches.at(lane.sources.batches, lane.state.clock)


def masks_of(lane):
    """The next step's masks, in the order of their sites."""
    return [mask for calls in lane.masks.at(lane.sources.masks, lane.state.clock).values() for mask, _ in calls]


def assert_same(ours, theirs, tolerance=1e-4):
    """Within a share of each tensor's own scale."""
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        assert (ours[name] - tensor).double().norm() <= tolerance * tensor.double().norm(), name


def torchs(settings, parameters):
    shared = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    if settings.name == "sgd":
        return torch.optim.SGD(parameters, momentum=settings.momentum, **shared)
    if settings.name == "rmsprop":
        return torch.optim.RMSprop(parameters, alpha=settings.decay, **shared)
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[settings.name]
    return kind(parameters, betas=settings.betas, **shared)


def beside_plain_loop(pack, runs, loss=F.cross_entropy):
    """Train the pack, and these runs of it in ordinary fp32 PyTorch on the same batches and masks."""
    models = [copy.deepcopy(pack.members[run].model) for run in runs]
    optimizers = [
        torchs(pack.members[run].optimizer, model.parameters()) for run, model in zip(runs, models, strict=True)
    ]
    for step in range(pack.training.horizon.steps):
        pack.wait()
        for run, model, optimizer in zip(runs, models, optimizers, strict=True):
            lane, row = pack.place_of(run)
            x, targets = (tensor[row].cpu() for tensor in batch_of(lane))
            x, strength = x.float(), float(pack.members[run].strength[step])
            kept = iter([mask[row].cpu() != 0 for mask in masks_of(lane)])
            for layer in model:
                x = x * next(kept) / (1 - layer.p * strength) if isinstance(layer, Dropout) else layer(x)
            optimizer.zero_grad()
            loss(x, targets).backward()
            nn.utils.clip_grad_norm_(model.parameters(), pack.members[run].optimizer.clip or np.inf)
            optimizer.step()
        pack.step()
    return models
