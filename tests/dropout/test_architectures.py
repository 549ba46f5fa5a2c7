import copy
from functools import partial

import pytest
import torch
import transformers
from torch import nn

from cdrop_cli import DropoutScheduler
from cdrop_cli.engine.survey import survey
from cdrop_cli.objectives.images import ImageClassification
from tests.dropout.architectures import ARCHITECTURES, PARTLY_COVERED, built, hugging_face

pytestmark = pytest.mark.filterwarnings("ignore")


class FourOutputs(nn.Module):
    """Any of the architectures as a classifier."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        output = self.model(x)
        return (output if isinstance(output, torch.Tensor) else output[0]).flatten(1)[:, :4]


def surveyed(model, x):
    return survey(FourOutputs(copy.deepcopy(model)), x, ImageClassification((1, 1, 1), "abcd"), channels_last=False)


def twice(model, x):
    outputs = [model(x) for _ in range(2)]
    return [output if isinstance(output, torch.Tensor) else output[0] for output in outputs]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_none_is_deterministic_in_training_mode_and_constant_is_not(name):
    model, x = built(*ARCHITECTURES[name])
    keys, found = list(model.state_dict()), surveyed(model, x)
    assert not found.other_randomness and found.needs_host == (name in ("torch LSTM", "torch GRU"))

    scheduler = DropoutScheduler(model, "none", 10, stochastic_depth=True)
    before = torch.get_rng_state()
    assert torch.equal(*twice(model, x)) and torch.equal(before, torch.get_rng_state())
    assert not scheduler.not_covered and list(model.state_dict()) == keys

    scheduler = DropoutScheduler(model, "constant", 10, stochastic_depth=True)
    assert not torch.equal(*twice(model, x))
    dropping = {site.name.removeprefix("model."): site.retain for site in found.sites if site.retain < 1}
    assert dropping and {site: scheduler.retain[site] for site in dropping} == pytest.approx(dropping)


@pytest.mark.parametrize("name", PARTLY_COVERED)
def test_what_is_left_over_is_named(name):
    *architecture, left = PARTLY_COVERED[name]
    model, x = built(*architecture)
    found, scheduler = surveyed(model, x), DropoutScheduler(model, "none", 10)
    model(x)
    assert [text.split()[0] for text in scheduler.not_covered] == left
    assert found.needs_host and [text.split()[0] for text in found.other_randomness] == [f"model.{x}" for x in left]


def linear(step, horizon):
    return step / horizon.steps


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bert", {"attention_probs_dropout_prob": 0.25}),
        ("llama", {"attention_dropout": 0.25}),
        ("llama", {"attention_dropout": 0}),
    ],
)
def test_zeros_in_attention_weights_follow_theta(name, options):
    model, _ = built(partial(hugging_face, name, attn_implementation="eager", intermediate_size=8, **options), "tokens")
    retain = {} if any(options.values()) else {"*.attention_dropout": 0.75}
    scheduler, visible = DropoutScheduler(model, linear, 2, retain=retain), torch.ones(32, 32).tril() == 1
    for rate in (0, 0.125, 0.25):
        for weights in model(torch.randint(20, (16, 32)), output_attentions=True).attentions:
            assert (weights[..., visible] == 0).float().mean().item() == pytest.approx(rate, abs=0.012)
        scheduler.step()


def test_zeros_in_residual_branches_follow_theta():
    (model, _), branches = built(*ARCHITECTURES["timm ViT, stochastic depth"]), []
    model.blocks[1].drop_path2.register_forward_hook(lambda _, given, output: branches.append(output))
    scheduler = DropoutScheduler(model, linear, 2, retain={"blocks.1.drop_path?": 0.75}, stochastic_depth=True)
    for rate in (0, 0.125, 0.25):
        model.blocks[1](torch.randn(2000, 2, 64))
        assert (branches[-1] == 0).flatten(1).all(1).float().mean().item() == pytest.approx(rate, abs=0.03)
        scheduler.step()


@pytest.mark.parametrize("reentrant", [False, True])
def test_hugging_faces_checkpointing_changes_neither_what_is_dropped_nor_the_gradients(reentrant):
    sizes = {"hidden_size": 8, "word_embed_proj_dim": 8, "ffn_dim": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    config, found = transformers.OPTConfig(vocab_size=20, dropout=0.5, attention_dropout=0.5, **sizes), []
    for checkpointed in (False, True):
        torch.manual_seed(0)
        scheduler = DropoutScheduler(model := transformers.OPTModel(config).train(), linear, 2)
        if checkpointed:
            model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        for _ in range(2):
            (model(torch.arange(2, 18).view(2, 8))[0] * torch.arange(8)).sum().backward()
            scheduler.step()
        assert not scheduler.not_covered
        found.append((scheduler.retain, [parameter.grad for parameter in model.parameters()]))
    torch.testing.assert_close(*found)
