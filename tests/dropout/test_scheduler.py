import copy
import inspect
import pickle
from math import exp

import pytest
import timm
import torch
import torchvision
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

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


class Block(nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.breaks, self.level, self.attn_drop = breaks, 0.25, nn.Dropout(0.25)

    def forward(self, x):
        if self.breaks:
            torch._dynamo.graph_break()
        return F.dropout(x, self.level), F.scaled_dot_product_attention(x, x, torch.eye(30), None, self.attn_drop.p)


class Stack(nn.Module):
    def __init__(self, depth, breaks=False):
        super().__init__()
        self.blocks = nn.ModuleList(Block(breaks) for _ in range(depth))

    def forward(self, x):
        return [block(x) for block in self.blocks]


@pytest.mark.parametrize("how", ["whole", "block by block", "with breaks"])
def test_calls_compile_once_however_the_model_is_compiled(how):
    model, counter = Stack(2 if how == "whole" else 10, breaks=how == "with breaks"), CompileCounterWithBackend("eager")
    scheduler, graphs = DropoutScheduler(model, linear, 4, retain={"blocks.1.attn_drop": 0.6}), set()
    for block in model.blocks if how == "block by block" else ():
        block.compile(backend=counter, fullgraph=True)
    forward = model if how == "block by block" else torch.compile(model, backend=counter, fullgraph=how == "whole")
    for step in range(5):
        found = [zeros(output) for pair in forward(torch.rand(20, 30, 30) + 1) for output in pair]
        rates = [0.4 if place == 3 else 0.25 for place in range(len(found))]
        assert found == pytest.approx([rate * step / 4 for rate in rates], abs=0.015)
        graphs.add(counter.frame_count)
        scheduler.step()
    assert graphs == {1 if how == "whole" else 2}


@pytest.mark.parametrize("compiled", [False, True])
def test_long_attention_keeps_the_fused_kernel_and_does_not_recompile(compiled):
    class Long(nn.Module):
        def forward(self, x):
            return F.scaled_dot_product_attention(x[:, :30] + 1, x, torch.eye(600), dropout_p=0.25) * 2

    model, counter, graphs = Long(), CompileCounterWithBackend("eager"), set()
    scheduler, forward = DropoutScheduler(model, linear, 4), torch.compile(model, backend=counter, disable=not compiled)
    for step in range(5):
        assert zeros(forward(torch.rand(1, 600, 2))) == pytest.approx(0.25 * step / 4, abs=0.015)
        graphs.add(counter.frame_count)
        scheduler.step()
    assert len(graphs) == 1 and not any("softmax" in graph.code for graph in counter.graphs)


class Calling(nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call, self.level, self.layer = call, 0.25, nn.Dropout(0.25, inplace=True)

    def forward(self, x):
        return self.call(self, x)


CALLS = {
    "a literal": lambda self, x: F.dropout(x, 0.25),
    "keywords": lambda self, x: torch.dropout(input=x, p=self.level, train=self.training),
    "in place": lambda self, x: (torch.dropout_(x, 0.25, True), x)[1],
    "a layer as a statement": lambda self, x: (self.layer(x), x)[1],
    "channels": lambda self, x: F.dropout1d(x, self.level * self.training),
    "a layer built in forward": lambda self, x: nn.Dropout(0.25)(x),
    "a rate read from a layer": lambda self, x: F.dropout(x, self.layer.p),
}


@pytest.mark.parametrize("call", CALLS)
def test_dropout_is_found_by_what_is_called(call):
    model = nn.Sequential(nn.Sequential(Calling(CALLS[call])))
    scheduler = DropoutScheduler(model, linear, 2)
    for rate in (0, 0.125, 0.25):
        output = model(torch.ones(200, 100, 2))
        assert zeros(output) == pytest.approx(rate, abs=0.012) and output.max() == pytest.approx(1 / (1 - rate))
        scheduler.step()
    assert not scheduler.not_covered


@given(st.floats(0.01, 0.9), st.floats(0, 1), st.integers(1, 3))
def test_a_call_is_scheduled_once_however_deep_it_lies(rate, strength, depth):
    model = Calling(lambda self, x: F.dropout(x, rate))
    for _ in range(depth):
        inner, model = model, Calling(lambda self, x: self.inner(x))
        model.inner = inner
    DropoutScheduler(model, lambda step, horizon: strength, 5)
    assert model(torch.ones(500)).max() == pytest.approx(1 / (1 - rate * strength))


def test_calls_at_different_rates_are_different_sites_and_a_late_one_is_found():
    model = Calling(lambda self, x: F.dropout(F.dropout(x, 0.1), 0.3) if len(x) > 1 else self.layer(x))
    scheduler = DropoutScheduler(model, "constant", 100)
    model(torch.ones(1)), scheduler.set_step(64), model(torch.ones(2))
    assert scheduler.retain == pytest.approx({"layer": 0.75, "dropout()": 0.9, "dropout()#2": 0.7})


@pytest.mark.parametrize("attribute", ["attention_dropout", "drop_rate"])
def test_retain_reaches_a_rate_of_0_even_behind_a_condition(attribute):
    model = Calling(lambda self, x: F.dropout(x, getattr(self, attribute)) if getattr(self, attribute) else x)
    setattr(model, attribute, 0)
    scheduler = DropoutScheduler(model, "constant", 5, targets=attribute, retain={attribute: 0.75})
    assert zeros(model(torch.ones(20_000))) == pytest.approx(0.25, abs=0.01)
    scheduler.remove()
    assert getattr(model, attribute) == 0


def test_targets_reach_through_a_checkpoint_wrapper_and_the_second_pass_drops_the_same():
    model = nn.Sequential(checkpoint_wrapper(Calling(lambda self, x: F.dropout(x, self.level).square())))
    DropoutScheduler(model, linear, 2, targets="0.level").step()
    output = model(x := torch.ones(20_000, requires_grad=True))
    assert zeros(output) == pytest.approx(0.125, abs=0.01)
    torch.testing.assert_close(torch.autograd.grad(output.sum(), x)[0], 2 * output)


class Parts(nn.Module):
    def encode(self, x):
        return F.dropout(x, 0.25).square()

    def forward(self, x, part):
        return checkpoint(part, F.dropout(x, 1e-9), use_reentrant=False)


@pytest.mark.parametrize("is_a_method", [True, False])
def test_a_checkpointed_method_is_scheduled_and_a_closure_is_named_and_both_have_true_gradients(is_a_method):
    (scheduler := DropoutScheduler(model := Parts(), linear, 2)).step()
    part = model.encode if is_a_method else lambda x: F.dropout(x, 0.25).square()
    output = model(x := torch.ones(20_000, requires_grad=True), part)
    assert zeros(output) == pytest.approx(0.125 if is_a_method else 0.25, abs=0.01)
    torch.testing.assert_close(torch.autograd.grad(output.sum(), x)[0], 2 * output)
    assert len(scheduler.not_covered) == (not is_a_method)
    assert zeros(model.encode(x)) == pytest.approx(0.125, abs=0.01)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_traced_and_scripted_parts_do_no_harm():
    model = nn.Sequential(torch.jit.script(nn.Identity()), torch.fx.symbolic_trace(Fused()))
    DropoutScheduler(model, linear, 2).step()
    assert zeros(model(torch.ones(20_000))) == pytest.approx(0.125, abs=0.01)


@pytest.mark.parametrize("scheduler_first", [False, True])
def test_accelerates_mixed_precision_is_kept(scheduler_first):
    model = Calling(lambda self, x: (F.dropout(x, 0.25), torch.is_autocast_enabled("cpu")))
    if scheduler_first:
        DropoutScheduler(model, "constant", 5)
    AcceleratorState._reset_state(reset_partial_state=True)
    model = Accelerator(mixed_precision="bf16", cpu=True).prepare(model)
    AcceleratorState._reset_state(reset_partial_state=True)
    scheduler = DropoutScheduler(model, "none", 5)
    output, mixed = model(torch.ones(999))
    assert mixed and zeros(output) == 0 and list(inspect.signature(model.forward).parameters) == ["x"]
    scheduler.remove()
    output, mixed = model(torch.ones(999))
    assert mixed and zeros(output) > 0


def small():
    return nn.Sequential(nn.Dropout(0.1), nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.25)), nn.Dropout(0))


