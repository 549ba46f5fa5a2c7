import copy
import pickle
from math import exp

import pytest
import timm
import torch
import torchvision
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional as F
from transformers import BertConfig, BertModel

from cdrop_cli import DropoutScheduler, InputError


def linear(step, horizon):
    return step / horizon.steps


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch._dynamo.reset()


def zeros(tensor):
    return (tensor == 0).float().mean().item()


class EveryKind(nn.Module):
    def __init__(self):
        super().__init__()
        layers = [nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout]
        depth = [torchvision.ops.StochasticDepth(0.25, "row"), timm.layers.DropPath(0.25)]
        self.layers = nn.ModuleList([*(layer(0.25) for layer in layers), *depth])

    def forward(self, x):
        inputs = [x, x.flatten(2), x, x[..., None], x, x, x, x]
        return [layer(each) for layer, each in zip(self.layers, inputs, strict=True)]


@pytest.mark.parametrize("compiled", [False, True])
def test_each_kind_of_layer_drops_its_own_way_at_the_current_rate(compiled):
    model, counter = EveryKind(), CompileCounterWithBackend("aot_eager")
    scheduler = DropoutScheduler(model, linear, 100, stochastic_depth=True)
    forward = torch.compile(model, backend=counter, fullgraph=True) if compiled else model
    x = torch.ones(4000, 3, 2, 2).to(memory_format=torch.channels_last)
    for step in range(101):
        outputs, rate = forward(x), 0.25 * step / 100
        # What shares one coin: an element, a channel or a sample.
        for index, (y, together) in enumerate(zip(outputs, [1, 4, 4, 4, 1, 4, 12, 12], strict=True)):
            dropped = (y <= 0).reshape(-1, together).float()
            assert dropped.mean() == pytest.approx(rate, abs=0.03 * bool(rate))
            assert (dropped == dropped[:, :1]).all()
            if step and index in (4, 5):
                torch.testing.assert_close(y.unique(), F.alpha_dropout(x, rate, training=True).unique())
            else:
                assert y.max() == pytest.approx(1 / (1 - rate))
        scheduler.step()
    assert counter.frame_count == compiled
    assert all(torch.equal(y.flatten(), x.flatten()) for y in model.eval()(x))


def test_a_model_that_was_compiled_and_run_before_is_scheduled_too():
    model = torch.compile(nn.Sequential(nn.Dropout(0.25)), backend="aot_eager")
    model(torch.ones(20_000))
    scheduler = DropoutScheduler(model, linear, 2)
    assert list(scheduler.retain) == ["0"] and zeros(model(torch.ones(20_000))) == 0
    scheduler.step()
    assert zeros(model(torch.ones(20_000))) == pytest.approx(0.125, abs=0.01)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.drop = nn.MultiheadAttention(8, 1, 0.25), nn.Dropout(0.25)

    def forward(self, x):
        return self.attention(*[self.drop(x) + 1] * 3)[1]


class Fused(nn.Module):
    """Reads the rate without calling the layer, as timm's attention does."""

    def __init__(self):
        super().__init__()
        self.attn_drop = nn.Dropout(0.25)

    def forward(self, x):
        return F.dropout(x, self.attn_drop.p)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.RNN(8, 8, 2, bias=False, dropout=0.25)
        nn.init.eye_(self.rnn.weight_ih_l1), nn.init.zeros_(self.rnn.weight_hh_l1)

    def forward(self, x):
        return self.rnn(x)[0]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("make", [Attention, Fused, Recurrent])
def test_rates_held_as_floats_follow_the_schedule_without_recompiling(make, compiled):
    model, counter = make(), CompileCounterWithBackend("eager")
    scheduler = DropoutScheduler(model, linear, 100)
    forward, graphs = torch.compile(model, backend=counter) if compiled else model, set()
    for step in range(101):
        assert zeros(forward(torch.rand(20, 60, 8) + 1)) == pytest.approx(0.25 * step / 100, abs=0.02)
        graphs.add(counter.frame_count)
        scheduler.step()
    assert graphs in ({0}, {1})


def alexnet():
    with torch.device("meta"):
        model = torchvision.models.alexnet()
    model.classifier[1], model.classifier[4] = nn.Linear(9216, 512), nn.Linear(512, 8)
    model.classifier[6] = nn.Linear(8, 2)
    model.features.to_empty(device="cpu").apply(lambda layer: getattr(layer, "reset_parameters", int)())
    return model, torch.rand(4, 3, 64, 64), 2


def vit():
    model = torchvision.models.VisionTransformer(32, 4, 2, 2, 32, 64, dropout=0.25, attention_dropout=0.1)
    nn.init.normal_(model.heads.head.weight)
    return model, torch.rand(4, 3, 32, 32), 9


def timm_vit():
    options = {"img_size": 32, "depth": 1, "drop_rate": 0.25, "attn_drop_rate": 0.1, "drop_path_rate": 0.2}
    return timm.create_model("vit_tiny_patch16_224", **options), torch.rand(32, 3, 32, 32), 2


