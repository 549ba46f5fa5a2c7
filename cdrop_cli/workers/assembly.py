"""From a plan to a pack on a device."""

from functools import cache

import torch

from cdrop_cli.data.prepare import Splits
from cdrop_cli.engine.pack import Pack
from cdrop_cli.engine.randomness import key
from cdrop_cli.engine.spec import Member, Training
from cdrop_cli.models.build import build
from cdrop_cli.registry.discovery import Registry
from cdrop_cli.study.packing import PackPlan


def assemble(plan: PackPlan, registry: Registry, splits: Splits, device: str, keep_weights: bool = False) -> Pack:
    @cache
    def model(index: int, seed: int) -> torch.nn.Module:
        network = plan.runs[index].network
        return build(network.spec, network.task, key(seed, "weights"), registry)

    specs = [run.network.spec for run in plan.runs]
    members = [
        Member(
            model(specs.index(run.network.spec), run.seed),
            run.seed,
            run.strength,
            run.network.targets,
            run.settings.optimizer,
        )
        for run in plan.runs
    ]
    first = plan.runs[0]
    training = Training(
        horizon=first.horizon,
        batch_size=first.settings.train.batch_size,
        device=torch.device(device),
        dtype=torch.bfloat16 if plan.precision == "bf16" else torch.float32,
        augment=first.settings.augment,
        normalize=first.settings.normalize,
        channels_last=first.network.survey.channels_last,
        label_smoothing=first.settings.train.label_smoothing or 0.0,
        eval_every=first.eval_every,
        keep_weights=keep_weights,
    )
    return Pack(members, splits, training, plan.stacked)