def test_each_site_ramps_to_its_own_rate_or_to_the_one_given():
    assert DropoutScheduler(small(), "constant", 5).retain == pytest.approx({"0": 0.9, "1.1": 0.75, "2": 1})
    model = small()
    scheduler = DropoutScheduler(
        model, {"name": "switch", "at": "1ep"}, 5, steps_per_epoch=1, targets="[12]", retain={"2": 0.6}
    )
    scheduler.step()
    assert scheduler.retain == pytest.approx({"1.1": 0.75, "2": 0.6}) and zeros(
        model[0](torch.ones(20_000))
    ) == pytest.approx(0.1, abs=0.01)
    assert "1.1  keeps  75.0%" in repr(scheduler)


def test_state_and_undoing():
    model, other = small(), DropoutScheduler(small(), "curriculum", 10)
    before, scheduler = pickle.dumps(model), DropoutScheduler(model, "curriculum", 10)
    scheduler.step(), scheduler.step()
    other.load_state_dict(scheduler.state_dict())
    assert other.retain == scheduler.retain and scheduler.strength == pytest.approx(1 - exp(-2))
    scheduler.remove()
    assert [list(vars(module)) for module in model.modules()] == [
        list(vars(module)) for module in pickle.loads(before).modules()
    ]


@pytest.mark.parametrize("again", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), lambda model: model])
def test_a_new_scheduler_takes_over_a_copy_or_the_model_itself_from_the_built_rates(again):
    def rates(model):
        return [zeros(model[0](torch.ones(20_000))), zeros(model[1](torch.ones(20_000)))]

    first = DropoutScheduler(model := nn.Sequential(nn.Dropout(0.25), Fused()), "none", 10)
    assert b"cdrop" not in pickle.dumps(model)
    twin = again(model)
    assert rates(twin) == pytest.approx([0, 0] if twin is model else [0.25, 0.25], abs=0.01)
    DropoutScheduler(twin, linear, 2).step()
    first.step(), first.remove()
    assert rates(twin) == pytest.approx([0.125, 0.125], abs=0.01)


