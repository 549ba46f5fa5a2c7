"""What `DropoutScheduler` and augmentation cost, each beside the step without it."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.floor import best_seconds
from benchmarks.peer import network
from cdrop_cli import DropoutScheduler, Horizon, Task
from cdrop_cli.data.dataset import Examples
from cdrop_cli.data.prepare import Splits
from cdrop_cli.dropout.sites import find_sites
from cdrop_cli.engine.machine import find_machine, settled_on
from cdrop_cli.engine.pack import Pack
from cdrop_cli.engine.spec import Member, Training
from cdrop_cli.models.networks import MODELS
from cdrop_cli.objectives.images import ImageClassification
from cdrop_cli.recipe.schema import Adam

_ROUNDS = 5


def _side_by_side(steps: list[partial[Tensor]], repeats: int) -> list[float]:
    """Milliseconds, taking turns so that drift hits both."""
    rounds = [[best_seconds(step, repeats) for step in steps] for _ in range(_ROUNDS)]
    return (1000 * np.median(rounds, axis=0)).tolist()


def scheduler_ms(model: dict[str, object], batch_size: int, device: str) -> list[float]:
    """An eager fp32 step with fixed `nn.Dropout`, and with the scheduler."""
    images, labels = torch.rand(batch_size, 1, 28, 28, device=device), torch.randint(10, (batch_size,), device=device)
    nets = [network(model, 1, 28).to(device) for _ in range(2)]
    return _without_and_with_scheduler(nets, lambda net: F.cross_entropy(net(images), labels))


def bert_scheduler_ms(device: str) -> list[float]:
    """The same for a BERT of 4 layers and width 128, on 16 sequences of 64 tokens."""
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 128, "num_hidden_layers": 4, "num_attention_heads": 4, "intermediate_size": 512}
    tokens, labels = torch.randint(1000, (16, 64), device=device), torch.randint(2, (16,), device=device)
    nets = [BertForSequenceClassification(BertConfig(vocab_size=1000, **sizes)).to(device) for _ in range(2)]
    return _without_and_with_scheduler(nets, lambda net: net(tokens, labels=labels).loss)


def _without_and_with_scheduler(nets: Sequence[nn.Module], loss_of: Callable[[nn.Module], Tensor]) -> list[float]:
    def step(net: nn.Module, optimizer: torch.optim.Optimizer, scheduler: DropoutScheduler | None) -> Tensor:
        optimizer.zero_grad()
        (loss := loss_of(net)).backward()
        optimizer.step()
        if scheduler:
            scheduler.step()
        return loss

    # Never at strength 0, where the scheduler would be timed on a step that drops nothing.
    schedulers = [None, DropoutScheduler(nets[1], lambda step, horizon: 0.5 + step / 200, total_steps=100)]
    optimizers = [torch.optim.Adam(net.parameters(), 1e-4, fused=True) for net in nets]
    return _side_by_side([partial(step, *parts) for parts in zip(nets, optimizers, schedulers, strict=True)], 10)


def augmentation_ms(model: str, device: str) -> list[float]:
    """The engine's step on CIFAR-sized images, without and with crop and flip."""
    machine = find_machine(device)
    place, dtype = torch.device(machine.slots[0]), torch.bfloat16 if machine.native_bf16 else torch.float32
    random = np.random.default_rng(0)
    examples = Examples(random.integers(256, size=(1024, 32, 32, 3), dtype=np.uint8), random.integers(10, size=1024))
    data = Splits(examples, examples, examples, ImageClassification((32, 32, 3), "0123456789"), np.arange(1024))
    net = MODELS[model](Task((3, 32, 32), 10))
    member = Member(
        net, 0, np.ones(1000, np.float32), {site.name: site.retain for site in find_sites(net)}, Adam(name="adam")
    )

    def step(pack: Pack) -> Tensor:
        pack.step()
        return pack.lanes[0].state.loss_sum

    with settled_on(place, torch.get_num_threads()):
        packs = [
            Pack([member], data, Training(Horizon(1000), 128, place, dtype, kinds, eval_every=1000))
            for kinds in ([], ["crop", "flip"])
        ]
        return _side_by_side([partial(step, pack) for pack in packs], 6)