def timm_resnet():
    return timm.create_model("resnet10t", drop_rate=0.25), torch.rand(2, 3, 32, 32), 1


def bert():
    config = BertConfig(vocab_size=9, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
    return BertModel(config), torch.randint(9, (16, 32)), 4


@pytest.mark.parametrize("make", [alexnet, vit, timm_vit, timm_resnet, bert])
def test_real_models(make):
    model, x, active = make()
    keys, scheduler = list(model.state_dict()), DropoutScheduler(model.train(), "curriculum", 10)
    assert list(model.state_dict()) == keys and not scheduler.not_covered
    assert torch.equal(model(x)[0], model(x)[0])  # at step 0 nothing at all is dropped
    seen = {}
    for site in scheduler.sites:
        site.module.register_forward_hook(lambda _, given, y, name=site.name: seen.update({name: (given, y)}))
    scheduler.step()
    assert not torch.equal(model(x)[0], model(x)[0])
    assert sum(site.retain < 1 for site in scheduler.sites) == active
    for site in scheduler.sites:
        rate = (1 - site.retain) * (1 - exp(-1))
        assert getattr(site.module, site.attribute) == pytest.approx(rate)
        if site.kind and site.name in seen:
            (given,), y = seen[site.name]
            assert zeros(y[given != 0]) == pytest.approx(rate, abs=0.04)


def small():
    return nn.Sequential(nn.Dropout(0.1), nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.25)), nn.Dropout(0))


def test_each_site_ramps_to_its_own_rate_or_to_the_one_given():
    assert DropoutScheduler(small(), "constant", 5).retain == pytest.approx({"0": 0.9, "1.1": 0.75, "2": 1})
    model = small()
    scheduler = DropoutScheduler(
        model, {"name": "switch", "at": "1ep"}, 5, steps_per_epoch=1, targets="[12]", retain={"2": 0.6}
    )
    scheduler.step()
    assert scheduler.retain == pytest.approx({"1.1": 0.75, "2": 0.6}) and model[0].p == 0.1
    assert "1.1  keeps  75.0%" in repr(scheduler)


def test_state_copies_and_undoing():
    model, other = small(), DropoutScheduler(small(), "curriculum", 10)
    before, scheduler = pickle.dumps(model), DropoutScheduler(model, "curriculum", 10)
    twin = copy.deepcopy(model)
    scheduler.step(), scheduler.step()
    other.load_state_dict(scheduler.state_dict())
    assert other.retain == scheduler.retain and zeros(twin[0](torch.ones(999))) == 0
    assert zeros(pickle.loads(pickle.dumps(model))[0](torch.ones(999))) > 0
    with pytest.raises(InputError, match="already has"):
        DropoutScheduler(model, "curriculum", 10)
    scheduler.remove()
    assert b"cdrop" not in pickle.dumps(model) and repr(model) == repr(pickle.loads(before))


def test_a_bf16_model_still_drops_one_in_a_thousand():
    model = nn.Sequential(nn.Dropout(0.001))
    DropoutScheduler(model, "constant", 1)
    assert zeros(model.bfloat16()(torch.ones(1_000_000).bfloat16())) == pytest.approx(0.001, rel=0.15)


def test_what_cannot_be_scheduled_is_listed():
    class Own(nn.Module):
        def __init__(self):
            super().__init__()
            self.token_drop, self.layer, self.depth = 0.1, nn.Dropout(0.1), timm.layers.DropPath(0.1)

        def forward(self, x):
            return F.dropout(x, self.token_drop)

    assert [text.split()[0] for text in DropoutScheduler(Own(), "curriculum", 5).not_covered] == [
        "Own.token_drop",
        "depth",
    ]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (nn.Linear(1, 1), {}, "found no dropout"),
        (nn.Sequential(nn.Dropout(0)), {}, "every dropout rate is 0"),
        (small(), {"targets": "head"}, "unknown dropout site 'head'"),
        (small(), {"total_steps": float("inf")}, "pass total_steps"),
        (small(), {"total_steps": -1}, "pass total_steps"),
        (small(), {"schedule": "curiculum"}, "did you mean"),
        (small(), {"schedule": lambda step: 1}, r"\(step, horizon\)"),
    ],
)
def test_misuse_is_an_error_that_leaves_the_model_alone(model, options, message):
    with pytest.raises(InputError, match=message):
        DropoutScheduler(model, **{"total_steps": 5} | options)
    assert b"cdrop" not in pickle.dumps(model)


def test_eval_mode_is_warned_of_at_the_first_step():
    with pytest.warns(UserWarning, match="eval mode"):
        DropoutScheduler(small().eval(), "curriculum", 5).step()


def test_weight_averaging_and_replicas_keep_working():
    model = nn.Sequential(nn.Dropout(0.25), nn.BatchNorm1d(2), Attention())
    average = torch.optim.swa_utils.AveragedModel(model)
    DropoutScheduler(model, "constant", 5)
    average.update_parameters(model)
    assert (average.module[1].running_mean == 0).all()
    replica = model[2].attention._replicate_for_data_parallel()
    assert replica.forward.args[0] is replica