def test_schedulers_of_different_sites_work_side_by_side():
    def rates():
        return pytest.approx([zeros(part(torch.ones(20_000))) for part in model], abs=0.01)

    model = nn.Sequential(nn.Dropout(0.25), Fused())
    first, second = DropoutScheduler(model, linear, 2, targets="0"), DropoutScheduler(model, "none", 2, targets="1")
    first.step()
    assert rates() == [0.125, 0]
    first.remove()
    assert rates() == [0.25, 0]
    second.remove()
    assert rates() == [0.25, 0.25] and "forward" not in vars(model[0])


def test_a_compiled_model_without_dropout_is_refused_at_the_first_step():
    (model := Calling(lambda self, x: x + 1)).layer = None
    scheduler = DropoutScheduler(model, "curriculum", 5)
    torch.compile(model, backend="eager", fullgraph=True)(torch.ones(3))
    with pytest.raises(InputError, match="found no dropout"):
        scheduler.step()


def test_integers_that_look_like_rates_stay_integers():
    model = Calling(lambda self, x: self.layer(F.pad(x, (self.p, self.dropout_layers))))
    model.p = model.dropout_layers = 0
    DropoutScheduler(model, "constant", 5, retain={"*": 0.75})
    assert zeros(model(torch.ones(20_000))) == pytest.approx(0.25, abs=0.01)


def test_a_bf16_model_still_drops_one_in_a_thousand():
    model = nn.Sequential(nn.Dropout(0.001))
    DropoutScheduler(model, "constant", 1)
    assert zeros(model.bfloat16()(torch.ones(1_000_000).bfloat16())) == pytest.approx(0.001, rel=0.15)


@pytest.mark.parametrize("compiled", [False, True])
def test_what_cannot_be_scheduled_is_listed(compiled):
    model = Calling(lambda self, x: self.noise(self.depth(self.layer(x))))
    model.depth, model.noise = timm.layers.DropPath(0.1), Calling(lambda self, x: x * torch.rand(3))
    scheduler = DropoutScheduler(model, "curriculum", 5)
    torch.compile(model, backend="eager", disable=not compiled)(torch.ones(3, 3))
    assert [text.split()[0] for text in scheduler.not_covered] == ["depth", "noise"]
    assert "not covered: noise (Calling draws random numbers" in repr(scheduler)


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (lambda self, x: x, {}, "never calls its dropout, such as layer"),
        (lambda self, x: F.dropout(x, 0.0), {"targets": "dropout()"}, "every dropout rate is 0"),
        (lambda self, x: self.layer(x), {"retain": {"level": 0.5}}, "unknown dropout site 'level'"),
    ],
)
def test_what_only_a_forward_pass_shows_is_said_at_the_first(call, options, message):
    DropoutScheduler(model := Calling(call), "curriculum", 5, **options)
    with pytest.raises(InputError, match=message):
        model(torch.ones(3))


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
    assert not any("forward" in vars(module) for module in model.modules())


def test_a_part_that_is_called_from_outside_the_models_forward_is_scheduled():
    (model := Calling(lambda self, x: x)).head = nn.Sequential(nn.Dropout(0.25))
    DropoutScheduler(model, linear, 2).step()
    assert zeros(model.head(model(torch.ones(20_000)))) == pytest.approx(0.125, abs=0.01)


def test_eval_mode_is_warned_of_at_the_first_step():
    with pytest.warns(UserWarning, match="eval mode"):
        DropoutScheduler(small().eval(), "curriculum", 5).step()


@pytest.mark.filterwarnings("error")
def test_train_forgotten_after_a_validation_is_warned_of_once():
    scheduler = DropoutScheduler(model := small(), "curriculum", 5)
    model(torch.ones(2)), scheduler.step()
    model(torch.ones(2)), model.eval(), scheduler.step()  # this step did drop
    model(torch.ones(2))
    with pytest.warns(UserWarning, match="2 of 2 dropout sites, such as 0, are in eval mode"):
        scheduler.step()
    scheduler.step()


def test_weight_averaging_and_replicas_keep_working():
    model = nn.Sequential(nn.Dropout(0.25), nn.BatchNorm1d(2), Attention())
    average = torch.optim.swa_utils.AveragedModel(model)
    DropoutScheduler(model, "constant", 5)
    average.update_parameters(model)
    assert (average.module[1].running_mean == 0).all()
    replica = model[2].attention._replicate_for_data_parallel()
    assert replica.forward.__self__ is replica


@pytest.mark.parametrize("compiled", [False, True])
def test_a_sequential_has_its_hooks_scheduled_and_its_other_randomness_named(compiled):
    model = nn.Sequential(nn.Identity(), nn.RReLU())
    model[0].register_forward_hook(lambda module, inputs, output: F.dropout(output, 0.5, module.training))
    (scheduler := DropoutScheduler(model, linear, 2)).step()
    forward = torch.compile(model, backend="aot_eager", fullgraph=True) if compiled else model
    for _ in range(2):
        assert zeros(forward(torch.ones(20_000))) == pytest.approx(0.25, abs=0.01)
    assert scheduler.retain == {"dropout()": 0.75}
    assert scheduler.not_covered == ["1 (RReLU draws random numbers of its own)"]


def test_a_sequential_is_named_for_a_hook_that_draws():
    model = nn.Sequential(nn.Dropout(0.5))
    model[0].register_forward_hook(lambda module, inputs, output: output + torch.randn_like(output))
    scheduler = DropoutScheduler(model, "none", 2)
    model(torch.ones(4))
    assert scheduler.not_covered == ["Sequential (the model draws random numbers of its own)"]
